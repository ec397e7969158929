"""Grouped matrix products. Only the device knows where the groups start, so the grid covers the worst case.

Rows and groups are read through functions of one coordinate. A slot is a token's index * top_k + its k.
"""

import triton
import triton.language as tl

from ..gemm.kernels.common import across_dies, multiply, tile_at


@triton.jit
def _bound(offsets, OFFSETS, place, count, rows):
    """The row at which a group starts: 0 before the first offset, and `rows` after the last."""
    place = tl.cast(place, tl.int32)
    given = OFFSETS(offsets, place, (place >= 0) & (place < count))
    return tl.where(place < count, tl.minimum(tl.maximum(given, 0), rows), rows).to(rows.dtype)


@triton.jit
def _group_of(tile, offsets, OFFSETS, count, groups, rows, BM: tl.constexpr):
    """Group g has the tiles from its start // BM + g + 1 on, which leaves each enough and needs no running sum.

    The rows before the first group count as group -1, and those after the last as one more.
    """
    before = tl.zeros((128,), tl.int32)
    for first in range(0, groups + 1, 128):
        place = first + tl.arange(0, 128)
        before += ((place <= groups) & (_bound(offsets, OFFSETS, place, count, rows) // BM + place < tile)).to(tl.int32)
    return tl.sum(before) - 1


@triton.jit
def grouped_matmul(
    a,
    A: tl.constexpr,
    b,
    B: tl.constexpr,
    c,
    C: tl.constexpr,
    offsets,
    OFFSETS: tl.constexpr,
    route,
    ROUTE: tl.constexpr,
    filled,
    count,
    groups,
    experts,
    rows,
    routes,
    columns,
    depth,
    MODE: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    TOTAL: tl.constexpr,
    PRECISION: tl.constexpr,
    PROMOTE: tl.constexpr,
    TAIL: tl.constexpr,
    DIES: tl.constexpr,
):
    """ROUTE gives the row of A to gather, or the slot to scatter to, which is then marked in `filled`. It is valid
    below `routes`."""
    program, across = across_dies(tl.program_id(0), tl.num_programs(0), DIES), tl.cdiv(columns, BN)
    _, tile, column = tile_at(program, tl.num_programs(0) // across, across, 8)
    group = _group_of(tile, offsets, OFFSETS, count, groups, rows, BM)
    start = _bound(offsets, OFFSETS, group, count, rows)
    end = tl.where(group < groups, _bound(offsets, OFFSETS, group + 1, count, rows), rows)
    m0 = start + (tile - start // BM - group - 1) * BM
    if (m0 >= start) & (m0 < end):
        m, n = m0 + tl.arange(0, BM)[:, None], column * BN + tl.arange(0, BN)[None, :]
        is_routed, m_ok, n_ok = (group >= 0) & (group < groups), m < end, n < columns
        source, source_ok, expert = m, m_ok & is_routed, tl.maximum(group, 0) % experts
        if MODE == "gather":
            index = ROUTE(route, m, m_ok)
            source, source_ok = index.to(routes.dtype), source_ok & (index >= 0) & (index < routes)
        total, whole = tl.zeros((BM, BN), TOTAL), depth // BK * BK
        for k0 in range(0, tl.where(is_routed, whole, 0), BK):
            k = tl.multiple_of(k0, BK) + tl.arange(0, BK)
            left = A(a, source, k[None, :], source_ok, True)
            total = multiply(left, B(b, expert, k[:, None], n, True, True, n_ok), total, PRECISION, PROMOTE)
        if TAIL:
            last = whole + tl.arange(0, BK)
            ok = (last < depth) & is_routed
            rest = A(a, source, last[None, :], source_ok, ok[None, :])
            total = multiply(rest, B(b, expert, last[:, None], n, True, ok[:, None], n_ok), total, PRECISION, PROMOTE)
        if MODE == "scatter":
            slot = ROUTE(route, m, m_ok)
            m, m_ok = slot.to(routes.dtype), source_ok & (slot >= 0) & (slot < routes)
            tl.store(filled + m, 1, m_ok & (column == 0))
        C(c, total, m, n, m_ok, n_ok)


@triton.jit
def _tile(columns, BM: tl.constexpr, BN: tl.constexpr):
    tile, across = tl.program_id(0), tl.cdiv(columns, BN)
    return tile // across * BM + tl.arange(0, BM)[:, None], tile % across * BN + tl.arange(0, BN)[None, :]


@triton.jit
def zero_unfilled(filled, c, C: tl.constexpr, rows, columns, BM: tl.constexpr, BN: tl.constexpr, TOTAL: tl.constexpr):
    m, n = _tile(columns, BM, BN)
    is_empty = tl.load(filled + m, m < rows, 1) == 0
    if tl.max(is_empty.to(tl.int32)) != 0:
        C(c, tl.zeros((BM, BN), TOTAL), m, n, is_empty, n < columns)


@triton.jit
def combine(
    filled,
    slots,
    SLOTS: tl.constexpr,
    scores,
    SCORES: tl.constexpr,
    c,
    C: tl.constexpr,
    rows,
    columns,
    TOP_K: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    TOTAL: tl.constexpr,
):
    m, n = _tile(columns, BM, BN)
    total = tl.zeros((BM, BN), TOTAL)
    for k in tl.range(TOP_K, loop_unroll_factor=2):
        ok = tl.load(filled + (m * TOP_K + k), m < rows, 0) != 0
        total += SLOTS(slots, m * TOP_K + k, n, ok, n < columns) * SCORES(scores, m, k, ok, True)
    C(c, total, m, n, m < rows, n < columns)


@triton.jit
def weight_gradient(
    a,
    A: tl.constexpr,
    b,
    B: tl.constexpr,
    c,
    C: tl.constexpr,
    offsets,
    OFFSETS: tl.constexpr,
    count,
    groups,
    experts,
    depth,
    rows,
    columns,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    TOTAL: tl.constexpr,
    PRECISION: tl.constexpr,
    PROMOTE: tl.constexpr,
    DIES: tl.constexpr,
):
    """The sum runs over the `depth` tokens, or rather over those in an expert's groups."""
    program = across_dies(tl.program_id(0), tl.num_programs(0), DIES)
    expert, row, column = tile_at(program, tl.cdiv(rows, BM), tl.cdiv(columns, BN), 8)
    m, n = row * BM + tl.arange(0, BM)[:, None], column * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros((BM, BN), TOTAL)
    for group in range(expert, groups, experts):
        end = _bound(offsets, OFFSETS, group + 1, count, depth)
        for k0 in range(_bound(offsets, OFFSETS, group, count, depth), end, BK):
            k = k0 + tl.arange(0, BK)
            left = A(a, k[None, :], m, (k < end)[None, :], m < rows)
            total = multiply(left, B(b, k[:, None], n, (k < end)[:, None], n < columns), total, PRECISION, PROMOTE)
    C(c, total, expert, m, n, True, m < rows, n < columns)
