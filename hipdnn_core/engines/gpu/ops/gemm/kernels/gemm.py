"""Batched GEMM. With DUAL, one A is multiplied by two Bs, and the epilogue gets both results.

Split-K counts as more batches: split s of matrix b is the result s * batch + b.
"""

import triton
import triton.language as tl

from .mma import mma
from .operands import k_step
from .scheduling import grouped_tile, remap_xcd


@triton.jit
def _write_subtiles(c, C: tl.constexpr, acc, matrix, m, n0, M, N, SUBTILE: tl.constexpr):
    WIDTH: tl.constexpr = acc.shape[1]
    if WIDTH > SUBTILE:
        left, right = tl.split(acc.reshape(acc.shape[0], 2, WIDTH // 2).permute(0, 2, 1))
        _write_subtiles(c, C, left, matrix, m, n0, M, N, SUBTILE)
        _write_subtiles(c, C, right, matrix, m, n0 + WIDTH // 2, M, N, SUBTILE)
    else:
        n = n0 + tl.arange(0, WIDTH)[None, :]
        C(c, acc, matrix, m, n, True, m < M, n < N)


@triton.jit
def gemm(
    a,
    b,
    b2,
    c,
    C: tl.constexpr,
    batch,
    M,
    N,
    K,
    steps_per_split,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    DUAL: tl.constexpr,
    ACC: tl.constexpr,
    PRECISION: tl.constexpr,
    PROMOTE: tl.constexpr,
    TAIL: tl.constexpr,
    XCDS: tl.constexpr,
    SUBTILE: tl.constexpr,
):
    """Any strides and prologues. TAIL says that K is no multiple of BK."""
    tile = remap_xcd(tl.program_id(0), tl.num_programs(0), XCDS)
    result, tile_m, tile_n = grouped_tile(tile, tl.cdiv(M, BM), tl.cdiv(N, BN))
    matrix = result % batch
    first_step = result // batch * steps_per_split
    m = tile_m.to(M.dtype) * BM + tl.arange(0, BM)
    n = tile_n.to(N.dtype) * BN + tl.arange(0, BN)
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
    m, n = m[:, None], n[None, :]
    if DUAL:
        C(c, acc, acc2, result, m, n, True, m < M, n < N)
    else:
        _write_subtiles(c, C, acc, result, m, tile_n.to(N.dtype) * BN, M, N, SUBTILE)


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
    steps_per_split,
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
    SUBTILE: tl.constexpr,
):
    """Persistent: each program takes many tiles. Operands are descriptors of (batch, outer axis, contiguous axis)."""
    tiles_m, tiles_n = tl.cdiv(M, BM), tl.cdiv(N, BN)
    # The epilogue counts tiles by itself, or the pipeline would have to carry its coordinates through every stage.
    finished = tl.program_id(0) - tl.num_programs(0)
    for tile in tl.range(tl.program_id(0), tiles, tl.num_programs(0), flatten=FLATTEN):
        result, tile_m, tile_n = grouped_tile(tile, tiles_m, tiles_n)
        matrix = result % batch
        first_step = result // batch * steps_per_split
        a_matrix, b_matrix = tl.minimum(matrix, a.shape[0] - 1), tl.minimum(matrix, b.shape[0] - 1)
        acc, acc2 = tl.zeros((BM, BN), ACC), tl.zeros((BM, BN), ACC)
        for step in range(steps_per_split):
            k0 = (first_step + step) * BK
            a_tile = _tma_load(a, a_matrix, tile_m * BM, k0, BM, BK, A_COLUMN_MAJOR)
            b_tile = _tma_load(b, b_matrix, k0, tile_n * BN, BK, BN, B_COLUMN_MAJOR)
            acc = mma(a_tile, b_tile, acc, PRECISION, PROMOTE)
            if DUAL:
                b2_tile = _tma_load(b2, b_matrix, k0, tile_n * BN, BK, BN, B_COLUMN_MAJOR)
                acc2 = mma(a_tile, b2_tile, acc2, PRECISION, PROMOTE)
        finished += tl.num_programs(0)
        result, tile_m, tile_n = grouped_tile(finished, tiles_m, tiles_n)
        m = tile_m * BM + tl.arange(0, BM)[:, None]
        if DUAL:
            n = tile_n * BN + tl.arange(0, BN)[None, :]
            C(c, acc, acc2, result, m, n, True, m < M, n < N)
        else:
            _write_subtiles(c, C, acc, result, m, tile_n * BN, M, N, SUBTILE)
