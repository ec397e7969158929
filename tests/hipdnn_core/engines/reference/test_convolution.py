from functools import partial

import pytest
import torch
import torch.nn.functional as F

from hipdnn_core.testing.cases.convolution import PROBLEMS
from tests.oracles import check_against_torch


def convolve(p, x, w):
    if not (x.numel() and w.numel()):  # torch refuses these; every sum is empty
        return torch.zeros(p.y, dtype=x.dtype) + 0 * (x.sum() + w.sum())
    window, spatial = p.window, x.dim() - 2
    pads = [pad for pair in zip(window["pre_padding"][::-1], window["post_padding"][::-1]) for pad in pair]
    w = w.flip(list(range(2, w.dim()))) if p.mode.name == "CONVOLUTION" else w
    function = getattr(F, f"conv{spatial}d")
    return function(F.pad(x, pads), w, None, window["stride"], 0, window["dilation"], x.shape[1] // w.shape[1])


def gradient(function, dims, dy):
    at = torch.zeros(dims, dtype=torch.float64, requires_grad=True)
    return torch.autograd.grad(function(at), at, dy)[0]


@pytest.mark.parametrize("option", PROBLEMS)
def test_all_three_agree_with_torch(option):
    p = PROBLEMS[option]
    check_against_torch(f"conv_fprop/{option}", partial(convolve, p))
    check_against_torch(f"conv_dgrad/{option}", lambda dy, w: gradient(lambda x: convolve(p, x, w), p.x, dy))
    check_against_torch(f"conv_wgrad/{option}", lambda x, dy: gradient(lambda w: convolve(p, x, w), p.w, dy))


same = partial(F.conv2d, padding=1)
filter_gradient = partial(torch.nn.grad.conv2d_weight, weight_size=(16, 16, 3, 3), padding=1)
FUSIONS = {
    **{f"conv_fprop/{option}": same for option in ("mixed_layouts", "mixed_types", "broadcast_image")},
    "conv_fprop/bias_residual_relu": lambda x, w, bias, skip: (same(x, w) + bias + skip).relu(),
    "conv_fprop/scaled_image": lambda x, scale, bias, w: same((x * scale + bias).relu(), w),
    "conv_dgrad/relu_gradient": lambda dy, w, x: torch.nn.grad.conv2d_input(x.shape, w, dy, 2, 1) * (x > 0),
    "conv_wgrad/scaled_image": lambda x, scale, bias, dy: filter_gradient((x * scale + bias).relu(), grad_output=dy),
    "conv_wgrad/accumulated": lambda x, dy, total: filter_gradient(x, grad_output=dy) + total,
}


@pytest.mark.parametrize("name", FUSIONS)
def test_fusions_agree_with_torch(name):
    check_against_torch(name, FUSIONS[name])
