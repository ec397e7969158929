"""Attention's forward pass: an online softmax over blocks of keys.

The softmax's weights are exp(score - the maximum so far). They are summed in float32 and rounded to V's type for their
product with V; the division comes last.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from ...gemm.kernels.common import across_dies
from . import common as parts
from .common import HIDDEN, LN_2, LOG2_E


class Results(NamedTuple):
    o: Any
    stats: Any
    max: Any
    sum_exp: Any
    LAST: Any = None
    """Triton 3.6 forgets the constants of inner records unless the outer one has a constant after them."""


@triton.jit
def _decay(scores, difference):
    return tl.exp2(difference * LOG2_E if scores.factor is None else difference)


@triton.jit
def _finish(scores, results, amax_s, sequence, head, row, totals, top, total, peak):
    batch, length, most = sequence.batch, sequence.queries, scores.queries
    inverse = 1 / tl.where(total == 0, 1.0, total)
    if scores.factor is not None:
        top *= LN_2
    parts.write(results.o, parts.scaled(totals, inverse), batch, head, row, length, most)
    parts.write(results.stats, (top + tl.log(total),), batch, head, row, length, most)
    parts.write(results.max, (top,), batch, head, row, length, most)
    parts.write(results.sum_exp, (total,), batch, head, row, length, most)
    if amax_s is not None:
        parts.raise_amax(amax_s, parts.magnitude(peak * inverse))


@triton.jit
def _weigh(scores, block, top):
    """The block's weights, the new maxima, and the factor that brings earlier sums to them."""
    if scores.factor is None:
        new_top = tl.maximum(top, tl.max(block, 1))
        weights = tl.exp2((block - parts.finite(new_top)[:, None]) * LOG2_E)
    else:
        new_top = tl.maximum(top, tl.max(block, 1) * scores.factor)
        weights = tl.exp2(block * scores.factor - parts.finite(new_top)[:, None])
    return weights, new_top, _decay(scores, top - parts.finite(new_top))


@triton.jit
def forward(
    scores,
    q,
    k,
    v,
    results,
    amax_s,
    partial,
    splits,
    together,
    sink,
    SINK: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    PACK: tl.constexpr,
    RETREAT: tl.constexpr,
    DIES: tl.constexpr,
):
    """A program takes BM rows, in which PACK heads that share K and V take turns.

    With `partial`, the keys are split between programs, which leave their sums there for `merge`. With RETREAT, a last
    block that would pass the sequence's end moves back to end with it.
    """
    program = across_dies(tl.program_id(0), tl.num_programs(0), DIES)
    blocks, packs = tl.cdiv(scores.queries * PACK, BM), scores.heads // PACK
    owner, turn = parts.deal(program, blocks * splits, scores.batch * packs, together)
    split, m0 = turn % splits, (blocks - 1 - turn // splits) * BM
    sequence, first_head = parts.sequence_of(scores, owner // packs), owner % packs * PACK
    batch, packed = sequence.batch, m0 + tl.arange(0, BM)[:, None]
    row, head = packed // PACK, first_head if PACK == 1 else first_head + packed % PACK
    first_query, query_end, row_ok = m0 // PACK, tl.cdiv(m0 + BM, PACK), row < sequence.queries

    low, high = parts.key_span(scores, sequence, first_query, query_end, BN)
    if partial is not None:
        chunk = tl.cdiv(tl.cdiv(high - low, BN), splits) * BN
        low += split * chunk
        high = tl.minimum(low + chunk, high)
    if PACK == 1:
        queries = parts.fetch(q, parts.place_of(q, batch), head, m0, sequence.queries, BM)
    else:
        queries = parts.read(q, parts.place_of(q, batch), head, row, row_ok)
    k_place, v_place = parts.sequence_place(k, batch), parts.sequence_place(v, batch)

    totals, top = parts.zeros(v, BM), tl.full((BM,), HIDDEN, tl.float32)
    total, peak = tl.zeros((BM,), tl.float32), tl.zeros((BM,), tl.float32)
    if SINK is not None:
        top = tl.where(row_ok, SINK(sink, batch, head, True, True), HIDDEN).reshape(BM)
        top = top if scores.factor is None else top * LOG2_E
        total = tl.where((split == 0) & (top != HIDDEN), 1.0, 0.0)
    for n0 in range(low, high, BN):
        if scores.SHOWN is None or scores.SHOWN(scores.shown, batch, head, m0, n0, True, True, True, True):
            start = tl.minimum(n0, sequence.keys - BN) if RETREAT else tl.multiple_of(n0, BN)
            column = start + tl.arange(0, BN)[None, :]
            column_ok = (column >= n0) & (column < sequence.keys)
            keys = parts.fetch(k, k_place, first_head, start, sequence.keys, BN)
            block = parts.inner(queries, keys, scores.PRECISION)
            if scores.factor is None:
                block = parts.score(scores, block, batch, head, row, column, row_ok)
            if parts.is_edge(scores, sequence, first_query, query_end, n0, n0 + BN):
                block = tl.where(parts.visible(scores, sequence, row, column, n0, RETREAT, False), block, HIDDEN)
            weights, top, decay = _weigh(scores, block, top)
            total = total * decay + tl.sum(weights, 1)
            weights = parts.drop(scores, weights, batch, head, row, column, n0, row_ok, column_ok)
            if amax_s is not None:
                peak = tl.maximum(peak * decay, tl.max(tl.abs(weights), 1))
            values = parts.fetch(v, v_place, first_head, start, sequence.keys, BN)
            weights, totals = parts.narrowed(scores, weights), parts.scaled(totals, decay[:, None])
            totals = parts.add_weighted(totals, weights, values, scores.PRECISION)

    if partial is None:
        _finish(scores, results, amax_s, sequence, head, row, totals, top[:, None], total[:, None], peak[:, None])
    else:
        slot, ok = _slot(partial, scores, v, batch, head, row, splits, split), row < scores.queries
        tl.store(slot, top[:, None], ok)
        tl.store(slot + 1, total[:, None], ok)
        if amax_s is not None:
            tl.store(slot + 2, peak[:, None], ok)
        for part in tl.static_range(len(totals)):
            tl.store(slot + 4 + parts.depths(v, part), totals[part], ok)


@triton.jit
def _slot(partial, scores, v, batch, head, row, splits, split):
    """A split's maximum, sum and largest weight, an unused word, and its row of O."""
    index = ((batch * scores.heads + head).to(tl.int64) * scores.queries + row) * splits + split
    return partial + index * (4 + v.PARTS[-1][0] + v.PARTS[-1][1])


@triton.jit
def merge(scores, results, amax_s, partial, splits, BS: tl.constexpr):
    """A program joins the splits of one row, BS at a time."""
    owner, row = tl.program_id(0) // scores.queries, tl.program_id(0) % scores.queries
    sequence, head = parts.sequence_of(scores, owner // scores.heads), owner % scores.heads
    totals, top = parts.zeros(results.o, 1), tl.full((1, 1), HIDDEN, tl.float32)
    total, peak = tl.zeros((1, 1), tl.float32), tl.zeros((1, 1), tl.float32)
    for first in range(0, splits, BS):
        split = first + tl.arange(0, BS)[:, None]
        slot, ok = _slot(partial, scores, results.o, sequence.batch, head, row, splits, split), split < splits
        tops = tl.load(slot, ok, HIDDEN)
        new_top = tl.maximum(top, tl.max(tops, 0, keep_dims=True))
        decay, weights = _decay(scores, top - parts.finite(new_top)), _decay(scores, tops - parts.finite(new_top))
        top, total = new_top, total * decay + tl.sum(tl.load(slot + 1, ok, 0.0) * weights, 0, keep_dims=True)
        if amax_s is not None:
            peak = tl.maximum(peak * decay, tl.max(tl.load(slot + 2, ok, 0.0) * weights, 0, keep_dims=True))
        joined = ()
        for part in tl.static_range(len(totals)):
            rows = tl.load(slot + 4 + parts.depths(results.o, part), ok, 0.0)
            joined += (totals[part] * decay + tl.sum(rows * weights, 0, keep_dims=True),)
        totals = joined
    _finish(scores, results, amax_s, sequence, head, tl.full((1, 1), row, tl.int32), totals, top, total, peak)
