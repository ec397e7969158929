import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from hipdnn_core import DataType, find_device
from hipdnn_core.testing import build_for, run_plan
from hipdnn_core.testing.cases import CASES
from tests.oracles import check_against_torch


def torch_values(dtype, bits=8):
    codes = torch.arange(2**bits).to(torch.uint8 if bits == 8 else torch.int16)
    return codes.view(dtype).double()


FP4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], dtype=torch.float64)
VALUES = {  # by code
    DataType.FP8_E4M3: torch_values(torch.float8_e4m3fn),
    DataType.FP8_E5M2: torch_values(torch.float8_e5m2),
    DataType.FP8_E4M3_FNUZ: torch_values(torch.float8_e4m3fnuz),
    DataType.FP8_E5M2_FNUZ: torch_values(torch.float8_e5m2fnuz),
    DataType.FP8_E8M0: torch_values(torch.float8_e8m0fnu),
    DataType.FP4_E2M1: torch.cat([FP4, -FP4]),
    DataType.INT4: (torch.arange(16.0).double() + 8) % 16 - 8,
    DataType.INT8: torch_values(torch.int8),
    DataType.HALF: torch_values(torch.float16, 16),
}


def finite_values(dtype):
    """In ascending order, with whether each one's code is even."""
    codes = VALUES[dtype].isfinite().nonzero()[:, 0]
    values, order = VALUES[dtype][codes].sort()
    return values, codes[order] % 2 == 0


def nearest(x, dtype):
    """By search. Ties go to the even code, but up in E8M0, whose values all have the same mantissa."""
    values, even = finite_values(dtype)
    clamped = x.nan_to_num(0).clamp(values[0], values[-1]).contiguous()
    above = torch.searchsorted(values, clamped).clamp(min=1)
    excess = 2 * clamped - values[above] - values[above - 1]
    rounded = values[above - 1 + ((excess > 0) | (excess == 0) & (even[above] | (dtype == DataType.FP8_E8M0))).long()]
    return rounded.where(~x.isnan(), x) if dtype.bits == 8 and not dtype.is_integer else rounded


def spread(scales, blocks, like):
    for axis, block in zip((1, 2), blocks):
        scales = scales.repeat_interleave(block, axis)
    return scales[:, : like.shape[1], : like.shape[2]]


def tile_places(rows, columns):
    """Where the F8_128x4 order keeps the scale of each row and column."""
    places = torch.empty(rows, columns, dtype=torch.long)
    for r, c in itertools.product(range(rows), range(columns)):
        places[r, c] = (r // 128 * (columns // 4) + c // 4) * 512 + r % 32 * 16 + r % 128 // 32 * 4 + c % 4
    return places


def scaled_product(block):
    def dequantized(x, stored):
        return x * spread(stored.flatten(1)[:, tile_places(*stored.shape[1:])], (1, block), x)

    return lambda a, b, a_scales, b_scales: dequantized(a, a_scales) @ dequantized(b.mT, b_scales.mT).mT


def quantize(x, block, dtype, scale_type):
    """Along the last axis."""
    amax = F.pad(x.abs(), (0, -x.shape[2] % block)).unflatten(2, (-1, block)).amax(3)
    choices = finite_values(scale_type)[0]
    scales = choices[torch.searchsorted(choices, amax / finite_values(dtype)[0][-1]).clamp(max=len(choices) - 1)]
    return nearest((x / spread(scales, (1, block), x)).nan_to_num(0), dtype), scales


def reordered_scales(x):
    y, scales = quantize(x, 16, DataType.FP4_E2M1, DataType.FP8_E4M3)
    stored = torch.zeros(2, 256 * 8, dtype=torch.float64)
    stored[:, tile_places(256, 8)[:130, :6]] = scales
    return y, stored.reshape(2, 256, 8)


def round_trip(x):
    y, scales = quantize(x.relu().mT, 32, DataType.FP8_E4M3, DataType.FP8_E8M0)
    return (y * spread(scales, (1, 32), y)).mT


ORACLES = {
    "dequantize/partial_blocks": lambda x, scales: x * spread(scales, (1, 32), x),
    "dequantize/square_blocks_signed": lambda x, scales: x * spread(scales, (8, 10), x),
    "dequantize/mx_matmul": scaled_product(32),
    "dequantize/nvfp4_matmul": scaled_product(16),
    "dequantize/int4_weights": lambda x, weights, scales: x @ (weights * spread(scales, (32, 1), weights)),
    "quantize/mxfp8": lambda x: quantize(x, 32, DataType.FP8_E4M3, DataType.FP8_E8M0),
    "quantize/mxfp8_columns": lambda x: [part.mT for part in quantize(x.mT, 32, DataType.FP8_E5M2, DataType.FP8_E8M0)],
    "quantize/nvfp4": lambda x: quantize(x, 16, DataType.FP4_E2M1, DataType.FP8_E4M3),
    "quantize/int8_odd_blocks": lambda x: quantize(x, 7, DataType.INT8, DataType.HALF),
    "quantize/reordered_scales": reordered_scales,
    "quantize/round_trip": round_trip,
}


@pytest.mark.parametrize("option", ORACLES)
def test_agrees_with_torch(option):
    check_against_torch(f"block_scale_{option}", ORACLES[option])


def run(name, dtype):
    built = CASES[name].on(dtype, "padded")
    (got,) = run_plan(build_for(built.lowered(), find_device("cpu")), built.inputs).values()
    return torch.from_numpy(built.inputs[1].astype(np.float64)), got.astype(np.float64)


@pytest.mark.parametrize("dtype", CASES["pointwise/every_narrow_value"].types, ids=lambda dtype: dtype.name)
def test_narrow_types(dtype):
    np.testing.assert_array_equal(run("pointwise/every_narrow_value", dtype)[1].ravel(), np.resize(VALUES[dtype], 256))
    x, rounded = run("pointwise/narrow_rounding", dtype)
    np.testing.assert_array_equal(rounded, nearest(x, dtype))
