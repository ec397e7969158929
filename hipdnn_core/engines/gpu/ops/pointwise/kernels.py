"""The kernel whose whole work is its epilogue."""

import triton
import triton.language as tl


@triton.jit
def pointwise(
    y, Y: tl.constexpr, rows, columns, BM: tl.constexpr, BN: tl.constexpr, ONE_ROW: tl.constexpr, WIDE: tl.constexpr
):
    tile = tl.program_id(0).to(tl.int64 if WIDE else tl.int32)
    if ONE_ROW:
        n = tile * BN + tl.arange(0, BN)
        Y(y, tile * 0, n, True, n < columns)
    else:
        across = tl.cdiv(columns, BN)
        m = tile // across * BM + tl.arange(0, BM)[:, None]
        n = tile % across * BN + tl.arange(0, BN)[None, :]
        Y(y, m, n, m < rows, n < columns)
