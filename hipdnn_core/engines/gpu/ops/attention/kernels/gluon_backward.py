"""Attention's gradients, warp-specialized: while one consumer is at its softmax, the other has the matrix units.

The two kernels divide the work as the portable ones in `backward` do, and share their arithmetic.
"""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from . import backward, pipeline, rows, scoring
from .pipeline import COALESCED, ROWS, block_start, mma_layout, per_column, per_row

_CONSUMERS = gl.constexpr(2)
_TILE = gl.constexpr(2 * ROWS)
_ONE_WARP = gl.constexpr(gl.BlockedLayout([1], [32], [1], [0]))


class Work(NamedTuple):
    """What every warp of a program is given. A consumer keeps its rows of two operands, and the others stream by."""

    q: Any
    k: Any
    v: Any
    do: Any
    q_ring: Any
    k_ring: Any
    v_ring: Any
    do_ring: Any
    tiles: Any
    in_flight: Any
    BN: Any
    RETREAT: Any


@gluon.jit
def _write(x, acc, batch, head, first, length, most):
    row = first + gl.arange(0, ROWS, per_row(COALESCED))[:, None]
    rows.write(x, pipeline.converted(acc, COALESCED), batch, head, row, length, most)


@gluon.jit
def _produce_for_dq(scores, work):
    number = 0
    for turn in range(pipeline.turns(work.tiles)):
        sequence, head, m0, low, high = pipeline.tile_of_queries(scores, turn, work.in_flight, _TILE, work.BN)
        pipeline.put_kept(work.q_ring, turn, work.q, sequence.batch, head, m0)
        pipeline.put_kept(work.do_ring, turn, work.do, sequence.batch, head, m0)
        k_base, v_base = rows.base_of(work.k, sequence.batch), rows.base_of(work.v, sequence.batch)
        for n0 in range(low, high, work.BN):
            pipeline.put(work.k_ring, number, work.k, k_base, head, block_start(work, n0, sequence.keys))
            pipeline.put(work.v_ring, number, work.v, v_base, head, block_start(work, n0, sequence.keys))
            number += 1


@gluon.jit
def _consume_for_dq(scores, chain, work, o, stats, wide_do, dq, OWN: gl.constexpr):
    BN: gl.constexpr = work.BN
    LAYOUT: gl.constexpr = mma_layout(BN)
    number = 0
    for turn in range(pipeline.turns(work.tiles)):
        sequence, head, m0, low, high = pipeline.tile_of_queries(scores, turn, work.in_flight, _TILE, BN)
        m0 += OWN * ROWS
        coalesced = m0 + gl.arange(0, ROWS, per_row(COALESCED))[:, None]
        lse, delta = backward.save_rows(scores, chain, sequence, o, wide_do, stats, head, coalesced)
        lse, delta = gl.convert_layout(lse, LAYOUT), gl.convert_layout(delta, LAYOUT)
        q = pipeline.take_kept(work.q_ring, turn, OWN, work.q, sequence.batch, head, m0, sequence.queries)
        do = pipeline.take_kept(work.do_ring, turn, OWN, work.do, sequence.batch, head, m0, sequence.queries)
        row = m0 + gl.arange(0, ROWS, per_row(LAYOUT))[:, None]
        acc = pipeline.zeros(dq)
        for n0 in range(low, high, BN):
            k = pipeline.take(work.k_ring, number)
            started_qk = pipeline.start_inner(q, k)
            started_dp = pipeline.start_inner(do, pipeline.take(work.v_ring, number))
            column = block_start(work, n0, sequence.keys) + gl.arange(0, BN, per_column(LAYOUT))[None, :]
            edge = scoring.is_edge(scores, sequence, m0, m0 + ROWS, n0, n0 + BN)
            qk = pipeline.awaited(started_qk, len(do))
            p = backward.probabilities(scores, sequence, qk, lse, edge, head, row, column, n0, work.RETREAT, False)
            ds = p * chain.DIFFERENCE(chain.difference, pipeline.awaited(started_dp, 0), delta)
            pipeline.release(work.v_ring, number)
            column_ok = (column >= n0) & (column < sequence.keys)
            ds = backward.qk_gradient(
                scores, chain, sequence, qk, ds, head, row, column, row < sequence.queries, column_ok
            )
            acc = pipeline.all_awaited(pipeline.start_weighted(acc, ds.to(k[0].dtype), k), 0)
            pipeline.release(work.k_ring, number)
            number += 1
        pipeline.release_kept(work.q_ring, turn, OWN, work.q)
        pipeline.release_kept(work.do_ring, turn, OWN, work.do)
        _write(dq, acc, sequence.batch, head, m0, sequence.queries, scores.queries)


@gluon.jit
def _specialize_dq(scores, chain, work, o, stats, wide_do, dq):
    gl.warp_specialize(
        [
            (_consume_for_dq, (scores, chain, work, o, stats, wide_do, dq, 0)),
            (_consume_for_dq, (scores, chain, work, o, stats, wide_do, dq, 1)),
            (_produce_for_dq, (scores, work)),
        ],
        [4, 1],
        [240, 24],
    )


@gluon.jit
def sdpa_bwd_dq_gluon(
    scores,
    chain,
    q,
    k,
    v,
    do,
    o,
    stats,
    wide_do,
    dq,
    tiles,
    in_flight,
    BN: gl.constexpr,
    STAGES: gl.constexpr,
    RETREAT: gl.constexpr,
):
    DTYPE: gl.constexpr = k.descriptors[0].dtype
    q_ring = pipeline.ring(q, DTYPE, ROWS, _CONSUMERS, 1)
    k_ring = pipeline.ring(k, DTYPE, BN, STAGES, _CONSUMERS)
    v_ring = pipeline.ring(v, DTYPE, BN, STAGES, _CONSUMERS)
    do_ring = pipeline.ring(do, DTYPE, ROWS, _CONSUMERS, 1)
    _specialize_dq(
        scores,
        chain,
        Work(q, k, v, do, q_ring, k_ring, v_ring, do_ring, tiles, in_flight, BN, RETREAT),
        o,
        stats,
        wide_do,
        dq,
    )


@gluon.jit
def _tile_of_keys(scores, work, turn):
    """Its sequence, first query head and first key, and its first block of queries and their count."""
    heads = scores.heads // work.k.GROUP
    blocks = gl.cdiv(scores.keys, _TILE)
    batch_head, block = scoring.schedule(pipeline.tile_of(turn), blocks, scores.batch * heads, work.in_flight)
    sequence = scoring.sequence_of(scores, batch_head // heads)
    low, high = scoring.query_span(scores, sequence, block * _TILE, (block + 1) * _TILE, work.BN)
    return sequence, batch_head % heads * work.k.GROUP, block * _TILE, low, gl.cdiv(high - low, work.BN)


@gluon.jit
def _block_of_queries(work, step, first_head, low, blocks):
    """From the last queries down, so that programs which start together read the same ones together."""
    return first_head + step % work.k.GROUP, low + (blocks - 1 - step // work.k.GROUP) * work.BN


@gluon.jit
def _produce_for_dk_dv(scores, chain, work, saved):
    number = 0
    for turn in range(pipeline.turns(work.tiles)):
        sequence, first_head, n0, low, blocks = _tile_of_keys(scores, work, turn)
        pipeline.put_kept(work.k_ring, turn, work.k, sequence.batch, first_head, n0)
        pipeline.put_kept(work.v_ring, turn, work.v, sequence.batch, first_head, n0)
        q_base, do_base = rows.base_of(work.q, sequence.batch), rows.base_of(work.do, sequence.batch)
        first_saved, _ = backward.saved_rows(scores, chain, sequence)
        for step in range(blocks * work.k.GROUP):
            head, m0 = _block_of_queries(work, step, first_head, low, blocks)
            start = block_start(work, m0, sequence.queries)
            row = start + gl.arange(0, work.BN, _ONE_WARP)
            at, ok = backward.saved_at(chain, first_saved, head, row), (row >= m0) & (row < sequence.queries)
            lse, delta = gl.load(at, ok, 0.0), gl.load(at + 1, ok, 0.0)
            # They come and go with the block of Q.
            slot = pipeline.free_slot(work.q_ring, number)
            saved[0].index(slot).store(lse)
            saved[1].index(slot).store(delta)
            gl.thread_barrier()
            pipeline.put(work.q_ring, number, work.q, q_base, head, start)
            pipeline.put(work.do_ring, number, work.do, do_base, head, start)
            number += 1


@gluon.jit
def _consume_for_dk_dv(scores, chain, work, saved, dk, dv, OWN: gl.constexpr):
    """Its blocks of scores have the keys down the rows."""
    BN: gl.constexpr = work.BN
    LAYOUT: gl.constexpr = mma_layout(BN)
    HAS_DK: gl.constexpr = dk.ACCESS is not None
    number = 0
    for turn in range(pipeline.turns(work.tiles)):
        sequence, first_head, n0, low, blocks = _tile_of_keys(scores, work, turn)
        n0 += OWN * ROWS
        k = pipeline.take_kept(work.k_ring, turn, OWN, work.k, sequence.batch, first_head, n0, sequence.keys)
        v = pipeline.take_kept(work.v_ring, turn, OWN, work.v, sequence.batch, first_head, n0, sequence.keys)
        column = n0 + gl.arange(0, ROWS, per_row(LAYOUT))[:, None]
        dk_acc, dv_acc = pipeline.zeros(work.k), pipeline.zeros(work.v)
        for step in range(blocks * work.k.GROUP):
            head, m0 = _block_of_queries(work, step, first_head, low, blocks)
            q, slot = pipeline.take(work.q_ring, number), pipeline.place(work.q_ring, number)[0]
            started_qk = pipeline.start_inner(k, q)
            do = pipeline.take(work.do_ring, number)
            if HAS_DK:
                started_dp = pipeline.start_inner(v, do)
            row = block_start(work, m0, sequence.queries) + gl.arange(0, BN, per_column(LAYOUT))[None, :]
            edge = scoring.is_edge(scores, sequence, m0, m0 + BN, n0, n0 + ROWS)
            lse = saved[0].index(slot).load(per_column(LAYOUT))[None, :]
            qk = pipeline.awaited(started_qk, len(v) if HAS_DK else 0)
            p = backward.probabilities(scores, sequence, qk, lse, edge, head, row, column, m0, work.RETREAT, True)
            if HAS_DK:
                delta = saved[1].index(slot).load(per_column(LAYOUT))[None, :]
                ds = p * chain.DIFFERENCE(chain.difference, pipeline.awaited(started_dp, 0), delta)
                row_ok, column_ok = (row >= m0) & (row < sequence.queries), column < sequence.keys
                ds = backward.qk_gradient(scores, chain, sequence, qk, ds, head, row, column, row_ok, column_ok, True)
                started_dk = pipeline.start_weighted(dk_acc, ds.to(q[0].dtype), q)
            if dv.ACCESS is not None:
                dv_acc = pipeline.all_awaited(pipeline.start_weighted(dv_acc, p.to(q[0].dtype), do), 0)
            if HAS_DK:
                dk_acc = pipeline.all_awaited(started_dk, 0)
            pipeline.release(work.q_ring, number)
            pipeline.release(work.do_ring, number)
            number += 1
        pipeline.release_kept(work.k_ring, turn, OWN, work.k)
        pipeline.release_kept(work.v_ring, turn, OWN, work.v)
        _write(dk, dk_acc, sequence.batch, first_head, n0, sequence.keys, scores.keys)
        _write(dv, dv_acc, sequence.batch, first_head, n0, sequence.keys, scores.keys)


@gluon.jit
def _specialize_dk_dv(scores, chain, work, saved, dk, dv):
    gl.warp_specialize(
        [
            (_consume_for_dk_dv, (scores, chain, work, saved, dk, dv, 0)),
            (_consume_for_dk_dv, (scores, chain, work, saved, dk, dv, 1)),
            (_produce_for_dk_dv, (scores, chain, work, saved)),
        ],
        [4, 1],
        [232, 40],
    )


@gluon.jit
def sdpa_bwd_dk_dv_gluon(
    scores, chain, q, k, v, do, dk, dv, tiles, in_flight, BN: gl.constexpr, STAGES: gl.constexpr, RETREAT: gl.constexpr
):
    """dK, dV or both. K and V have the same heads."""
    DTYPE: gl.constexpr = q.descriptors[0].dtype
    q_ring = pipeline.ring(q, DTYPE, BN, STAGES, _CONSUMERS)
    k_ring = pipeline.ring(k, DTYPE, ROWS, _CONSUMERS, 1)
    v_ring = pipeline.ring(v, DTYPE, ROWS, _CONSUMERS, 1)
    do_ring = pipeline.ring(do, DTYPE, BN, STAGES, _CONSUMERS)
    PLAIN: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [0])
    saved = (
        gl.allocate_shared_memory(gl.float32, [STAGES, BN], PLAIN),
        gl.allocate_shared_memory(gl.float32, [STAGES, BN], PLAIN),
    )
    _specialize_dk_dv(
        scores, chain, Work(q, k, v, do, q_ring, k_ring, v_ring, do_ring, tiles, in_flight, BN, RETREAT), saved, dk, dv
    )
