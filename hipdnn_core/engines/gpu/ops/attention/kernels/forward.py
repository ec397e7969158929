"""Attention's forward pass: an online softmax over blocks of keys.

The softmax's weights are exp(score - the maximum so far). They are summed in float32 and rounded to V's type for their
GEMM with V; the division comes last.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from ...gemm.kernels.scheduling import remap_xcd
from . import rows, scoring
from .scoring import HIDDEN, LN_2, LOG2_E


class Results(NamedTuple):
    o: Any
    stats: Any
    max: Any
    sum_exp: Any
    LAST: Any = None
    """Triton 3.6 forgets the constants of inner records unless the outer one has a constant after them."""


@triton.jit
def _rescale(scores, difference):
    return tl.exp2(difference * LOG2_E if scores.factor is None else difference)


@triton.jit
def _finish(scores, results, amax_s, sequence, head, row, acc, row_max, row_sum, p_max):
    batch = sequence.batch
    length = sequence.queries
    most = scores.queries
    inverse = 1 / tl.where(row_sum == 0, 1.0, row_sum)
    if scores.factor is not None:
        row_max *= LN_2
    rows.write(results.o, rows.scaled(acc, inverse), batch, head, row, length, most)
    rows.write(results.stats, (row_max + tl.log(row_sum),), batch, head, row, length, most)
    rows.write(results.max, (row_max,), batch, head, row, length, most)
    rows.write(results.sum_exp, (row_sum,), batch, head, row, length, most)
    if amax_s is not None:
        rows.raise_amax(amax_s, rows.magnitude(p_max * inverse))


@triton.jit
def _online_softmax(scores, s, row_max):
    """The block's weights, the new maxima, and the factor that brings earlier sums to them."""
    if scores.factor is None:
        new_max = tl.maximum(row_max, tl.max(s, 1))
        p = tl.exp2((s - scoring.finite(new_max)[:, None]) * LOG2_E)
    else:
        new_max = tl.maximum(row_max, tl.max(s, 1) * scores.factor)
        p = tl.exp2(s * scores.factor - scoring.finite(new_max)[:, None])
    return p, new_max, _rescale(scores, row_max - scoring.finite(new_max))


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
    XCDS: tl.constexpr,
):
    """A program takes BM rows, in which PACK heads that share K and V take turns.

    With `partial`, the keys are split between programs, which leave their sums there for `sdpa_fwd_merge`. With
    RETREAT, a last block that would pass the sequence's end moves back to end with it.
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

    acc = rows.zeros(v, BM)
    row_max = tl.full((BM,), HIDDEN, tl.float32)
    row_sum = tl.zeros((BM,), tl.float32)
    p_max = tl.zeros((BM,), tl.float32)
    if SINK is not None:
        row_max = tl.where(row_ok, SINK(sink, batch, head, True, True), HIDDEN).reshape(BM)
        row_max = row_max if scores.factor is None else row_max * LOG2_E
        row_sum = tl.where((split == 0) & (row_max != HIDDEN), 1.0, 0.0)
    for n0 in range(low, high, BN):
        if scores.SHOWN is None or scores.SHOWN(scores.shown, batch, head, m0, n0, True, True, True, True):
            start = tl.minimum(n0, sequence.keys - BN) if RETREAT else tl.multiple_of(n0, BN)
            column = start + tl.arange(0, BN)[None, :]
            column_ok = (column >= n0) & (column < sequence.keys)
            k_tile = rows.fetch(k, k_base, first_head, start, sequence.keys, BN)
            s = rows.inner(q_tile, k_tile, scores.PRECISION)
            if scores.factor is None:
                s = scoring.score(scores, s, batch, head, row, column, row_ok)
            if scoring.is_edge(scores, sequence, first_query, query_end, n0, n0 + BN):
                s = tl.where(scoring.visible(scores, sequence, row, column, n0, RETREAT, False), s, HIDDEN)
            p, row_max, alpha = _online_softmax(scores, s, row_max)
            row_sum = row_sum * alpha + tl.sum(p, 1)
            p = scoring.drop(scores, p, batch, head, row, column, n0, row_ok, column_ok)
            if amax_s is not None:
                p_max = tl.maximum(p_max * alpha, tl.max(tl.abs(p), 1))
            v_tile = rows.fetch(v, v_base, first_head, start, sequence.keys, BN)
            p = scoring.narrowed(scores, p)
            acc = rows.scaled(acc, alpha[:, None])
            acc = rows.add_weighted(acc, p, v_tile, scores.PRECISION)

    if partial is None:
        _finish(scores, results, amax_s, sequence, head, row, acc, row_max[:, None], row_sum[:, None], p_max[:, None])
    else:
        slot = _slot(partial, scores, v, batch, head, row, splits, split)
        ok = row < scores.queries
        tl.store(slot, row_max[:, None], ok)
        tl.store(slot + 1, row_sum[:, None], ok)
        if amax_s is not None:
            tl.store(slot + 2, p_max[:, None], ok)
        for chunk in tl.static_range(len(acc)):
            tl.store(slot + 4 + rows.columns(v, chunk), acc[chunk], ok)


@triton.jit
def _slot(partial, scores, v, batch, head, row, splits, split):
    """A split's maximum, sum and largest weight, an unused word, and its row of O."""
    index = ((batch * scores.heads + head).to(tl.int64) * scores.queries + row) * splits + split
    return partial + index * (4 + v.CHUNKS[-1][0] + v.CHUNKS[-1][1])


@triton.jit
def sdpa_fwd_merge(scores, results, amax_s, partial, splits, BS: tl.constexpr):
    """A program joins the splits of one row, BS at a time."""
    batch_head = tl.program_id(0) // scores.queries
    row = tl.program_id(0) % scores.queries
    sequence = scoring.sequence_of(scores, batch_head // scores.heads)
    head = batch_head % scores.heads
    acc = rows.zeros(results.o, 1)
    row_max = tl.full((1, 1), HIDDEN, tl.float32)
    row_sum = tl.zeros((1, 1), tl.float32)
    p_max = tl.zeros((1, 1), tl.float32)
    for first in range(0, splits, BS):
        split = first + tl.arange(0, BS)[:, None]
        slot = _slot(partial, scores, results.o, sequence.batch, head, row, splits, split)
        ok = split < splits
        split_max = tl.load(slot, ok, HIDDEN)
        new_max = tl.maximum(row_max, tl.max(split_max, 0, keep_dims=True))
        alpha = _rescale(scores, row_max - scoring.finite(new_max))
        weights = _rescale(scores, split_max - scoring.finite(new_max))
        row_max = new_max
        row_sum = row_sum * alpha + tl.sum(tl.load(slot + 1, ok, 0.0) * weights, 0, keep_dims=True)
        if amax_s is not None:
            p_max = tl.maximum(p_max * alpha, tl.max(tl.load(slot + 2, ok, 0.0) * weights, 0, keep_dims=True))
        joined = ()
        for chunk in tl.static_range(len(acc)):
            split_acc = tl.load(slot + 4 + rows.columns(results.o, chunk), ok, 0.0)
            joined += (acc[chunk] * alpha + tl.sum(split_acc * weights, 0, keep_dims=True),)
        acc = joined
    _finish(scores, results, amax_s, sequence, head, tl.full((1, 1), row, tl.int32), acc, row_max, row_sum, p_max)
