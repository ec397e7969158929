"""One step along K on the matrix units."""

import triton
import triton.language as tl


@triton.jit
def mma(a, b, acc, PRECISION: tl.constexpr, PROMOTE: tl.constexpr = False):
    """Some matrix units accumulate fp8 in fewer than 32 bits. With PROMOTE, each step's result is added in float32."""
    if PROMOTE:
        acc = tl.dot(a, b, acc, max_num_imprecise_acc=a.shape[1])
    else:
        acc = tl.dot(a, b, acc, input_precision=PRECISION, out_dtype=acc.dtype)
    return acc
