"""Attention's gradients. Each kernel recomputes the softmax and owns what it sums, so results repeat bit for bit.

`sdpa_bwd_dq` runs first and leaves two numbers for each row: the LSE in the units of the exponential, and delta,
the sum of O times dO. The softmax and the scores' gradient are rounded to the operands' type for their GEMMs.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from ...gemm.kernels.scheduling import grouped_tile, remap_xcd
from . import rows, scoring, softmax
from .scoring import HIDDEN, MASK_BITS


class Chain(NamedTuple):
    """From the softmax's gradient back to that of Q K^T."""

    saved: Any
    """Dims (heads, pitch, 2). Along the pitch, each sequence has a multiple of 16 rows."""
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
    mask: Any = None
    """Dropout's words as the bits of float16, with dims (batch, heads, words, queries up to a multiple of 16)."""


@triton.jit
def saved_rows(scores, chain, sequence):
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
    return chain.saved + 2 * start, count


@triton.jit
def saved_at(chain, first, head, row):
    """The LSE is here, and delta follows it."""
    return first + head.to(tl.int64) * 2 * chain.pitch + 2 * row


@triton.jit
def _load_saved(at, ok=None):
    """The LSE and delta, in one load."""
    pairs = tl.expand_dims(at, -1) + tl.arange(0, 2)
    return (tl.load(pairs) if ok is None else tl.load(pairs, tl.expand_dims(ok, -1), 0.0)).split()


@triton.jit
def _mask_at(scores, chain, batch, head, word, row):
    words = tl.cdiv(scores.keys, MASK_BITS)
    line = (batch * scores.heads + head).to(tl.int64) * words + tl.minimum(word, words - 1)
    return chain.mask + line * (tl.cdiv(scores.queries, 16) * 16) + row


@triton.jit
def _within(first, count, BM: tl.constexpr):
    """The rows from `first` on, of which each run of 16 that is past `count` repeats the last."""
    row = tl.arange(0, BM)[None, :]
    return tl.minimum(first + row // 16 * 16, count - 16) + row % 16


@triton.jit
def save_rows(scores, chain, sequence, o, wide_do, stats, head, row):
    """Computes these rows' LSE and delta, and leaves them for the later kernels too."""
    batch, row_ok = sequence.batch, row < sequence.queries
    o_tile = rows.read(o, rows.base_of(o, batch), head, row, row_ok)
    wide_do_tile = rows.read(wide_do, rows.base_of(wide_do, batch), head, row, row_ok)
    delta = tl.zeros(row.shape, tl.float32)
    for chunk in tl.static_range(len(o_tile)):
        delta += tl.sum(o_tile[chunk].to(tl.float32) * wide_do_tile[chunk].to(tl.float32), 1, keep_dims=True)
    lse = softmax.saved_lse(scores, rows.read(stats, rows.base_of(stats, batch), head, row, row_ok)[0])
    first_saved, saved_count = saved_rows(scores, chain, sequence)
    saved = saved_at(chain, first_saved, head, row)
    tl.store(saved, lse, row < saved_count)
    tl.store(saved + 1, delta, row < saved_count)
    return lse, delta


@triton.jit
def probabilities(
    scores, sequence, qk, lse, edge, head, row, column, first, RETREAT: tl.constexpr, TRANSPOSED: tl.constexpr
):
    s = scoring.score(scores, qk, sequence.batch, head, row, column, row < sequence.queries)
    exponent = softmax.log2_from_lse(scores, s, lse)
    if edge:
        seen = scoring.visible(scores, sequence, row, column, first, RETREAT, TRANSPOSED)
        exponent = tl.where(seen, exponent, HIDDEN)
    return tl.exp2(exponent)


@triton.jit
def qk_gradient(
    scores, chain, sequence, qk, ds, head, row, column, row_ok, column_ok, TRANSPOSED: tl.constexpr = False
):
    if chain.GRADIENT is not None:
        ds = chain.GRADIENT(chain.gradient, qk, ds, sequence.batch, head, row, column, True, True, row_ok, column_ok)
        seen = scoring.visible(scores, sequence, row, column, 0, False, TRANSPOSED)
        ds = tl.where(seen & row_ok & column_ok, ds, 0.0)
    return ds


@triton.jit
def sdpa_bwd_dq(
    scores,
    chain,
    q,
    k,
    v,
    do,
    o,
    stats,
    wide_do,
    k_t,
    dq,
    in_flight,
    BM: tl.constexpr,
    BN: tl.constexpr,
    RETREAT: tl.constexpr,
    RELOAD: tl.constexpr,
    BRANCHLESS: tl.constexpr,
    HALF_UP: tl.constexpr,
    XCDS: tl.constexpr,
):
    """MXFP8 has a `wide_do` for delta, and a `k_t` that is scaled along the keys."""
    program = remap_xcd(tl.program_id(0), tl.num_programs(0), XCDS)
    blocks = tl.cdiv(scores.queries, BM)
    batch_head, block = scoring.schedule(program, blocks, scores.batch * scores.heads, in_flight)
    batch = batch_head // scores.heads
    head = batch_head % scores.heads
    m0 = (blocks - 1 - block) * BM
    sequence = scoring.sequence_of(scores, batch)
    row = m0 + tl.arange(0, BM)[:, None]
    row_ok = row < sequence.queries

    q_base = rows.base_of(q, batch)
    do_base = rows.base_of(do, batch)
    q_tile = rows.fetch(q, q_base, head, m0, sequence.queries, BM)
    do_tile = rows.fetch(do, do_base, head, m0, sequence.queries, BM)
    lse, delta = save_rows(scores, chain, sequence, o, wide_do, stats, head, row)

    k_base = rows.base_of(k, batch)
    v_base = rows.base_of(v, batch)
    acc, ds_max = rows.zeros(dq, BM), tl.zeros((BM,), tl.int32)
    low, high = scoring.key_span(scores, sequence, m0, m0 + BM, BN)
    if low < high:  # if the loop might not run, an assembler can make each matrix instruction wait for the last
        for n0 in range(low, high, BN):
            start = tl.minimum(n0, sequence.keys - BN) if RETREAT else tl.multiple_of(n0, BN)
            column = start + tl.arange(0, BN)[None, :]
            column_ok = (column >= n0) & (column < sequence.keys)
            k_tile = rows.fetch(k, k_base, head, start, sequence.keys, BN)
            v_tile = rows.fetch(v, v_base, head, start, sequence.keys, BN)
            if RELOAD:
                key, key_ok = column.T, column_ok.T
                qk = rows.inner_in_steps(q, q_base, row, row_ok, k, k_base, key, key_ok, head, scores.PRECISION)
                dp = rows.inner_in_steps(do, do_base, row, row_ok, v, v_base, key, key_ok, head, scores.PRECISION)
            else:
                qk = rows.inner(q_tile, k_tile, scores.PRECISION)
            edge = scoring.is_edge(scores, sequence, m0, m0 + BM, n0, n0 + BN)
            p = probabilities(
                scores, sequence, qk, lse, True if BRANCHLESS else edge, head, row, column, n0, RETREAT, False
            )
            if not RELOAD:
                dp = rows.inner(do_tile, v_tile, scores.PRECISION)
            words = scoring.draw_mask(scores, batch, head, row, n0, BN)
            if chain.mask is not None:
                word = n0 // MASK_BITS + tl.arange(0, BN // MASK_BITS)[None, :]
                is_inside = row_ok & (word * MASK_BITS < sequence.keys)
                halves = words.to(tl.int16).to(tl.float16, bitcast=True)
                tl.store(_mask_at(scores, chain, batch, head, word, row), halves, is_inside)
            dp = scoring.drop(scores, dp, words, batch, head, row, column, row_ok, column_ok)
            ds = p * chain.DIFFERENCE(chain.difference, dp, delta)
            ds = qk_gradient(scores, chain, sequence, qk, ds, head, row, column, row_ok, column_ok)
            if chain.amax is not None:
                ds_max = tl.maximum(ds_max, tl.max(rows.magnitude(ds), 1))
            if k_t.ACCESS is not None:
                k_tile = rows.fetch(k_t, batch, head, start, sequence.keys, BN)
            acc = rows.add_weighted(acc, scoring.narrowed(chain, ds), k_tile, scores.PRECISION, HALF_UP)
    rows.write(dq, acc, batch, head, row, sequence.queries, scores.queries)
    if chain.amax is not None:
        rows.raise_amax(chain.amax, ds_max)


@triton.jit
def sdpa_bwd_dk_dv(
    scores,
    chain,
    q,
    k,
    v,
    do,
    q_t,
    do_t,
    dk,
    dv,
    partial,
    splits,
    in_flight,
    heads,
    GROUP: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    RETREAT: tl.constexpr,
    EARLY_DP: tl.constexpr,
    RELOAD: tl.constexpr,
    BRANCHLESS: tl.constexpr,
    HALF_UP: tl.constexpr,
    XCDS: tl.constexpr,
):
    """dK, dV or both, for BN keys of one of their `heads`, summed over GROUP heads of Q.

    Its blocks of scores have the keys down the rows. K and V may differ in their heads; then only one gradient is asked
    for, and the other operand changes in the loop. With `partial`, the sum is split, and `sdpa_bwd_merge` finishes it.
    """
    program = remap_xcd(tl.program_id(0), tl.num_programs(0), XCDS)
    batch_head, turn = scoring.schedule(program, tl.cdiv(scores.keys, BN) * splits, scores.batch * heads, in_flight)
    sequence = scoring.sequence_of(scores, batch_head // heads)
    first_head = batch_head % heads * GROUP
    n0 = turn // splits * BN
    batch = sequence.batch
    column = n0 + tl.arange(0, BN)[:, None]
    column_ok = column < sequence.keys

    q_base = rows.base_of(q, batch)
    do_base = rows.base_of(do, batch)
    k_base = rows.base_of(k, batch)
    v_base = rows.base_of(v, batch)
    k_tile = rows.fetch(k, k_base, first_head, n0, sequence.keys, BN)
    v_tile = rows.fetch(v, v_base, first_head, n0, sequence.keys, BN)
    first_saved, saved_count = saved_rows(scores, chain, sequence)
    dk_acc, dv_acc = rows.zeros(k, BN), rows.zeros(v, BN)
    low, high = scoring.query_span(scores, sequence, n0, n0 + BN, BM)
    # From the last queries down, so that programs which start together read the same ones together.
    blocks = tl.cdiv(high - low, BM)
    steps = blocks * tl.minimum(GROUP, scores.heads)
    if turn % splits < steps:  # as in dQ's kernel
        for step in range(turn % splits, steps, splits):
            head = first_head + step % GROUP
            m0 = tl.multiple_of(low + (blocks - 1 - step // GROUP) * BM, BM)
            start = tl.minimum(m0, sequence.queries - BM) if RETREAT else m0
            row = start + tl.arange(0, BM)[None, :]
            row_ok = (row >= m0) & (row < sequence.queries)
            # Hidden rows take the numbers of others, since some GPUs need a branch for each masked load.
            saved_row = tl.maximum(row, 0) if RETREAT else _within(m0, saved_count, BM)
            saved = saved_at(chain, first_saved, head, saved_row)
            head_k = k_tile if k.GROUP % GROUP == 0 else rows.fetch(k, k_base, head, n0, sequence.keys, BN)
            head_v = v_tile if v.GROUP % GROUP == 0 else rows.fetch(v, v_base, head, n0, sequence.keys, BN)
            q_tile = rows.fetch(q, q_base, head, start, sequence.queries, BM)
            do_tile = rows.fetch(do, do_base, head, start, sequence.queries, BM)
            if RELOAD:
                query, query_ok = row.T, row_ok.T
                qk = rows.inner_in_steps(
                    k, k_base, column, column_ok, q, q_base, query, query_ok, head, scores.PRECISION
                )
                dp = rows.inner_in_steps(
                    v, v_base, column, column_ok, do, do_base, query, query_ok, head, scores.PRECISION
                )
            else:
                qk = rows.inner(head_k, q_tile, scores.PRECISION)
                if EARLY_DP:
                    dp = rows.inner(head_v, do_tile, scores.PRECISION)
            edge = scoring.is_edge(scores, sequence, m0, m0 + BM, n0, n0 + BN)
            lse, delta = _load_saved(saved)
            p = probabilities(
                scores, sequence, qk, lse, True if BRANCHLESS else edge, head, row, column, m0, RETREAT, True
            )
            if chain.mask is None:
                words = scoring.draw_mask(scores, batch, head, row, n0, BN, True)
            else:
                word = n0 // MASK_BITS + tl.arange(0, BN // MASK_BITS)[:, None]
                words = tl.load(_mask_at(scores, chain, batch, head, word, saved_row)).to(tl.int16, bitcast=True)
            if dv.ACCESS is not None:
                weights = scoring.drop(scores, p, words, batch, head, row, column, row_ok, column_ok, True)
                operand = do_tile
                if do_t.ACCESS is not None:
                    operand = rows.fetch(do_t, batch, head, start, sequence.queries, BM)
                dv_acc = rows.add_weighted(
                    dv_acc, scoring.narrowed(scores, weights), operand, scores.PRECISION, HALF_UP
                )
            if dk.ACCESS is not None:
                if not EARLY_DP and not RELOAD:
                    dp = rows.inner(head_v, do_tile, scores.PRECISION)
                dp = scoring.drop(scores, dp, words, batch, head, row, column, row_ok, column_ok, True)
                ds = p * chain.DIFFERENCE(chain.difference, dp, delta)
                ds = qk_gradient(scores, chain, sequence, qk, ds, head, row, column, row_ok, column_ok, True)
                operand = q_tile if q_t.ACCESS is None else rows.fetch(q_t, batch, head, start, sequence.queries, BM)
                dk_acc = rows.add_weighted(dk_acc, scoring.narrowed(chain, ds), operand, scores.PRECISION, HALF_UP)
    if partial is None:
        rows.write(dk, dk_acc, batch, first_head, column, sequence.keys, scores.keys)
        rows.write(dv, dv_acc, batch, first_head, column, sequence.keys, scores.keys)
    else:
        slot = (batch_head.to(tl.int64) * scores.keys + column) * splits + turn % splits
        _store_partial(dk, partial[0], slot, dk_acc, column < scores.keys)
        _store_partial(dv, partial[1], slot, dv_acc, column < scores.keys)


@triton.jit
def _store_partial(x, partial, slot, acc, ok):
    if x.ACCESS is not None:
        for chunk in tl.static_range(len(acc)):
            tl.store(
                partial + slot * x.HEAD_DIM + rows.columns(x, chunk),
                acc[chunk],
                ok & (rows.columns(x, chunk) < x.HEAD_DIM),
            )


@triton.jit
def sdpa_bwd_merge(scores, x, partial, splits, heads, BN: tl.constexpr):
    """Adds up the splits of dK or dV."""
    batch_head, block = scoring.schedule(tl.program_id(0), tl.cdiv(scores.keys, BN), scores.batch * heads, 1)
    sequence = scoring.sequence_of(scores, batch_head // heads)
    column = block * BN + tl.arange(0, BN)[:, None]
    first = partial + (batch_head.to(tl.int64) * scores.keys + column) * splits * x.HEAD_DIM
    acc = ()
    for chunk in tl.static_range(len(x.CHUNKS)):
        depth = rows.columns(x, chunk)
        total = tl.zeros((BN, x.CHUNKS[chunk][1]), tl.float32)
        for split in range(splits):
            total += tl.load(first + split * x.HEAD_DIM + depth, (column < scores.keys) & (depth < x.HEAD_DIM), 0.0)
        acc += (total,)
    rows.write(x, acc, sequence.batch, batch_head % heads * x.GROUP, column, sequence.keys, scores.keys)


@triton.jit
def _sharer(scores, matrix, sharer, SUMMED: tl.constexpr):
    """The batch and the head of one of the score matrices that a broadcast matrix stands for."""
    own_heads, shared_heads = (1, scores.heads) if SUMMED[1] else (scores.heads, 1)
    return matrix // own_heads + sharer // shared_heads, matrix % own_heads + sharer % shared_heads


@triton.jit
def sdpa_bwd_dbias(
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
    share,
    SUMMED: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
):
    """A program has one tile of dBias, and takes a `share` of the `steps` blocks of scores that add to it.

    SUMMED says along which of the four axes the bias is broadcast. Split s of matrix b is the result s * matrices + b.
    """
    tiles_m = tl.cdiv(scores.queries, BM)
    tiles_n = tl.cdiv(scores.keys, BN)
    result, m_block, n_block = grouped_tile(
        tl.program_id(0), 1 if SUMMED[2] else tiles_m, 1 if SUMMED[3] else tiles_n, 8
    )
    summed_m = tiles_m if SUMMED[2] else 1
    summed_n = tiles_n if SUMMED[3] else 1
    total = tl.zeros((BM, BN), tl.float32)
    first = result // matrices * share
    for step in range(first, tl.minimum(first + share, steps)):
        batch, head = _sharer(scores, result % matrices, step // (summed_m * summed_n), SUMMED)
        m0 = (m_block + step // summed_n % summed_m) * BM
        n0 = (n_block + step % summed_n) * BN
        sequence = scoring.sequence_of(scores, batch)
        low, high = scoring.key_span(scores, sequence, m0, m0 + BM, BN)
        if (low <= n0) & (n0 < high):
            row = m0 + tl.arange(0, BM)[:, None]
            column = n0 + tl.arange(0, BN)[None, :]
            row_ok = row < sequence.queries
            column_ok = column < sequence.keys
            saved = saved_at(chain, saved_rows(scores, chain, sequence)[0], head, row)
            q_tile = rows.fetch(q, rows.base_of(q, batch), head, m0, sequence.queries, BM)
            k_tile = rows.fetch(k, rows.base_of(k, batch), head, n0, sequence.keys, BN)
            qk = rows.inner(q_tile, k_tile, scores.PRECISION)
            lse, delta = _load_saved(saved, row_ok)
            p = probabilities(scores, sequence, qk, lse, True, head, row, column, 0, False, False)
            do_tile = rows.fetch(do, rows.base_of(do, batch), head, m0, sequence.queries, BM)
            v_tile = rows.fetch(v, rows.base_of(v, batch), head, n0, sequence.keys, BN)
            dp = rows.inner(do_tile, v_tile, scores.PRECISION)
            words = scoring.draw_mask(scores, batch, head, row, n0, BN)
            dp = scoring.drop(scores, dp, words, batch, head, row, column, row_ok, column_ok)
            total += p * chain.DIFFERENCE(chain.difference, dp, delta)
    if SUMMED[2]:
        total = tl.sum(total, 0, keep_dims=True)
    if SUMMED[3]:
        total = tl.sum(total, 1, keep_dims=True)
    m = m_block * BM + tl.arange(0, total.shape[0])[:, None]
    n = n_block * BN + tl.arange(0, total.shape[1])[None, :]
    C(c, total, result, m, n, True, m < (1 if SUMMED[2] else scores.queries), n < (1 if SUMMED[3] else scores.keys))


@triton.jit
def sdpa_bwd_dsink(
    scores, chain, sink, SINK: tl.constexpr, c, C: tl.constexpr, sharers, SUMMED: tl.constexpr, BM: tl.constexpr
):
    """A program has one sink, which `sharers` matrices of scores have in common."""
    total = tl.zeros((BM,), tl.float32)
    for sharer in range(sharers):
        batch, head = _sharer(scores, tl.program_id(0), sharer, SUMMED)
        sequence = scoring.sequence_of(scores, batch)
        score = SINK(sink, batch, head, True, True)
        first_saved, _ = saved_rows(scores, chain, sequence)
        for m0 in range(0, sequence.queries, BM):
            row = m0 + tl.arange(0, BM)
            saved = saved_at(chain, first_saved, head, row)
            ok = row < sequence.queries
            lse, delta = _load_saved(saved, ok)
            weight = tl.exp2(softmax.log2_from_lse(scores, score / scores.scale, lse))
            total -= tl.where(ok, weight * delta, 0.0)
    C(c, tl.sum(total), tl.program_id(0), True)
