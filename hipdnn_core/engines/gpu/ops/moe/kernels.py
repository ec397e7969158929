"""Grouped GEMMs. Only the device knows where the groups start, so the grid covers the worst case.

Rows and groups are read through functions of one coordinate. A slot is a token's index * top_k + its k.
"""

import triton
import triton.language as tl

from ..gemm.kernels.operands import k_step
from ..gemm.kernels.scheduling import grouped_tile, remap_xcd


@triton.jit
def _bound(offsets, OFFSETS, group, count, rows):
    """The row at which a group starts: 0 before the first offset, and `rows` after the last."""
    group = tl.cast(group, tl.int32)
    given = OFFSETS(offsets, group, (group >= 0) & (group < count))
    return tl.where(group < count, tl.minimum(tl.maximum(given, 0), rows), rows).to(rows.dtype)


@triton.jit
def _group_of(tile, offsets, OFFSETS, count, groups, rows, BM: tl.constexpr):
    """Group g has the tiles from its start // BM + g + 1 on, which leaves each enough and needs no running sum.

    The rows before the first group count as group -1, and those after the last as one more.
    """
    before = tl.zeros((128,), tl.int32)
    for first in range(0, groups + 1, 128):
        group = first + tl.arange(0, 128)
        before += ((group <= groups) & (_bound(offsets, OFFSETS, group, count, rows) // BM + group < tile)).to(tl.int32)
    return tl.sum(before) - 1


@triton.jit
def grouped_gemm(
    a,
    b,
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
    N,
    K,
    MODE: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    ACC: tl.constexpr,
    PRECISION: tl.constexpr,
    PROMOTE: tl.constexpr,
    TAIL: tl.constexpr,
    XCDS: tl.constexpr,
):
    """ROUTE gives the row of A to gather, or the slot to scatter to, which is then marked in `filled`. It is valid
    below `routes`."""
    program = remap_xcd(tl.program_id(0), tl.num_programs(0), XCDS)
    tiles_n = tl.cdiv(N, BN)
    _, tile, tile_n = grouped_tile(program, tl.num_programs(0) // tiles_n, tiles_n)
    group = _group_of(tile, offsets, OFFSETS, count, groups, rows, BM)
    start = _bound(offsets, OFFSETS, group, count, rows)
    end = tl.where(group < groups, _bound(offsets, OFFSETS, group + 1, count, rows), rows)
    m0 = start + (tile - start // BM - group - 1) * BM
    if (m0 >= start) & (m0 < end):
        m, n = m0 + tl.arange(0, BM), tile_n * BN + tl.arange(0, BN)
        m_ok, n_ok = m < end, n < N
        is_routed = (group >= 0) & (group < groups)
        source, source_ok = m, m_ok & is_routed
        if MODE == "gather":
            index = ROUTE(route, m, m_ok)
            source, source_ok = index.to(routes.dtype), source_ok & (index >= 0) & (index < routes)
        a_at, b_at = (0, source, source_ok), (tl.maximum(group, 0) % experts, n, n_ok)
        acc = tl.zeros((BM, BN), ACC)
        for step in range(tl.where(is_routed, K // BK, 0)):
            acc = k_step(acc, a, a_at, b, b_at, step * BK, None, BK, PRECISION, PROMOTE)
        if TAIL:
            acc = k_step(acc, a, a_at, b, b_at, K // BK * BK, tl.where(is_routed, K, 0), BK, PRECISION, PROMOTE)
        if MODE == "gather":  # a computed row is not zero where it is masked
            acc = tl.where(source_ok[:, None], acc, 0)
        if MODE == "scatter":
            slot = ROUTE(route, m, m_ok)
            m, m_ok = slot.to(routes.dtype), source_ok & (slot >= 0) & (slot < routes)
            tl.store(filled + m, 1, m_ok & (tile_n == 0))
        C(c, acc, m[:, None], n[None, :], m_ok[:, None], n_ok[None, :])


@triton.jit
def _tile(N, BM: tl.constexpr, BN: tl.constexpr):
    tile, tiles_n = tl.program_id(0), tl.cdiv(N, BN)
    return tile // tiles_n * BM + tl.arange(0, BM)[:, None], tile % tiles_n * BN + tl.arange(0, BN)[None, :]


@triton.jit
def zero_unfilled(filled, c, C: tl.constexpr, rows, N, BM: tl.constexpr, BN: tl.constexpr, ACC: tl.constexpr):
    m, n = _tile(N, BM, BN)
    is_empty = tl.load(filled + m, m < rows, 1) == 0
    if tl.max(is_empty.to(tl.int32)) != 0:
        C(c, tl.zeros((BM, BN), ACC), m, n, is_empty, n < N)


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
    N,
    TOP_K: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    ACC: tl.constexpr,
):
    m, n = _tile(N, BM, BN)
    acc = tl.zeros((BM, BN), ACC)
    for k in tl.range(TOP_K, loop_unroll_factor=2):
        ok = tl.load(filled + (m * TOP_K + k), m < rows, 0) != 0
        acc += SLOTS(slots, m * TOP_K + k, n, ok, n < N) * SCORES(scores, m, k, ok, True)
    C(c, acc, m, n, m < rows, n < N)


@triton.jit
def grouped_wgrad(
    a,
    b,
    c,
    C: tl.constexpr,
    offsets,
    OFFSETS: tl.constexpr,
    count,
    groups,
    experts,
    K,
    M,
    N,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    ACC: tl.constexpr,
    PRECISION: tl.constexpr,
    PROMOTE: tl.constexpr,
    XCDS: tl.constexpr,
):
    """The sum runs over the K tokens, or rather over those in an expert's groups."""
    program = remap_xcd(tl.program_id(0), tl.num_programs(0), XCDS)
    expert, tile_m, tile_n = grouped_tile(program, tl.cdiv(M, BM), tl.cdiv(N, BN))
    m, n = tile_m * BM + tl.arange(0, BM), tile_n * BN + tl.arange(0, BN)
    a_at, b_at = (0, m, m < M), (0, n, n < N)
    acc = tl.zeros((BM, BN), ACC)
    for group in range(expert, groups, experts):
        end = _bound(offsets, OFFSETS, group + 1, count, K)
        for k0 in range(_bound(offsets, OFFSETS, group, count, K), end, BK):
            acc = k_step(acc, a, a_at, b, b_at, k0, end, BK, PRECISION, PROMOTE)
    C(c, acc, expert, m[:, None], n[None, :], True, (m < M)[:, None], (n < N)[None, :])
