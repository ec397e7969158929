"""One step along K on the matrix units."""

import triton
import triton.language as tl

_LOWEST = tl.constexpr(-3.4028234663852886e38)


@triton.jit
def _cut(x, ROUNDING: tl.constexpr):
    """A float32's upper half as a bfloat16, and what that leaves. Conversion instructions are several times slower."""
    bits = x.to(tl.uint32, bitcast=True) + ROUNDING
    upper = (bits >> 16).to(tl.uint16).to(tl.bfloat16, bitcast=True)
    return upper, x - (bits & 0xFFFF0000).to(tl.float32, bitcast=True)


@triton.jit
def _three_parts(x):
    """bfloat16 values that add up to a float32. The first is rounded towards zero, so that it cannot overflow."""
    high, rest = _cut(x + 0.0, 0)  # the sum moves a NaN's mark into the upper half
    middle, rest = _cut(rest, 0x8000)
    return high, middle, _cut(rest, 0)[0]


@triton.jit
def _split_product(a, b):
    """Of the nine products of the parts, the six that reach float32's last place, smallest first."""
    a_high, a_middle, a_low = _three_parts(a)
    b_high, b_middle, b_low = _three_parts(b)
    small = tl.dot(a_low, b_high)
    small = tl.dot(a_high, b_low, small)
    small = tl.dot(a_middle, b_middle, small)
    small = tl.dot(a_middle, b_high, small)
    small = tl.dot(a_high, b_middle, small)
    small = tl.maximum(small, _LOWEST)  # drops the NaN that the lower parts of an infinity give
    return tl.dot(a_high, b_high, small)


@triton.jit
def mma(a, b, acc, PRECISION: tl.constexpr, PROMOTE: tl.constexpr = False):
    """Some matrix units accumulate fp8 in fewer than 32 bits. With PROMOTE, each step's result is added in float32.

    A `split` product is always added so, since the matrix units round their accumulator towards zero.
    """
    if PROMOTE:
        acc += tl.dot(a, b)  # under `max_num_imprecise_acc`, each matrix instruction would wait for the last
    elif PRECISION == "split":
        acc += _split_product(a, b)
    else:
        acc = tl.dot(a, b, acc, input_precision=PRECISION, out_dtype=acc.dtype)
    return acc
