"""The second launch of split-K."""

import triton
import triton.language as tl

from .scheduling import grouped_tile


@triton.jit
def reduce_split_k(
    partials, pitch, c, C: tl.constexpr, splits, batch, M, N, BM: tl.constexpr, BN: tl.constexpr, BS: tl.constexpr
):
    """Loads BS splits at a time."""
    matrix, tile_m, tile_n = grouped_tile(tl.program_id(0), tl.cdiv(M, BM), tl.cdiv(N, BN), 1)
    m = tile_m * BM + tl.arange(0, BM)[:, None]
    n = tile_n * BN + tl.arange(0, BN)[None, :]
    inside = ((m < M) & (n < pitch))[None, :, :]
    first = (partials + ((matrix * M + m) * pitch + n))[None, :, :]
    acc = tl.zeros((BS, BM, BN), partials.dtype.element_ty)
    for start in tl.range(0, splits, BS, loop_unroll_factor=2):
        split = start + tl.arange(0, BS)[:, None, None]
        acc += tl.load(first + split * batch * M * pitch, inside & (split < splits), 0)
    C(c, tl.sum(acc, 0), matrix, m, n, True, m < M, n < N)
