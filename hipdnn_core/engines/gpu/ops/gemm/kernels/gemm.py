"""Batched matrix products. With TWO, one A is multiplied by two Bs, and the epilogue gets both results.

A split sum counts as more batches: split s of matrix b is the result s * batch + b.
"""

import triton
import triton.language as tl

from .common import across_dies, multiply, tile_at


@triton.jit
def matmul(
    a,
    A: tl.constexpr,
    b,
    B: tl.constexpr,
    b2,
    B2: tl.constexpr,
    c,
    C: tl.constexpr,
    batch,
    rows,
    columns,
    depth,
    chunk,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    TWO: tl.constexpr,
    TOTAL: tl.constexpr,
    PRECISION: tl.constexpr,
    PROMOTE: tl.constexpr,
    TAIL: tl.constexpr,
    DIES: tl.constexpr,
):
    """Any strides and prologues. TAIL says that the depth is no multiple of BK."""
    tile = across_dies(tl.program_id(0), tl.num_programs(0), DIES)
    result, row, column = tile_at(tile, tl.cdiv(rows, BM), tl.cdiv(columns, BN), 8)
    matrix, start = result % batch, result // batch * chunk
    m = row.to(rows.dtype) * BM + tl.arange(0, BM)[:, None]
    n = column.to(columns.dtype) * BN + tl.arange(0, BN)[None, :]
    m_ok, n_ok = m < rows, n < columns
    total, total2 = tl.zeros((BM, BN), TOTAL), tl.zeros((BM, BN), TOTAL)
    whole = depth // BK * BK
    for k0 in range(start, tl.minimum(start + chunk, whole), BK):
        k = tl.multiple_of(k0, BK) + tl.arange(0, BK)
        left = A(a, matrix, m, k[None, :], True, m_ok, True)
        total = multiply(left, B(b, matrix, k[:, None], n, True, True, n_ok), total, PRECISION, PROMOTE)
        if TWO:
            total2 = multiply(left, B2(b2, matrix, k[:, None], n, True, True, n_ok), total2, PRECISION, PROMOTE)
    if TAIL:
        last = whole + tl.arange(0, BK)
        ok = (last < depth) & (start == whole // chunk * chunk)
        rest = A(a, matrix, m, last[None, :], True, m_ok, ok[None, :])
        total = multiply(rest, B(b, matrix, last[:, None], n, True, ok[:, None], n_ok), total, PRECISION, PROMOTE)
        if TWO:
            right = B2(b2, matrix, last[:, None], n, True, ok[:, None], n_ok)
            total2 = multiply(rest, right, total2, PRECISION, PROMOTE)
    if TWO:
        C(c, total, total2, result, m, n, True, m_ok, n_ok)
    else:
        C(c, total, result, m, n, True, m_ok, n_ok)


@triton.jit
def _fetch(descriptor, matrix, row, column, BM: tl.constexpr, BN: tl.constexpr, FLIPPED: tl.constexpr):
    if FLIPPED:
        tile = descriptor.load([matrix, column, row]).reshape(BN, BM).T
    else:
        tile = descriptor.load([matrix, row, column]).reshape(BM, BN)
    return tile


@triton.jit
def copied_matmul(
    a,
    b,
    b2,
    c,
    C: tl.constexpr,
    batch,
    rows,
    columns,
    depth,
    chunk,
    tiles,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    TWO: tl.constexpr,
    TOTAL: tl.constexpr,
    PRECISION: tl.constexpr,
    PROMOTE: tl.constexpr,
    FLIP_A: tl.constexpr,
    FLIP_B: tl.constexpr,
    FLATTEN: tl.constexpr,
):
    """The copy engine moves the tiles, and each program takes many of them.

    Operands are descriptors of (batch, outer axis, contiguous axis).
    """
    down, across = tl.cdiv(rows, BM), tl.cdiv(columns, BN)
    # The epilogue counts tiles by itself, or the pipeline would have to carry its coordinates through every stage.
    finished = tl.program_id(0) - tl.num_programs(0)
    for tile in tl.range(tl.program_id(0), tiles, tl.num_programs(0), flatten=FLATTEN):
        result, row, column = tile_at(tile, down, across, 8)
        matrix, start = result % batch, result // batch * chunk
        of_a, of_b = tl.minimum(matrix, a.shape[0] - 1), tl.minimum(matrix, b.shape[0] - 1)
        total, total2 = tl.zeros((BM, BN), TOTAL), tl.zeros((BM, BN), TOTAL)
        for step in range(chunk // BK):
            k0 = start + step * BK
            shared = _fetch(a, of_a, row * BM, k0, BM, BK, FLIP_A)
            total = multiply(shared, _fetch(b, of_b, k0, column * BN, BK, BN, FLIP_B), total, PRECISION, PROMOTE)
            if TWO:
                other = _fetch(b2, of_b, k0, column * BN, BK, BN, FLIP_B)
                total2 = multiply(shared, other, total2, PRECISION, PROMOTE)
        finished += tl.num_programs(0)
        result, row, column = tile_at(finished, down, across, 8)
        m, n = row * BM + tl.arange(0, BM)[:, None], column * BN + tl.arange(0, BN)[None, :]
        if TWO:
            C(c, total, total2, result, m, n, True, m < rows, n < columns)
        else:
            C(c, total, result, m, n, True, m < rows, n < columns)
