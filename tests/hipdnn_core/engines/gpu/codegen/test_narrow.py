"""The narrow formats against ml_dtypes, on every 16-bit float and on the float32 values around each."""

import ml_dtypes
import numpy as np
import pytest

from hipdnn_core import DataType
from hipdnn_core.testing import build_for, run_plan
from hipdnn_core.testing.cases import Builder

FLOATS = [DataType.FP8_E4M3, DataType.FP8_E5M2, DataType.FP8_E4M3_FNUZ, DataType.FP8_E5M2_FNUZ, DataType.FP4_E2M1]
EVERY_WORD = np.arange(2**16, dtype=np.uint32)


def converted(values, source, target, device):
    c = Builder(source, "packed")
    y = c.output(c.graph.identity(c.input((1, 1, values.size), values=values[None, None])), (1, 1, values.size), target)
    return run_plan(build_for(c.lowered(), device), c.inputs)[y.get_uid()].ravel()


def assert_same_numbers(got, want):
    got, want = got.astype(np.float32), want.astype(np.float32)
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


def saturated(values, dtype):
    limits, values = ml_dtypes.finfo(dtype.numpy), values.astype(np.float32)
    values = np.where(np.isnan(values), np.float32(0), values) if dtype.bits == 4 else values
    if dtype == DataType.FP8_E8M0:  # where releases of ml_dtypes disagree, take the nearest
        values = np.where(values < 1.5 * 2.0**-127, np.float32(0), values)
    return values.clip(float(limits.min), float(limits.max)).astype(dtype.numpy)


@pytest.fixture(autouse=True)
def signalling_nans_are_quiet():
    with np.errstate(invalid="ignore"):
        yield


@pytest.mark.parametrize("dtype", [*FLOATS, DataType.FP8_E8M0, DataType.INT4], ids=lambda dtype: dtype.name)
def test_every_code_is_decoded(dtype, device):
    values = np.arange(2**dtype.bits).astype(np.uint8).view(dtype.numpy)
    assert_same_numbers(converted(values, dtype, DataType.FLOAT, device), values)


@pytest.mark.parametrize("dtype", [*FLOATS, DataType.FP8_E8M0], ids=lambda dtype: dtype.name)
def test_every_half_is_rounded(dtype, device):
    values = EVERY_WORD.astype(np.uint16).view(np.float16)
    assert_same_numbers(converted(values, DataType.HALF, dtype, device), saturated(values, dtype))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [*FLOATS, DataType.FP8_E8M0], ids=lambda dtype: dtype.name)
def test_every_bfloat16_and_its_neighbours_in_float32_are_rounded(dtype, device):
    """Every tie of these formats is a bfloat16, so this tries both sides of each."""
    values = np.concatenate([EVERY_WORD << 16 | low for low in (0, 1, 0xFFFF)]).view(np.float32)
    assert_same_numbers(converted(values, DataType.FLOAT, dtype, device), saturated(values, dtype))
