"""One step along K on the matrix units."""

import triton
import triton.language as tl


@triton.jit
def _three_parts(x):
    """bfloat16 values that add up to a float32. The first is rounded towards zero, so that it cannot overflow."""
    high = x.to(tl.bfloat16, fp_downcast_rounding="rtz")
    rest = x - high.to(tl.float32)
    middle = rest.to(tl.bfloat16)
    return high, middle, (rest - middle.to(tl.float32)).to(tl.bfloat16)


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
    small = tl.where(small != small, 0.0, small)  # the lower parts of an infinity are NaN
    return tl.dot(a_high, b_high, small)


@triton.jit
def mma(a, b, acc, PRECISION: tl.constexpr, PROMOTE: tl.constexpr = False):
    """Some matrix units accumulate fp8 in fewer than 32 bits. With PROMOTE, each step's result is added in float32.

    A `split` product is always added so, since the matrix units round their accumulator towards zero.
    """
    if PROMOTE:
        acc = tl.dot(a, b, acc, max_num_imprecise_acc=a.shape[1])
    elif PRECISION == "split":
        acc += _split_product(a, b)
    else:
        acc = tl.dot(a, b, acc, input_precision=PRECISION, out_dtype=acc.dtype)
    return acc
