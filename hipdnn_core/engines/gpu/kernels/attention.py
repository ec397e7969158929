"""Attention's forward pass: an online softmax over blocks of keys.

The softmax's weights are exp(score - the maximum so far). They are summed in float32 and rounded to V's type for their
product with V; the division comes last.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from . import attention_parts as parts
from .attention_parts import HIDDEN, LN_2, LOG2_E
from .products import across_dies


class Results(NamedTuple):
    o: Any
    stats: Any
    max: Any
    sum_exp: Any
    amax_s: Any = None


@triton.jit
def _decay(scores, difference):
    return tl.exp2(difference * LOG2_E if scores.factor is None else difference)


@triton.jit
def _finish(scores, results, sequence, head, row, totals, top, total, peak):
    batch, length, most = sequence.batch, sequence.queries, scores.queries
    inverse = 1 / tl.where(total == 0, 1.0, total)
    if scores.factor is not None:
        top *= LN_2
    parts.write(results.o, parts.scaled(totals, inverse), batch, head, row, length, most)
    parts.write(results.stats, (top + tl.log(total),), batch, head, row, length, most)
    parts.write(results.max, (top,), batch, head, row, length, most)
    parts.write(results.sum_exp, (total,), batch, head, row, length, most)
    if results.amax_s is not None:
        parts.raise_amax(results.amax_s, parts.magnitude(peak * inverse))


@triton.jit
def _weigh(scores, sequence, product, top, head, row, first_query, query_end, start, n0, BN: tl.constexpr, RETREAT: tl.constexpr):
    """The weights of the keys from `n0` on in a block that begins at `start`, the new maxima, and the old ones' decay."""
    column = start + tl.arange(0, BN)[None, :]
    row_ok, column_ok = row < sequence.queries, (column >= n0) & (column < sequence.keys)
    if scores.factor is None:
        product = parts.score(scores, product, sequence.batch, head, row, column, row_ok)
    if parts.is_edge(scores, sequence, first_query, query_end, n0, n0 + BN):
        product = tl.where(parts.visible(scores, sequence, row, column, n0, RETREAT, False), product, HIDDEN)
    if scores.factor is None:
        new_top = tl.maximum(top, tl.max(product, 1))
        weights = tl.exp2((product - parts.finite(new_top)[:, None]) * LOG2_E)
    else:
        new_top = tl.maximum(top, tl.max(product, 1) * scores.factor)
        weights = tl.exp2(product * scores.factor - parts.finite(new_top)[:, None])
    total = tl.sum(weights, 1)
    weights = parts.drop(scores, weights, sequence.batch, head, row, column, n0, row_ok, column_ok)
    peak = tl.max(tl.abs(weights), 1)
    if scores.NARROW is not None:
        weights = scores.NARROW(scores.narrow, weights)
    return weights, total, peak, new_top, _decay(scores, top - parts.finite(new_top))


@triton.jit
def forward(
    scores,
    q,
    k,
    v,
    results,
    partial,
    splits,
    together,
    sink,
    SINK: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    PACK: tl.constexpr,
    RETREAT: tl.constexpr,
    LAG: tl.constexpr,
    DIES: tl.constexpr,
):
    """A program takes BM rows, in which PACK heads that share K and V take turns.

    With `partial`, the keys are split between programs, which leave their sums there for `merge`. With RETREAT, a last
    block that would pass the sequence's end moves back to end with it. With LAG, a block's product with V is put off until
    it can run beside the next block's softmax.
    """
    program = across_dies(tl.program_id(0), tl.num_programs(0), DIES)
    blocks, packs = tl.cdiv(scores.queries * PACK, BM), scores.heads // PACK
    owner, block = parts.deal(program, blocks * splits, scores.batch * packs, together)
    split, m0 = block % splits, (blocks - 1 - block // splits) * BM
    sequence, first_head = parts.sequence_of(scores, owner // packs), owner % packs * PACK
    batch, packed = sequence.batch, m0 + tl.arange(0, BM)[:, None]
    row, head = packed // PACK, first_head if PACK == 1 else first_head + packed % PACK
    first_query, query_end = m0 // PACK, tl.cdiv(m0 + BM, PACK)

    low, high = parts.key_span(scores, sequence, first_query, query_end, BN)
    if partial is not None:
        chunk = tl.cdiv(tl.cdiv(high - low, BN), splits) * BN
        low += split * chunk
        high = tl.minimum(low + chunk, high)
    if PACK == 1:
        queries = parts.fetch(q, parts.place_of(q, batch), head, m0, sequence.queries, BM)
    else:
        queries = parts.read(q, parts.place_of(q, batch), head, row, row < sequence.queries)
    k_place, v_place = parts.sequence_place(k, batch), parts.sequence_place(v, batch)

    totals, top = parts.zeros(v, BM), tl.full((BM,), HIDDEN, tl.float32)
    total, peak = tl.zeros((BM,), tl.float32), tl.zeros((BM,), tl.float32)
    if SINK is not None:
        top = tl.where(row < sequence.queries, SINK(sink, batch, head, True, True), HIDDEN).reshape(BM)
        top = top if scores.factor is None else top * LOG2_E
        total = tl.where((split == 0) & (top != HIDDEN), 1.0, 0.0)
    if LAG:
        waiting, decay = tl.zeros((BM, BN), queries[0].dtype), tl.zeros((BM,), tl.float32)
    for n0 in range(low, high, BN):
        if scores.SHOWN is None or parts.is_shown(scores, sequence, first_head, m0, n0):
            start = tl.minimum(n0, sequence.keys - BN) if RETREAT else tl.multiple_of(n0, BN)
            product = parts.inner(queries, parts.fetch(k, k_place, first_head, start, sequence.keys, BN), scores.PRECISION)
            if LAG:
                before = tl.maximum(n0 - BN, low)
                before = tl.minimum(before, sequence.keys - BN) if RETREAT else before
                values = parts.fetch(v, v_place, first_head, before, sequence.keys, BN)
                totals = parts.add_weighted(parts.scaled(totals, decay[:, None]), tl.abs(waiting), values, scores.PRECISION)
            weights, added, highest, top, decay = _weigh(
                scores, sequence, product, top, head, row, first_query, query_end, start, n0, BN, RETREAT
            )
            total, peak = total * decay + added, tl.maximum(peak * decay, highest)
            if LAG:
                waiting = weights.to(waiting.dtype)
            else:
                values = parts.fetch(v, v_place, first_head, start, sequence.keys, BN)
                totals = parts.add_weighted(parts.scaled(totals, decay[:, None]), weights, values, scores.PRECISION)
    if LAG:
        last = tl.maximum(high - 1, 0) // BN * BN
        last = tl.minimum(last, sequence.keys - BN) if RETREAT else last
        values = parts.fetch(v, v_place, first_head, last, sequence.keys, BN)
        totals = parts.add_weighted(parts.scaled(totals, decay[:, None]), tl.abs(waiting), values, scores.PRECISION)

    if partial is None:
        _finish(scores, results, sequence, head, row, totals, top[:, None], total[:, None], peak[:, None])
    else:
        slot, ok = _slot(partial, scores, v, batch, head, row, splits, split), row < scores.queries
        tl.store(slot, top[:, None], ok)
        tl.store(slot + 1, total[:, None], ok)
        if results.amax_s is not None:
            tl.store(slot + 2, peak[:, None], ok)
        for part in tl.static_range(len(totals)):
            tl.store(slot + 4 + parts.depths(v, part), totals[part], ok)


@triton.jit
def _slot(partial, scores, v, batch, head, row, splits, split):
    """A split's maximum, sum and largest weight, an unused word, and its row of O."""
    index = ((batch * scores.heads + head).to(tl.int64) * scores.queries + row) * splits + split
    return partial + index * (4 + v.PARTS[-1][0] + v.PARTS[-1][1])


@triton.jit
def merge(scores, results, partial, splits, BS: tl.constexpr):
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
        if results.amax_s is not None:
            peak = tl.maximum(peak * decay, tl.max(tl.load(slot + 2, ok, 0.0) * weights, 0, keep_dims=True))
        joined = ()
        for part in tl.static_range(len(totals)):
            rows = tl.load(slot + 4 + parts.depths(results.o, part), ok, 0.0)
            joined += (totals[part] * decay + tl.sum(rows * weights, 0, keep_dims=True),)
        totals = joined
    _finish(scores, results, sequence, head, tl.full((1, 1), row, tl.int32), totals, top, total, peak)
