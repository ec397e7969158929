"""Batched GEMM. With DUAL, one A is multiplied by two Bs, and the epilogue gets both results.

A launch computes `tiles` tiles from `first_tile` on. With SPLIT, work item s * tiles + t is split s of the t-th of
them, and is written as a matrix of its own.
"""

import triton
import triton.language as tl

from .mma import mma
from .operands import k_step
from .scheduling import evenly_grouped_tile, inset, overhang, remap_xcd


@triton.jit
def _halves(acc):
    return tl.split(acc.reshape(acc.shape[0], 2, acc.shape[1] // 2).permute(0, 2, 1))


@triton.jit
def _write_subtiles(
    c, C: tl.constexpr, acc, acc2, matrix, m, m_ok, n0, first_n, N, DUAL: tl.constexpr, SUBTILE: tl.constexpr
):
    WIDTH: tl.constexpr = acc.shape[1]
    if WIDTH > SUBTILE:
        left, right = _halves(acc)
        left2, right2 = _halves(acc2)
        _write_subtiles(c, C, left, left2, matrix, m, m_ok, n0, first_n, N, DUAL, SUBTILE)
        _write_subtiles(c, C, right, right2, matrix, m, m_ok, n0 + WIDTH // 2, first_n, N, DUAL, SUBTILE)
    else:
        n = n0 + tl.arange(0, WIDTH)[None, :]
        n_ok = n < N if first_n is None else (n >= first_n) & (n < N)
        if DUAL:
            C(c, acc, acc2, matrix, m, n, True, m_ok, n_ok)
        else:
            C(c, acc, matrix, m, n, True, m_ok, n_ok)


@triton.jit
def _write(
    c, C: tl.constexpr, acc, acc2, item, matrix, m0, n0, M, N,
    DUAL: tl.constexpr, SPLIT: tl.constexpr, SUBTILE: tl.constexpr, TOP: tl.constexpr = 0, INSET: tl.constexpr = False,
):  # fmt: skip
    """Writes a tile's rows from TOP on. With INSET they were moved back by their overhang, over another tile's."""
    m, back = TOP + tl.arange(0, acc.shape[0])[:, None], 0
    if INSET:
        m, back = m - overhang(m0 + TOP, acc.shape[0], M), overhang(n0, acc.shape[1], N)
    if SPLIT:
        m_ok = (m >= TOP) & (m < M - m0) if INSET else m < M - m0
        _write_subtiles(c, C, acc, acc2, item, m, m_ok, -back, 0 if INSET else None, acc.shape[1], DUAL, SUBTILE)
    else:
        m_ok = (m >= TOP) & (m0 + m < M) if INSET else m0 + m < M
        _write_subtiles(c, C, acc, acc2, matrix, m0 + m, m_ok, n0 - back, n0 if INSET else None, N, DUAL, SUBTILE)


@triton.jit
def _tile_of(item, first_tile, tiles, M, N, BM: tl.constexpr, BN: tl.constexpr, SPLIT: tl.constexpr):
    """A work item's split, its matrix, and its first row and column."""
    split = item // tiles if SPLIT else 0
    matrix, tile_m, tile_n = evenly_grouped_tile(first_tile + item - split * tiles, tl.cdiv(M, BM), tl.cdiv(N, BN))
    return split, matrix, tile_m.to(M.dtype) * BM, tile_n.to(N.dtype) * BN


@triton.jit
def gemm(
    a,
    b,
    b2,
    c,
    C: tl.constexpr,
    first_tile,
    tiles,
    M,
    N,
    K,
    steps_per_split,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    DUAL: tl.constexpr,
    SPLIT: tl.constexpr,
    ACC: tl.constexpr,
    PRECISION: tl.constexpr,
    PROMOTE: tl.constexpr,
    TAIL: tl.constexpr,
    XCDS: tl.constexpr,
    SUBTILE: tl.constexpr,
):
    """Any strides and prologues. TAIL says that K is no multiple of BK."""
    item = remap_xcd(tl.program_id(0), tl.num_programs(0), XCDS)
    split, matrix, m0, n0 = _tile_of(item, first_tile, tiles, M, N, BM, BN, SPLIT)
    first_step = split * steps_per_split
    m, n = m0 + tl.arange(0, BM), n0 + tl.arange(0, BN)
    a_at, b_at = (matrix, m, m < M), (matrix, n, n < N)
    acc, acc2 = tl.zeros((BM, BN), ACC), tl.zeros((BM, BN), ACC)
    whole_steps = K // BK
    for step in range(first_step, tl.minimum(first_step + steps_per_split, whole_steps)):
        k0 = tl.cast(step, K.dtype) * BK
        acc = k_step(acc, a, a_at, b, b_at, k0, None, BK, PRECISION, PROMOTE)
        if DUAL:  # the compiler loads A once
            acc2 = k_step(acc2, a, a_at, b2, b_at, k0, None, BK, PRECISION, PROMOTE)
    if TAIL:
        k_end = tl.where(first_step == whole_steps // steps_per_split * steps_per_split, K, 0)
        acc = k_step(acc, a, a_at, b, b_at, whole_steps * BK, k_end, BK, PRECISION, PROMOTE)
        if DUAL:
            acc2 = k_step(acc2, a, a_at, b2, b_at, whole_steps * BK, k_end, BK, PRECISION, PROMOTE)
    _write(c, C, acc, acc2, item, matrix, m0, n0, M, N, DUAL, SPLIT, SUBTILE)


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
    a2,
    b,
    b2,
    c,
    C: tl.constexpr,
    first_tile,
    tiles,
    M,
    N,
    steps_per_split,
    items,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    DUAL: tl.constexpr,
    SPLIT: tl.constexpr,
    ACC: tl.constexpr,
    PRECISION: tl.constexpr,
    PROMOTE: tl.constexpr,
    A_COLUMN_MAJOR: tl.constexpr,
    B_COLUMN_MAJOR: tl.constexpr,
    FLATTEN: tl.constexpr,
    UPPER: tl.constexpr,
    INSET: tl.constexpr,
    SUBTILE: tl.constexpr,
):
    """Persistent: each program takes many tiles. Operands are descriptors of (batch, outer axis, contiguous axis).

    A tile's first UPPER rows are one product, and any others a second, from `a2`. With INSET, tiles at an edge are
    moved back into the matrix.
    """
    LOWER: tl.constexpr = BM - UPPER
    # The epilogue counts items by itself, or the pipeline would have to carry its coordinates through every stage.
    finished = tl.program_id(0) - tl.num_programs(0)
    for item in tl.range(tl.program_id(0), items, tl.num_programs(0), flatten=FLATTEN):
        split, matrix, m0, n0 = _tile_of(item, first_tile, tiles, M, N, BM, BN, SPLIT)
        first_step = split * steps_per_split
        a_matrix, b_matrix = tl.minimum(matrix, a.shape[0] - 1), tl.minimum(matrix, b.shape[0] - 1)
        upper, lower = inset(m0, UPPER, M, INSET).to(tl.int32), inset(m0 + UPPER, LOWER, M, INSET).to(tl.int32)
        left = inset(n0, BN, N, INSET).to(tl.int32)
        acc, acc2 = tl.zeros((UPPER, BN), ACC), tl.zeros((LOWER if LOWER else UPPER, BN), ACC)
        for step in range(steps_per_split):
            k0 = (first_step + step) * BK
            a_tile = _tma_load(a, a_matrix, upper, k0, UPPER, BK, A_COLUMN_MAJOR)
            b_tile = _tma_load(b, b_matrix, k0, left, BK, BN, B_COLUMN_MAJOR)
            acc = mma(a_tile, b_tile, acc, PRECISION, PROMOTE)
            if DUAL:
                b2_tile = _tma_load(b2, b_matrix, k0, left, BK, BN, B_COLUMN_MAJOR)
                acc2 = mma(a_tile, b2_tile, acc2, PRECISION, PROMOTE)
            elif LOWER:
                a2_tile = _tma_load(a2, a_matrix, lower, k0, LOWER, BK, A_COLUMN_MAJOR)
                acc2 = mma(a2_tile, b_tile, acc2, PRECISION, PROMOTE)
        finished += tl.num_programs(0)
        _, matrix, m0, n0 = _tile_of(finished, first_tile, tiles, M, N, BM, BN, SPLIT)
        _write(c, C, acc, acc2, finished, matrix, m0, n0, M, N, DUAL, SPLIT, SUBTILE, 0, INSET)
        if LOWER:
            _write(c, C, acc2, acc2, finished, matrix, m0, n0, M, N, DUAL, SPLIT, SUBTILE, UPPER, INSET)
