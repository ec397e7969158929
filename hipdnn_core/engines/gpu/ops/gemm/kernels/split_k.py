"""The second launch of split-K."""

import triton
import triton.language as tl

from .scheduling import evenly_grouped_tile, grouped_tile


@triton.jit
def reduce_split_k(
    partials, pitch, c, C: tl.constexpr, splits, batch, M, N, BM: tl.constexpr, BN: tl.constexpr, BS: tl.constexpr,
    tiles_of=None,
):  # fmt: skip
    """Loads BS splits at a time.

    With `tiles_of`, the matrices are tiles of a larger result: it holds the first one's number and that result's sizes.
    """
    matrix, tile_m, tile_n = grouped_tile(tl.program_id(0), tl.cdiv(M, BM), tl.cdiv(N, BN), 1)
    m = tile_m * BM + tl.arange(0, BM)[:, None]
    n = tile_n * BN + tl.arange(0, BN)[None, :]
    c_matrix, c_m, c_n, m_ok, n_ok = matrix, m, n, m < M, n < N
    if tiles_of is not None:
        first_tile, rows, columns = tiles_of
        c_matrix, down, across = evenly_grouped_tile(first_tile + matrix, tl.cdiv(rows, M), tl.cdiv(columns, N))
        c_m, c_n = down * M + m, across * N + n
        m_ok, n_ok = m_ok & (c_m < rows), n_ok & (c_n < columns)
    inside = (m_ok & (n < pitch))[None, :, :]
    first = (partials + ((matrix * M + m) * pitch + n))[None, :, :]
    acc = tl.zeros((BS, BM, BN), partials.dtype.element_ty)
    for start in tl.range(0, splits, BS, loop_unroll_factor=4 if BS == 1 else 2):
        split = start + tl.arange(0, BS)[:, None, None]
        acc += tl.load(first + split * batch * M * pitch, inside & (split < splits), 0)
    C(c, tl.sum(acc, 0), c_matrix, c_m, c_n, True, m_ok, n_ok)
