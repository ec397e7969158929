"""Attention's forward pass, warp-specialized as in FlashAttention-3.

A consumer starts the next block's Q K^T and the last block's P V together, and its softmax runs beside the other
consumers' GEMMs. ptxas moves the wait for P V above the softmax; holding it back gained nothing.
Masks, scores, the softmax and the stores are those of the portable kernel in `forward`.
"""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from . import forward, pipeline, rows, scoring, softmax
from .pipeline import COALESCED, ROWS, block_start, mma_layout, per_column, per_row
from .scoring import HIDDEN
from .softmax import LOWEST


class Work(NamedTuple):
    """What every warp of a program is given."""

    q: Any
    k: Any
    v: Any
    q_ring: Any
    k_ring: Any
    v_ring: Any
    tiles: Any
    in_flight: Any
    sink: Any
    SINK: Any
    BM: Any
    BN: Any
    RETREAT: Any


@gluon.jit
def _produce(scores, work):
    BN: gl.constexpr = work.BN
    number = 0
    for turn in range(pipeline.turns(work.tiles)):
        sequence, head, m0, low, high = pipeline.tile_of_queries(scores, turn, work.in_flight, work.BM, BN)
        k_base, v_base = rows.base_of(work.k, sequence.batch), rows.base_of(work.v, sequence.batch)
        # K runs a block ahead of V, as the consumers do.
        if low < high:
            pipeline.put(work.k_ring, number, work.k, k_base, head, block_start(work, low, sequence.keys))
        pipeline.put_kept(work.q_ring, turn, work.q, sequence.batch, head, m0)
        for n0 in range(low, high, BN):
            if n0 + BN < high:
                pipeline.put(work.k_ring, number + 1, work.k, k_base, head, block_start(work, n0 + BN, sequence.keys))
            pipeline.put(work.v_ring, number, work.v, v_base, head, block_start(work, n0, sequence.keys))
            number += 1


@gluon.jit
def _weights(scores, work, sequence, head, m0, n0, is_edge, qk, row_max, row_sum):
    row = m0 + gl.arange(0, ROWS, per_row(qk.type.layout))[:, None]
    column = block_start(work, n0, sequence.keys) + gl.arange(0, work.BN, per_column(qk.type.layout))[None, :]
    s = scoring.score(scores, qk, sequence.batch, head, row, column, row < sequence.queries)
    if is_edge:
        s = gl.where(scoring.visible(scores, sequence, row, column, n0, work.RETREAT, False), s, HIDDEN)
    return softmax.online_step(scores, s, row_max, row_sum)


@gluon.jit
def _attend(scores, work, q, number, sequence, head, m0, low, high, acc, row_max, row_sum):
    """All but the last P V of at least one block of keys, of which the first has this number."""
    BN: gl.constexpr = work.BN
    inner_low, inner_high = scoring.inner_keys(scores, sequence, m0, m0 + ROWS, low, high, BN)
    qk = pipeline.awaited(pipeline.start_inner(q, pipeline.take(work.k_ring, number)), 0)
    pipeline.release(work.k_ring, number)
    is_edge = (low < inner_low) | (low >= inner_high)
    p, row_max, row_sum, alpha = _weights(scores, work, sequence, head, m0, low, is_edge, qk, row_max, row_sum)
    weights = p.to(q[0].dtype)
    for n0 in range(low + BN, high, BN):
        started_qk = pipeline.start_inner(q, pipeline.take(work.k_ring, number + 1))
        acc = pipeline.scaled(acc, alpha)
        started_pv = pipeline.start_weighted(acc, weights, pipeline.take(work.v_ring, number))
        qk = pipeline.awaited(started_qk, len(acc))
        pipeline.release(work.k_ring, number + 1)
        is_edge = (n0 < inner_low) | (n0 >= inner_high)
        p, row_max, row_sum, alpha = _weights(scores, work, sequence, head, m0, n0, is_edge, qk, row_max, row_sum)
        acc = pipeline.all_awaited(started_pv, 0)
        pipeline.release(work.v_ring, number)
        weights = p.to(q[0].dtype)
        number += 1
    return number, pipeline.scaled(acc, alpha), weights, row_max, row_sum


@gluon.jit
def _consume(scores, work, results, OWN: gl.constexpr):
    LAYOUT: gl.constexpr = per_row(mma_layout(work.BN))
    number = 0
    for turn in range(pipeline.turns(work.tiles)):
        sequence, head, m0, low, high = pipeline.tile_of_queries(scores, turn, work.in_flight, work.BM, work.BN)
        m0 += OWN * ROWS
        acc = pipeline.zeros(work.v)
        row_max, row_sum = gl.full([ROWS], LOWEST, gl.float32, LAYOUT), gl.zeros([ROWS], gl.float32, LAYOUT)
        if work.SINK is not None:
            score = row_sum + work.SINK(work.sink, sequence.batch, head, True, True) / scores.scale
            row_max = gl.maximum(row_max, score)
            row_sum = softmax.weight(scores, score, row_max)
        q = pipeline.take_kept(work.q_ring, turn, OWN, work.q, sequence.batch, head, m0, sequence.queries)
        if low < high:
            number, acc, weights, row_max, row_sum = _attend(
                scores, work, q, number, sequence, head, m0, low, high, acc, row_max, row_sum
            )
            pipeline.release_kept(work.q_ring, turn, OWN, work.q)
            acc = pipeline.all_awaited(pipeline.start_weighted(acc, weights, pipeline.take(work.v_ring, number)), 0)
            pipeline.release(work.v_ring, number)
            number += 1
        else:
            pipeline.release_kept(work.q_ring, turn, OWN, work.q)
        _finish(scores, results, sequence, head, m0, acc, row_max, row_sum)


@gluon.jit
def _finish(scores, results, sequence, head, m0, acc, row_max, row_sum):
    row = m0 + gl.arange(0, ROWS, per_row(COALESCED))[:, None]
    largest = gl.convert_layout(row_max, per_row(COALESCED))[:, None]
    total = gl.convert_layout(row_sum, per_row(COALESCED))[:, None]
    forward.finish(scores, results, None, sequence, head, row, pipeline.converted(acc, COALESCED), largest, total, None)


@gluon.jit
def _specialize(scores, work, results):
    """The lists are the warps and the registers of each partition but the first."""
    if work.BM == 2 * ROWS:
        gl.warp_specialize(
            [
                (_consume, (scores, work, results, 0)),
                (_consume, (scores, work, results, 1)),
                (_produce, (scores, work)),
            ],
            [4, 1],
            [232, 40],
        )
    else:
        gl.warp_specialize(
            [
                (_consume, (scores, work, results, 0)),
                (_consume, (scores, work, results, 1)),
                (_consume, (scores, work, results, 2)),
                (_produce, (scores, work)),
            ],
            [4, 4, 1],
            [160, 160, 32],
        )


@gluon.jit
def sdpa_fwd_gluon(
    scores,
    q,
    k,
    v,
    results,
    tiles,
    in_flight,
    sink,
    SINK: gl.constexpr,
    CONSUMERS: gl.constexpr,
    BN: gl.constexpr,
    STAGES: gl.constexpr,
    RETREAT: gl.constexpr,
):
    """The programs share the `tiles`, of ROWS queries for each of the CONSUMERS. RETREAT is as in `forward`."""
    DTYPE: gl.constexpr = k.descriptors[0].dtype
    q_ring = pipeline.ring(q, DTYPE, ROWS, CONSUMERS, 1)
    k_ring = pipeline.ring(k, DTYPE, BN, STAGES, CONSUMERS)
    v_ring = pipeline.ring(v, DTYPE, BN, STAGES, CONSUMERS)
    _specialize(  # an assignment would turn the record's constants into tensors
        scores,
        Work(q, k, v, q_ring, k_ring, v_ring, tiles, in_flight, sink, SINK, CONSUMERS * ROWS, BN, RETREAT),
        results,
    )
