"""Attention's forward pass: an online softmax over blocks of keys.

The weights are summed in float32 and rounded to V's type for their GEMM with V; the division comes last.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from ...gemm.kernels.scheduling import remap_xcd
from . import rows, scoring, softmax
from .scoring import HIDDEN
from .softmax import LOWEST

_HEADER = tl.constexpr(4)
"""The floats before a split's row of O: its maximum, its sum, its largest weight and an unused one."""


class Results(NamedTuple):
    o: Any
    stats: Any
    max: Any
    sum_exp: Any
    LAST: Any = None
    """Triton 3.6 forgets the constants of inner records unless the outer one has a constant after them."""


class Queries(NamedTuple):
    """A program's block. With PACK, `head` is a column like `row`."""

    tile: Any
    first_head: Any
    head: Any
    row: Any
    first: Any


class Sums(NamedTuple):
    """What the online softmax carries from one block of keys to the next."""

    acc: Any
    row_max: Any
    row_sum: Any
    p_max: Any


@triton.jit
def finish(scores, results, amax_s, sequence, head, row, acc, row_max, row_sum, p_max):
    """Divides by the sums, and stores. The last three arguments are columns."""
    batch = sequence.batch
    length = sequence.queries
    most = scores.queries
    has_keys = (row_sum != 0) & (row < length)
    inverse = 1 / row_sum
    rows.write(results.o, rows.kept_rows(rows.scaled(acc, inverse), has_keys), batch, head, row, length, most)
    largest = tl.where(has_keys, row_max * scores.scale, HIDDEN)
    sum_exp = tl.where(has_keys, row_sum / softmax.weight(scores, row_max, row_max), 0.0)
    rows.write(results.stats, (largest + tl.log(sum_exp),), batch, head, row, length, most)
    rows.write(results.max, (largest,), batch, head, row, length, most)
    rows.write(results.sum_exp, (sum_exp,), batch, head, row, length, most)
    if amax_s is not None:
        rows.raise_amax(amax_s, rows.magnitude(tl.where(has_keys, p_max * inverse, 0.0)))


@triton.jit
def _attend(
    sums,
    scores,
    sequence,
    queries,
    k,
    v,
    k_base,
    v_base,
    n0,
    is_edge,
    BN: tl.constexpr,
    RETREAT: tl.constexpr,
    HALF_UP: tl.constexpr,
    TRACKS_P: tl.constexpr,
):
    """Adds the block of keys from `n0` on. `is_edge` is None for one that is known to need no mask."""
    batch, head, row = sequence.batch, queries.head, queries.row
    if scores.SHOWN is None or scores.SHOWN(scores.shown, batch, head, queries.first, n0, True, True, True, True):
        start = tl.minimum(n0, sequence.keys - BN) if RETREAT else tl.multiple_of(n0, BN)
        column = start + tl.arange(0, BN)[None, :]
        row_ok = row < sequence.queries
        column_ok = (column >= n0) & (column < sequence.keys)
        k_tile = rows.fetch(k, k_base, queries.first_head, start, None if is_edge is None else sequence.keys, BN)
        s = scoring.score(scores, rows.inner(queries.tile, k_tile, scores.PRECISION), batch, head, row, column, row_ok)
        if is_edge is not None:
            if is_edge:
                s = tl.where(scoring.visible(scores, sequence, row, column, n0, RETREAT, False), s, HIDDEN)
        p, row_max, row_sum, alpha = softmax.online_step(scores, s, sums.row_max, sums.row_sum)
        words = scoring.draw_mask(scores, batch, head, row, n0, BN)
        p = scoring.drop(scores, p, words, batch, head, row, column, row_ok, column_ok)
        p_max = tl.maximum(sums.p_max * alpha, tl.max(tl.abs(p), 1)) if TRACKS_P else sums.p_max
        v_tile = rows.fetch(v, v_base, queries.first_head, start, None if is_edge is None else sequence.keys, BN)
        acc = rows.scaled(sums.acc, alpha[:, None])
        p = scoring.narrowed(scores, p)
        acc = rows.add_weighted(acc, rows.in_operand_order(p) if v.K_MAJOR else p, v_tile, scores.PRECISION, HALF_UP)
        sums = Sums(acc, row_max, row_sum, p_max)
    return sums


@triton.jit
def sdpa_fwd(
    scores,
    q,
    k,
    v,
    results,
    amax_s,
    partial,
    splits,
    in_flight,
    sink,
    SINK: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    PACK: tl.constexpr,
    RETREAT: tl.constexpr,
    BRANCHLESS: tl.constexpr,
    HALF_UP: tl.constexpr,
    XCDS: tl.constexpr,
):
    """A program takes BM rows, in which PACK heads that share K and V take turns.

    With `partial`, the keys are split between programs, which leave their sums there for `sdpa_fwd_merge`. With
    RETREAT, a last block that would pass the sequence's end moves back to end with it. With BRANCHLESS, the blocks
    that need a mask have a loop of their own.
    """
    program = remap_xcd(tl.program_id(0), tl.num_programs(0), XCDS)
    blocks = tl.cdiv(scores.queries * PACK, BM)
    packs = scores.heads // PACK
    batch_head, turn = scoring.schedule(program, blocks * splits, scores.batch * packs, in_flight)
    split, m0 = turn % splits, (blocks - 1 - turn // splits) * BM
    sequence = scoring.sequence_of(scores, batch_head // packs)
    first_head = batch_head % packs * PACK
    batch = sequence.batch
    packed = m0 + tl.arange(0, BM)[:, None]
    row = packed // PACK
    head = first_head if PACK == 1 else first_head + packed % PACK
    first_query = m0 // PACK
    query_end = tl.cdiv(m0 + BM, PACK)
    row_ok = row < sequence.queries

    low, high = scoring.key_span(scores, sequence, first_query, query_end, BN)
    if partial is not None:
        share = tl.cdiv(tl.cdiv(high - low, BN), splits) * BN
        low += split * share
        high = tl.minimum(low + share, high)
    if PACK == 1:
        q_tile = rows.fetch(q, rows.base_of(q, batch), head, m0, sequence.queries, BM)
    else:
        q_tile = rows.read(q, rows.base_of(q, batch), head, row, row_ok)
    k_base = rows.sequence_base(k, batch)
    v_base = rows.sequence_base(v, batch)

    row_max = tl.full((BM,), LOWEST, tl.float32)
    row_sum = tl.zeros((BM,), tl.float32)
    if SINK is not None:
        sinks = tl.where(row_ok, SINK(sink, batch, head, True, True) / scores.scale, HIDDEN).reshape(BM)
        row_max = tl.maximum(row_max, sinks)
        row_sum = tl.where(split == 0, softmax.weight(scores, sinks, row_max), 0.0)
    sums = Sums(rows.zeros(v, BM), row_max, row_sum, tl.zeros((BM,), tl.float32))
    queries = Queries(q_tile, first_head, head, row, first_query)
    # Otherwise the largest weight is that of the largest score.
    TRACKS_P: tl.constexpr = amax_s is not None and (SINK is not None or scores.KEPT is not None)

    inner_low, inner_high = scoring.inner_keys(scores, sequence, first_query, query_end, low, high, BN)
    if BRANCHLESS:
        for n0 in range(inner_low, inner_high, BN):
            sums = _attend(
                sums, scores, sequence, queries, k, v, k_base, v_base, n0, None, BN, False, HALF_UP, TRACKS_P
            )
        skipped = inner_high - inner_low
        for edge in range(low, high - skipped, BN):
            n0 = tl.where(edge < inner_low, edge, edge + skipped)
            sums = _attend(
                sums, scores, sequence, queries, k, v, k_base, v_base, n0, True, BN, RETREAT, HALF_UP, TRACKS_P
            )
    elif low < high:  # if the loop might not run, an assembler can make each matrix instruction wait for the last
        for n0 in range(low, high, BN):
            is_edge = (n0 < inner_low) | (n0 >= inner_high)
            sums = _attend(
                sums, scores, sequence, queries, k, v, k_base, v_base, n0, is_edge, BN, RETREAT, HALF_UP, TRACKS_P
            )

    row_max = sums.row_max[:, None]
    row_sum = sums.row_sum[:, None]
    p_max = sums.p_max[:, None] if TRACKS_P else softmax.weight(scores, row_max, row_max)
    if partial is None:
        finish(scores, results, amax_s, sequence, head, row, sums.acc, row_max, row_sum, p_max)
    else:
        slot = _slot(partial, scores, v, batch, head, row, splits, split)
        ok = row < scores.queries
        tl.store(slot, row_max, ok)
        tl.store(slot + 1, row_sum, ok)
        if amax_s is not None:
            tl.store(slot + 2, p_max, ok)
        for chunk in tl.static_range(len(sums.acc)):
            tl.store(slot + _HEADER + rows.columns(v, chunk), sums.acc[chunk], ok)


@triton.jit
def _slot(partial, scores, v, batch, head, row, splits, split):
    index = ((batch * scores.heads + head).to(tl.int64) * scores.queries + row) * splits + split
    return partial + index * (_HEADER + v.CHUNKS[-1][0] + v.CHUNKS[-1][1])


@triton.jit
def sdpa_fwd_merge(scores, results, amax_s, partial, splits, BS: tl.constexpr):
    """A program joins the splits of one row, BS at a time."""
    batch_head = tl.program_id(0) // scores.queries
    row = tl.program_id(0) % scores.queries
    sequence = scoring.sequence_of(scores, batch_head // scores.heads)
    head = batch_head % scores.heads
    acc = rows.zeros(results.o, 1)
    row_max = tl.full((1, 1), LOWEST, tl.float32)
    row_sum = tl.zeros((1, 1), tl.float32)
    p_max = tl.zeros((1, 1), tl.float32)
    for first in range(0, splits, BS):
        split = first + tl.arange(0, BS)[:, None]
        slot = _slot(partial, scores, results.o, sequence.batch, head, row, splits, split)
        ok = split < splits
        split_max = tl.load(slot, ok, LOWEST)
        new_max = tl.maximum(row_max, tl.max(split_max, 0, keep_dims=True))
        alpha = softmax.rescale(scores, row_max, new_max)
        weights = softmax.rescale(scores, split_max, new_max)
        row_max = new_max
        row_sum = row_sum * alpha + tl.sum(tl.load(slot + 1, ok, 0.0) * weights, 0, keep_dims=True)
        if amax_s is not None:
            p_max = tl.maximum(p_max * alpha, tl.max(tl.load(slot + 2, ok, 0.0) * weights, 0, keep_dims=True))
        joined = ()
        for chunk in tl.static_range(len(acc)):
            split_acc = tl.load(slot + _HEADER + rows.columns(results.o, chunk), ok, 0.0)
            joined += (acc[chunk] * alpha + tl.sum(split_acc * weights, 0, keep_dims=True),)
        acc = joined
    finish(scores, results, amax_s, sequence, head, tl.full((1, 1), row, tl.int32), acc, row_max, row_sum, p_max)
