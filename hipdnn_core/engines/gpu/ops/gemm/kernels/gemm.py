"""Batched GEMM. With DUAL, one A is multiplied by two Bs, and the epilogue gets both results.

Split-K counts as more batches: split s of matrix b is the result s * batch + b.
"""

import triton
import triton.language as tl

from .mma import mma
from .scheduling import grouped_tile, remap_xcd


@triton.jit
def gemm(
    a,
    A: tl.constexpr,
    b,
    B: tl.constexpr,
    b2,
    B2: tl.constexpr,
    c,
    C: tl.constexpr,
    batch,
    M,
    N,
    K,
    k_per_split,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    DUAL: tl.constexpr,
    ACC: tl.constexpr,
    PRECISION: tl.constexpr,
    PROMOTE: tl.constexpr,
    TAIL: tl.constexpr,
    XCDS: tl.constexpr,
):
    """Any strides and prologues. TAIL says that K is no multiple of BK."""
    tile = remap_xcd(tl.program_id(0), tl.num_programs(0), XCDS)
    result, tile_m, tile_n = grouped_tile(tile, tl.cdiv(M, BM), tl.cdiv(N, BN))
    matrix = result % batch
    k_start = result // batch * k_per_split
    m = tile_m.to(M.dtype) * BM + tl.arange(0, BM)[:, None]
    n = tile_n.to(N.dtype) * BN + tl.arange(0, BN)[None, :]
    m_ok, n_ok = m < M, n < N
    acc, acc2 = tl.zeros((BM, BN), ACC), tl.zeros((BM, BN), ACC)
    k_whole = K // BK * BK
    for k0 in range(k_start, tl.minimum(k_start + k_per_split, k_whole), BK):
        k = tl.multiple_of(k0, BK) + tl.arange(0, BK)
        a_tile = A(a, matrix, m, k[None, :], True, m_ok, True)
        acc = mma(a_tile, B(b, matrix, k[:, None], n, True, True, n_ok), acc, PRECISION, PROMOTE)
        if DUAL:
            acc2 = mma(a_tile, B2(b2, matrix, k[:, None], n, True, True, n_ok), acc2, PRECISION, PROMOTE)
    if TAIL:
        k_tail = k_whole + tl.arange(0, BK)
        k_ok = (k_tail < K) & (k_start == k_whole // k_per_split * k_per_split)
        a_tail = A(a, matrix, m, k_tail[None, :], True, m_ok, k_ok[None, :])
        acc = mma(a_tail, B(b, matrix, k_tail[:, None], n, True, k_ok[:, None], n_ok), acc, PRECISION, PROMOTE)
        if DUAL:
            b2_tail = B2(b2, matrix, k_tail[:, None], n, True, k_ok[:, None], n_ok)
            acc2 = mma(a_tail, b2_tail, acc2, PRECISION, PROMOTE)
    if DUAL:
        C(c, acc, acc2, result, m, n, True, m_ok, n_ok)
    else:
        C(c, acc, result, m, n, True, m_ok, n_ok)


@triton.jit
def _tma_load(descriptor, matrix, row, column, ROWS: tl.constexpr, COLUMNS: tl.constexpr, COLUMN_MAJOR: tl.constexpr):
    if COLUMN_MAJOR:
        tile = descriptor.load([matrix, column, row]).reshape(COLUMNS, ROWS).T
    else:
        tile = descriptor.load([matrix, row, column]).reshape(ROWS, COLUMNS)
    return tile


@triton.jit
def gemm_tma(
    a,
    b,
    b2,
    c,
    C: tl.constexpr,
    batch,
    M,
    N,
    k_per_split,
    tiles,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    DUAL: tl.constexpr,
    ACC: tl.constexpr,
    PRECISION: tl.constexpr,
    PROMOTE: tl.constexpr,
    A_COLUMN_MAJOR: tl.constexpr,
    B_COLUMN_MAJOR: tl.constexpr,
    FLATTEN: tl.constexpr,
):
    """Persistent: each program takes many tiles. Operands are descriptors of (batch, outer axis, contiguous axis)."""
    tiles_m, tiles_n = tl.cdiv(M, BM), tl.cdiv(N, BN)
    # The epilogue counts tiles by itself, or the pipeline would have to carry its coordinates through every stage.
    finished = tl.program_id(0) - tl.num_programs(0)
    for tile in tl.range(tl.program_id(0), tiles, tl.num_programs(0), flatten=FLATTEN):
        result, tile_m, tile_n = grouped_tile(tile, tiles_m, tiles_n)
        matrix = result % batch
        k_start = result // batch * k_per_split
        a_matrix, b_matrix = tl.minimum(matrix, a.shape[0] - 1), tl.minimum(matrix, b.shape[0] - 1)
        acc, acc2 = tl.zeros((BM, BN), ACC), tl.zeros((BM, BN), ACC)
        for step in range(k_per_split // BK):
            k0 = k_start + step * BK
            a_tile = _tma_load(a, a_matrix, tile_m * BM, k0, BM, BK, A_COLUMN_MAJOR)
            b_tile = _tma_load(b, b_matrix, k0, tile_n * BN, BK, BN, B_COLUMN_MAJOR)
            acc = mma(a_tile, b_tile, acc, PRECISION, PROMOTE)
            if DUAL:
                b2_tile = _tma_load(b2, b_matrix, k0, tile_n * BN, BK, BN, B_COLUMN_MAJOR)
                acc2 = mma(a_tile, b2_tile, acc2, PRECISION, PROMOTE)
        finished += tl.num_programs(0)
        result, tile_m, tile_n = grouped_tile(finished, tiles_m, tiles_n)
        m = tile_m * BM + tl.arange(0, BM)[:, None]
        n = tile_n * BN + tl.arange(0, BN)[None, :]
        if DUAL:
            C(c, acc, acc2, result, m, n, True, m < M, n < N)
        else:
            C(c, acc, result, m, n, True, m < M, n < N)
