"""Attention's gradients. Each kernel recomputes the softmax and owns what it sums, so results repeat bit for bit.

`queries_gradient` runs first and leaves two numbers for each row: the stats in the units of the exponential, and delta,
the sum of O times dO. The softmax and the scores' gradient are rounded to the operands' type for their products.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from ...gemm.kernels.common import across_dies, tile_at
from . import common as parts
from .common import HIDDEN, LOG2_E


class Chain(NamedTuple):
    """From the softmax's gradient back to the product's."""

    saved: Any
    """Dims (heads, 2, pitch). Along the last, each sequence has a multiple of 16 rows."""
    pitch: Any
    PACKED: Any
    """Whether a sequence has room for only its own length."""
    difference: Any
    DIFFERENCE: Any
    """dP less delta, each with its scales."""
    gradient: Any = None
    GRADIENT: Any = None
    """`score_mod_bprop`, and the scale where it must come before rounding."""
    narrow: Any = None
    NARROW: Any = None
    amax: Any = None


@triton.jit
def _saved_rows(scores, chain, sequence):
    """Where a sequence's rows are saved, and how many."""
    count = tl.cdiv(sequence.queries, 16) * 16
    if chain.PACKED:
        runs = tl.zeros((256,), tl.int64)
        for first in range(0, sequence.batch, 256):
            earlier = first + tl.arange(0, 256)
            lengths = scores.COUNT_QUERIES(scores.count_queries, tl.minimum(earlier, sequence.batch), True)
            runs += tl.where(earlier < sequence.batch, tl.cdiv(lengths, 16), 0)
        # Lengths that add up to more than the caller declared must still stay inside the workspace.
        start = tl.minimum(tl.sum(runs) * 16, chain.pitch - count)
    else:
        start = sequence.batch.to(tl.int64) * tl.cdiv(scores.queries, 16) * 16
    return chain.saved + start, count


@triton.jit
def _saved_at(chain, rows, head, row):
    """The stats are here, and delta is a pitch further on."""
    return rows + head.to(tl.int64) * 2 * chain.pitch + row


@triton.jit
def _softmax(
    scores, sequence, product, stats, edge, head, row, column, first, RETREAT: tl.constexpr, FLIPPED: tl.constexpr
):
    if scores.factor is None:
        score = parts.score(scores, product, sequence.batch, head, row, column, row < sequence.queries)
        exponent = (score - stats) * LOG2_E
    else:
        exponent = product * scores.factor - stats
    if edge:
        exponent = tl.where(parts.visible(scores, sequence, row, column, first, RETREAT, FLIPPED), exponent, HIDDEN)
    return tl.exp2(exponent)


@triton.jit
def _product_gradient(
    scores, chain, sequence, product, ds, head, row, column, row_ok, column_ok, FLIPPED: tl.constexpr = False
):
    if chain.GRADIENT is not None:
        ds = chain.GRADIENT(
            chain.gradient, product, ds, sequence.batch, head, row, column, True, True, row_ok, column_ok
        )
        ds = tl.where(parts.visible(scores, sequence, row, column, 0, False, FLIPPED) & row_ok & column_ok, ds, 0.0)
    return ds


@triton.jit
def queries_gradient(
    scores,
    chain,
    q,
    k,
    v,
    do,
    o,
    stats,
    wide_do,
    other_k,
    dq,
    together,
    BM: tl.constexpr,
    BN: tl.constexpr,
    RETREAT: tl.constexpr,
    DIES: tl.constexpr,
):
    """MXFP8 has a `wide_do` for delta, and an `other_k` that is scaled along the keys."""
    program, blocks = across_dies(tl.program_id(0), tl.num_programs(0), DIES), tl.cdiv(scores.queries, BM)
    owner, block = parts.deal(program, blocks, scores.batch * scores.heads, together)
    batch, head, m0 = owner // scores.heads, owner % scores.heads, (blocks - 1 - block) * BM
    sequence, row = parts.sequence_of(scores, batch), m0 + tl.arange(0, BM)[:, None]
    row_ok = row < sequence.queries

    queries = parts.fetch(q, parts.place_of(q, batch), head, m0, sequence.queries, BM)
    incoming = parts.fetch(do, parts.place_of(do, batch), head, m0, sequence.queries, BM)
    outputs = parts.read(o, parts.place_of(o, batch), head, row, row_ok)
    exact = parts.read(wide_do, parts.place_of(wide_do, batch), head, row, row_ok)
    delta = tl.zeros((BM, 1), tl.float32)
    for part in tl.static_range(len(outputs)):
        delta += tl.sum(outputs[part].to(tl.float32) * exact[part].to(tl.float32), 1, keep_dims=True)
    logarithm = parts.finite(parts.read(stats, parts.place_of(stats, batch), head, row, row_ok)[0])
    logarithm = logarithm if scores.factor is None else logarithm * LOG2_E
    saved_rows, saved_count = _saved_rows(scores, chain, sequence)
    saved = _saved_at(chain, saved_rows, head, row)
    tl.store(saved, logarithm, row < saved_count)
    tl.store(saved + chain.pitch, delta, row < saved_count)

    k_place, v_place = parts.place_of(k, batch), parts.place_of(v, batch)
    totals, peak = parts.zeros(dq, BM), tl.zeros((BM,), tl.int32)
    low, high = parts.key_span(scores, sequence, m0, m0 + BM, BN)
    for n0 in range(low, high, BN):
        start = tl.minimum(n0, sequence.keys - BN) if RETREAT else tl.multiple_of(n0, BN)
        column = start + tl.arange(0, BN)[None, :]
        column_ok = (column >= n0) & (column < sequence.keys)
        keys = parts.fetch(k, k_place, head, start, sequence.keys, BN)
        values = parts.fetch(v, v_place, head, start, sequence.keys, BN)
        product = parts.inner(queries, keys, scores.PRECISION)
        edge = parts.is_edge(scores, sequence, m0, m0 + BM, n0, n0 + BN)
        p = _softmax(scores, sequence, product, logarithm, edge, head, row, column, n0, RETREAT, False)
        dp = parts.inner(incoming, values, scores.PRECISION)
        dp = parts.drop(scores, dp, batch, head, row, column, n0, row_ok, column_ok)
        ds = p * chain.DIFFERENCE(chain.difference, dp, delta)
        ds = _product_gradient(scores, chain, sequence, product, ds, head, row, column, row_ok, column_ok)
        if chain.amax is not None:
            peak = tl.maximum(peak, tl.max(parts.magnitude(ds), 1))
        if other_k.ACCESS is not None:
            keys = parts.fetch(other_k, batch, head, start, sequence.keys, BN)
        totals = parts.add_weighted(totals, parts.narrowed(chain, ds), keys, scores.PRECISION)
    parts.write(dq, totals, batch, head, row, sequence.queries, scores.queries)
    if chain.amax is not None:
        parts.raise_amax(chain.amax, peak)


@triton.jit
def keys_gradient(
    scores,
    chain,
    q,
    k,
    v,
    do,
    other_q,
    other_do,
    dk,
    dv,
    partial,
    splits,
    together,
    heads,
    GROUP: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    RETREAT: tl.constexpr,
    EARLY: tl.constexpr,
    DIES: tl.constexpr,
):
    """dK, dV or both, for BN keys of one of their `heads`, summed over GROUP heads of Q.

    Its blocks of scores have the keys down the rows. K and V may differ in their heads; then only one gradient is asked
    for, and the other operand changes in the loop. With `partial`, the sum is split, and `merge_keys` finishes it.
    """
    program = across_dies(tl.program_id(0), tl.num_programs(0), DIES)
    owner, turn = parts.deal(program, tl.cdiv(scores.keys, BN) * splits, scores.batch * heads, together)
    sequence, first_head, n0 = parts.sequence_of(scores, owner // heads), owner % heads * GROUP, turn // splits * BN
    batch, column = sequence.batch, n0 + tl.arange(0, BN)[:, None]
    column_ok = column < sequence.keys

    q_place, do_place = parts.place_of(q, batch), parts.place_of(do, batch)
    k_place, v_place = parts.place_of(k, batch), parts.place_of(v, batch)
    keys = parts.fetch(k, k_place, first_head, n0, sequence.keys, BN)
    values = parts.fetch(v, v_place, first_head, n0, sequence.keys, BN)
    saved_rows, saved_count = _saved_rows(scores, chain, sequence)
    k_totals, v_totals = parts.zeros(k, BN), parts.zeros(v, BN)
    low, high = parts.query_span(scores, sequence, n0, n0 + BN, BM)
    # From the last queries down, so that programs which start together read the same ones together.
    blocks = tl.cdiv(high - low, BM)
    for step in range(turn % splits, blocks * tl.minimum(GROUP, scores.heads), splits):
        head, m0 = first_head + step % GROUP, tl.multiple_of(low + (blocks - 1 - step // GROUP) * BM, BM)
        start = tl.minimum(m0, sequence.queries - BM) if RETREAT else m0
        row = start + tl.arange(0, BM)[None, :]
        row_ok = (row >= m0) & (row < sequence.queries)
        saved = _saved_at(chain, saved_rows, head, row)
        is_saved = row_ok if RETREAT else row < saved_count
        these_keys = keys if k.GROUP % GROUP == 0 else parts.fetch(k, k_place, head, n0, sequence.keys, BN)
        these_values = values if v.GROUP % GROUP == 0 else parts.fetch(v, v_place, head, n0, sequence.keys, BN)
        queries = parts.fetch(q, q_place, head, start, sequence.queries, BM)
        incoming = parts.fetch(do, do_place, head, start, sequence.queries, BM)
        product = parts.inner(these_keys, queries, scores.PRECISION)
        if EARLY:
            dp = parts.inner(these_values, incoming, scores.PRECISION)
        edge = parts.is_edge(scores, sequence, m0, m0 + BM, n0, n0 + BN)
        stats = tl.load(saved, is_saved, 0.0)
        p = _softmax(scores, sequence, product, stats, edge, head, row, column, m0, RETREAT, True)
        if dv.ACCESS is not None:
            weights, rows = parts.drop(scores, p, batch, head, row, column, n0, row_ok, column_ok, True), incoming
            if other_do.ACCESS is not None:
                rows = parts.fetch(other_do, batch, head, start, sequence.queries, BM)
            v_totals = parts.add_weighted(v_totals, parts.narrowed(scores, weights), rows, scores.PRECISION)
        if dk.ACCESS is not None:
            if not EARLY:
                dp = parts.inner(these_values, incoming, scores.PRECISION)
            dp = parts.drop(scores, dp, batch, head, row, column, n0, row_ok, column_ok, True)
            ds = p * chain.DIFFERENCE(chain.difference, dp, tl.load(saved + chain.pitch, is_saved, 0.0))
            ds = _product_gradient(scores, chain, sequence, product, ds, head, row, column, row_ok, column_ok, True)
            rows = queries if other_q.ACCESS is None else parts.fetch(other_q, batch, head, start, sequence.queries, BM)
            k_totals = parts.add_weighted(k_totals, parts.narrowed(chain, ds), rows, scores.PRECISION)
    if partial is None:
        parts.write(dk, k_totals, batch, first_head, column, sequence.keys, scores.keys)
        parts.write(dv, v_totals, batch, first_head, column, sequence.keys, scores.keys)
    else:
        slot = (owner.to(tl.int64) * scores.keys + column) * splits + turn % splits
        _leave(dk, partial[0], slot, k_totals, column < scores.keys)
        _leave(dv, partial[1], slot, v_totals, column < scores.keys)


@triton.jit
def _leave(x, partial, slot, totals, ok):
    if x.ACCESS is not None:
        for part in tl.static_range(len(totals)):
            tl.store(
                partial + slot * x.DEPTH + parts.depths(x, part), totals[part], ok & (parts.depths(x, part) < x.DEPTH)
            )


@triton.jit
def merge_keys(scores, x, partial, splits, heads, BN: tl.constexpr):
    """Adds up the splits of dK or dV."""
    owner, block = parts.deal(tl.program_id(0), tl.cdiv(scores.keys, BN), scores.batch * heads, 1)
    sequence, column = parts.sequence_of(scores, owner // heads), block * BN + tl.arange(0, BN)[:, None]
    first, totals = partial + (owner.to(tl.int64) * scores.keys + column) * splits * x.DEPTH, ()
    for part in tl.static_range(len(x.PARTS)):
        depth, total = parts.depths(x, part), tl.zeros((BN, x.PARTS[part][1]), tl.float32)
        for split in range(splits):
            total += tl.load(first + split * x.DEPTH + depth, (column < scores.keys) & (depth < x.DEPTH), 0.0)
        totals += (total,)
    parts.write(x, totals, sequence.batch, owner % heads * x.GROUP, column, sequence.keys, scores.keys)


@triton.jit
def _sharer(scores, matrix, sharer, SUMMED: tl.constexpr):
    """The batch and the head of one of the score matrices that a broadcast matrix stands for."""
    own_heads, shared_heads = (1, scores.heads) if SUMMED[1] else (scores.heads, 1)
    return matrix // own_heads + sharer // shared_heads, matrix % own_heads + sharer % shared_heads


@triton.jit
def bias_gradient(
    scores,
    chain,
    q,
    k,
    v,
    do,
    c,
    C: tl.constexpr,
    matrices,
    steps,
    chunk,
    SUMMED: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
):
    """A program has one tile of dBias, and takes a `chunk` of the `steps` blocks of scores that add to it.

    SUMMED says along which of the four axes the bias is broadcast. Split s of matrix b is the result s * matrices + b.
    """
    down, across = tl.cdiv(scores.queries, BM), tl.cdiv(scores.keys, BN)
    result, m_block, n_block = tile_at(tl.program_id(0), 1 if SUMMED[2] else down, 1 if SUMMED[3] else across, 8)
    summed_down, summed_across = down if SUMMED[2] else 1, across if SUMMED[3] else 1
    total, first = tl.zeros((BM, BN), tl.float32), result // matrices * chunk
    for step in range(first, tl.minimum(first + chunk, steps)):
        batch, head = _sharer(scores, result % matrices, step // (summed_down * summed_across), SUMMED)
        m0, n0 = (m_block + step // summed_across % summed_down) * BM, (n_block + step % summed_across) * BN
        sequence = parts.sequence_of(scores, batch)
        low, high = parts.key_span(scores, sequence, m0, m0 + BM, BN)
        if (low <= n0) & (n0 < high):
            row, column = m0 + tl.arange(0, BM)[:, None], n0 + tl.arange(0, BN)[None, :]
            row_ok, column_ok = row < sequence.queries, column < sequence.keys
            saved = _saved_at(chain, _saved_rows(scores, chain, sequence)[0], head, row)
            queries = parts.fetch(q, parts.place_of(q, batch), head, m0, sequence.queries, BM)
            keys = parts.fetch(k, parts.place_of(k, batch), head, n0, sequence.keys, BN)
            product = parts.inner(queries, keys, scores.PRECISION)
            stats = tl.load(saved, row_ok, 0.0)
            p = _softmax(scores, sequence, product, stats, True, head, row, column, 0, False, False)
            incoming = parts.fetch(do, parts.place_of(do, batch), head, m0, sequence.queries, BM)
            values = parts.fetch(v, parts.place_of(v, batch), head, n0, sequence.keys, BN)
            dp = parts.inner(incoming, values, scores.PRECISION)
            dp = parts.drop(scores, dp, batch, head, row, column, n0, row_ok, column_ok)
            total += p * chain.DIFFERENCE(chain.difference, dp, tl.load(saved + chain.pitch, row_ok, 0.0))
    if SUMMED[2]:
        total = tl.sum(total, 0, keep_dims=True)
    if SUMMED[3]:
        total = tl.sum(total, 1, keep_dims=True)
    m, n = m_block * BM + tl.arange(0, total.shape[0])[:, None], n_block * BN + tl.arange(0, total.shape[1])[None, :]
    C(c, total, result, m, n, True, m < (1 if SUMMED[2] else scores.queries), n < (1 if SUMMED[3] else scores.keys))


@triton.jit
def sink_gradient(
    scores, chain, sink, SINK: tl.constexpr, c, C: tl.constexpr, sharers, SUMMED: tl.constexpr, BM: tl.constexpr
):
    """A program has one sink, which `sharers` matrices of scores have in common."""
    total = tl.zeros((BM,), tl.float32)
    for sharer in range(sharers):
        batch, head = _sharer(scores, tl.program_id(0), sharer, SUMMED)
        sequence, score = parts.sequence_of(scores, batch), SINK(sink, batch, head, True, True)
        saved_rows, _ = _saved_rows(scores, chain, sequence)
        for m0 in range(0, sequence.queries, BM):
            row = m0 + tl.arange(0, BM)
            saved, ok = _saved_at(chain, saved_rows, head, row), row < sequence.queries
            stats = tl.load(saved, ok, 0.0)
            weight = tl.exp2((score - stats) * LOG2_E if scores.factor is None else score * LOG2_E - stats)
            total -= tl.where(ok, weight * tl.load(saved + chain.pitch, ok, 0.0), 0.0)
    C(c, tl.sum(total), tl.program_id(0), True)
