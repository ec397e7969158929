import math

import pytest
import torch
import torch.nn.functional as F

from hipdnn_core import DataType, PaddingMode, ResampleMode
from hipdnn_core.testing.cases.resample import PROBLEMS
from tests.oracles import check_against_torch


def padded(p, x, fill):
    pads = [pad for pair in zip(p.pre_padding[::-1], p.post_padding[::-1]) for pad in pair]
    return F.pad(x, pads, "replicate") if p.padding_mode == PaddingMode.EDGE_VAL_PAD else F.pad(x, pads, value=fill)


def max_pool(p, x):
    wide = padded(p, x, 0 if p.padding_mode == PaddingMode.ZERO_PAD else -math.inf)
    y, found = getattr(F, f"max_pool{len(p.window)}d")(wide, p.window, p.stride, return_indices=True)
    if p.index == DataType.INT8:
        rows, columns = torch.unravel_index(found, wide.shape[2:])
        tops, lefts = torch.arange(p.y[2])[:, None] * p.stride[0], torch.arange(p.y[3]) * p.stride[1]
        return y, (rows - tops) * p.window[1] + columns - lefts
    places = torch.arange(math.prod(p.x[2:])).double().reshape(1, 1, *p.x[2:])
    return y, padded(p, places, -1).flatten()[found]


def resampled(p, x):
    if p.mode == ResampleMode.MAXPOOL:
        return max_pool(p, x)
    if p.mode in (ResampleMode.BILINEAR, ResampleMode.NEAREST):
        return [F.interpolate(x, p.y[2:], mode=p.mode.name.lower())]
    average = getattr(F, f"avg_pool{len(p.window)}d")
    y = average(padded(p, x, 0), p.window, p.stride)
    if p.mode == ResampleMode.AVGPOOL_EXCLUDE_PADDING:
        y = y / average(padded(p, torch.ones_like(x), 0), p.window, p.stride).clamp(min=1e-9)
    return [y]


@pytest.mark.parametrize("option", PROBLEMS)
def test_both_directions_agree_with_torch(option):
    p = PROBLEMS[option]

    def gradient(*inputs):
        x = (inputs[0] if p.index else torch.zeros(p.x, dtype=torch.float64)).requires_grad_()
        return torch.autograd.grad(resampled(p, x)[0], x, inputs[-1])

    check_against_torch(f"resample/{option}", lambda x: resampled(p, x))
    check_against_torch(f"resample_backward/{option}", gradient)


def test_fusion_agrees_with_torch():
    check_against_torch("resample/between_pointwise", lambda x, bias: F.max_pool2d(-x, 3, 2, 1) + bias)
