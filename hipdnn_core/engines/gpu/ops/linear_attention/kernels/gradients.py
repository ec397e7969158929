"""The inputs' gradients, for every chunk and head at once, from what the two scans kept.

The gradient of the running gate G is q dq + b db - k dk. Under a steep decay its terms nearly cancel, so both sides use
the same rounded operands, and the diagonal, which cancels entirely, is left out.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from .common import (
    FROM_START,
    KEY_NORM,
    QUERY_NORM,
    TO_END,
    TO_MIDDLE,
    as_summand,
    decay_over,
    dot,
    factor,
    is_decayed,
    is_read,
    levels_of,
    load_beta,
    load_k,
    load_log_decay,
    load_q,
    load_v,
    load_w,
    pairs_across_middle,
    scalar_decays,
    tile,
)
from .packing import chunk_at


class Kept(NamedTuple):
    """For each chunk and head: S at its start, U, and the gradients of S at its end and of X. All have V rows."""

    states: Any
    updates: Any
    d_states: Any
    d_updates: Any


class Gradients(NamedTuple):
    """Writers, at the output's heads. For a scalar, the column is the block of key channels whose share it is."""

    dq: Any
    DQ: Any
    dk: Any
    DK: Any
    dv: Any
    DV: Any
    d_log_decay: Any
    D_LOG_DECAY: Any
    d_beta: Any
    D_BETA: Any
    dw: Any = None
    DW: Any = None


@triton.jit
def _kept(x, kept, index, values, columns, WIDTH: tl.constexpr, is_real):
    return tl.load(tile(kept, index, values, columns, x.VALUE_DIM, WIDTH), (values < x.VALUE_DIM) & is_real, 0.0)


@triton.jit
def _through_pairs(x, d_scores, d_erases, q, b, k):
    """The gradients of q, b and k from those of q k^T and b k^T, and their share of the gradient of G."""
    dq = dot(d_scores, k)
    dk = dot(tl.trans(d_scores), q)
    db = tl.zeros_like(dq)
    if x.ERASES:
        db = dot(d_erases, k)
        dk = dot(tl.trans(d_erases), b, dk)
    return dq, db, dk, q * dq + b * db - k * dk


@triton.jit
def _write_gradients(x, kept, out, index, first_row, end, is_real, head, SIZE: tl.constexpr, BV: tl.constexpr):
    """X is beta * v or w * v. Returns what a scalar beta gets of its gradient."""
    i = tl.arange(0, SIZE)[:, None]
    rows = first_row + i
    ok = (rows < end) & is_real
    d_beta = tl.zeros((SIZE, 1), tl.float32)
    for first_value in range(0, x.VALUE_DIM, BV):
        values = first_value + tl.arange(0, BV)[None, :]
        d_write = _kept(x, kept.d_updates, index, values, i, SIZE, is_real).to(tl.float32)
        d_strength = d_write * load_v(x, rows, head, values, ok)
        if not x.CHANNEL_BETA:
            strength = load_beta(x, rows, head, 0, ok)
            d_beta += tl.sum(d_strength, 1, keep_dims=True)
        else:
            strength = load_w(x, rows, head, values, ok)
            out.DW(out.dw, d_strength, rows, head, values, rows < end, True, values < x.VALUE_DIM)
        out.DV(out.dv, d_write * strength, rows, head, values, rows < end, True, values < x.VALUE_DIM)
    return d_beta


@triton.jit
def chunk_gradients(x, chunks, kept, out, do, DO: tl.constexpr, BK: tl.constexpr, BV: tl.constexpr):
    """A program has one block of key channels. dq and dk are those of the normalized q and k.

    The rows that are in no sequence are read as zeros, and so get zeros.
    """
    SIZE: tl.constexpr = chunks.SIZE
    BLOCKS: tl.constexpr = (x.KEY_DIM + BK - 1) // BK
    index = tl.program_id(0) // BLOCKS
    block = tl.program_id(0) % BLOCKS
    head = index % x.heads
    first_row, end, sequence = chunk_at(x, index // x.heads, SIZE)
    is_real = (sequence >= 0) & (sequence < x.sequences)
    if first_row < end:
        i = tl.arange(0, SIZE)[:, None]
        j = tl.arange(0, SIZE)[None, :]
        rows = first_row + i
        tokens = rows // x.UPDATES
        keys = block * BK + tl.arange(0, BK)[None, :]
        ok = (rows < end) & is_real

        dq = tl.zeros((SIZE, BK), tl.float32)
        db = tl.zeros((SIZE, BK), tl.float32)
        dk = tl.zeros((SIZE, BK), tl.float32)
        d_scores = tl.zeros((SIZE, SIZE), tl.float32)
        d_erases = tl.zeros((SIZE, SIZE), tl.float32)
        d_decay = tl.zeros((BV, BK), tl.float32)
        for first_value in range(0, x.VALUE_DIM, BV):
            across = first_value + tl.arange(0, BV)[None, :]
            down = first_value + tl.arange(0, BV)[:, None]
            state = _kept(x, kept.states, index, down, keys, x.PADDED_KEY_DIM, is_real)
            d_state = _kept(x, kept.d_states, index, down, keys, x.PADDED_KEY_DIM, is_real)
            update = _kept(x, kept.updates, index, down, j, SIZE, is_real)
            d_output = DO(do, tokens, head, across, is_read(x, rows, ok), True, across < x.VALUE_DIM)
            d_decay += state.to(tl.float32) * d_state.to(tl.float32)
            dq = dot(d_output, state, dq)
            dk = dot(tl.trans(update), d_state, dk)
            d_scores = dot(d_output, update, d_scores)
            if x.ERASES:  # both lack their minus sign until the sums are complete
                d_write = tl.trans(_kept(x, kept.d_updates, index, down, j, SIZE, is_real))
                db = dot(d_write, state, db)
                d_erases = dot(d_write, update, d_erases)
        diagonal = tl.sum(tl.where(i == j, d_scores, 0.0), 1, keep_dims=True)

        if x.CHANNEL_GATES:
            gates = load_log_decay(x, rows, head, keys, ok)
            decay = tl.exp(tl.sum(gates, 0, keep_dims=True))
            gates = as_summand(x, gates)
            from_start = decay_over(chunks, FROM_START, gates)
            to_end = decay_over(chunks, TO_END, gates)
            between = 1.0
        else:
            from_start, to_end, between, decay = scalar_decays(x, first_row, tl.where(is_real, end, 0), head, SIZE)
            from_start = from_start[:, None]
            to_end = to_end[:, None]
        d_scores = tl.where(i > j, d_scores * between, 0.0).to(x.TYPE)
        d_erases = tl.where(i > j, -d_erases * between, 0.0).to(x.TYPE)
        beta = load_beta(x, rows, head, keys if x.CHANNEL_BETA else 0, ok)
        q = (load_q(x, rows, head, keys, ok) * tl.load(factor(chunks, index, QUERY_NORM, i), ok, 0.0)).to(x.TYPE)
        k = (load_k(x, rows, head, keys, ok) * tl.load(factor(chunks, index, KEY_NORM, i), ok, 0.0)).to(x.TYPE)
        b = (beta * k).to(x.TYPE)
        dq *= from_start
        db *= -from_start
        dk *= to_end
        d_running = q * dq + b * db - k * dk
        d_total = tl.sum(k * dk, 0, keep_dims=True) + decay * tl.sum(d_decay, 0, keep_dims=True)

        if x.CHANNEL_GATES:
            for level in range(levels_of(SIZE)):
                to_middle = decay_over(chunks, TO_MIDDLE + level, gates)
                pairs = pairs_across_middle(i, j, level)
                more_dq, more_db, more_dk, more_d_running = _through_pairs(
                    x,
                    tl.where(pairs, d_scores, 0.0),
                    tl.where(pairs, d_erases, 0.0),
                    (q * to_middle).to(x.TYPE),
                    (b * to_middle).to(x.TYPE),
                    (k * to_middle).to(x.TYPE),
                )
                dq += more_dq * to_middle
                db += more_db * to_middle
                dk += more_dk * to_middle
                d_running += more_d_running
            d_gates = tl.cumsum(d_running, 0, reverse=True) + d_total
            out.D_LOG_DECAY(out.d_log_decay, d_gates, rows, head, keys, rows < end, True, keys < x.KEY_DIM)
        else:
            more_dq, more_db, more_dk, more_d_running = _through_pairs(x, d_scores, d_erases, q, b, k)
            dq += more_dq
            db += more_db
            dk += more_dk
            d_gates = tl.cumsum(tl.sum(d_running + more_d_running, 1), 0, reverse=True)[:, None] + tl.sum(d_total)
            out.D_LOG_DECAY(out.d_log_decay, d_gates, tokens, head, block, is_decayed(x, rows, rows < end), True, True)

        dq = (dq + diagonal * k) * x.scale
        out.DQ(out.dq, dq, tokens, head, keys, is_read(x, rows, rows < end), True, keys < x.KEY_DIM)
        out.DK(out.dk, dk + diagonal * q + beta * db, rows, head, keys, rows < end, True, keys < x.KEY_DIM)
        if not x.CHANNEL_BETA:
            d_beta = tl.sum(k * db, 1, keep_dims=True)
        else:
            out.D_BETA(out.d_beta, k * db, rows, head, keys, rows < end, True, keys < x.KEY_DIM)
            d_beta = tl.zeros((SIZE, 1), tl.float32)
        if block == 0:
            d_beta += _write_gradients(x, kept, out, index, first_row, end, is_real, head, SIZE, BV)
        if not x.CHANNEL_BETA:
            out.D_BETA(out.d_beta, d_beta, rows, head, block, rows < end, True, True)


@triton.jit
def sum_heads(
    gradient,
    GRADIENT: tl.constexpr,
    out,
    OUT: tl.constexpr,
    rows,
    heads,
    GROUP: tl.constexpr,
    WIDTH: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    source=None,
    SOURCE: tl.constexpr = None,
    EPSILON: tl.constexpr = None,
):
    """Sum a gradient over the heads that share an input's, and take it through the L2 norm of `source`."""
    head = tl.program_id(0) % heads
    row = tl.program_id(0) // heads * BM + tl.arange(0, BM)[:, None]
    column = tl.arange(0, BN)[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for member in tl.range(GROUP, loop_unroll_factor=2):
        total += GRADIENT(gradient, row, head * GROUP + member, column, row < rows, True, column < WIDTH)
    if SOURCE is not None:
        unit = SOURCE(source, row, head, column, row < rows, True, column < WIDTH)
        scale = tl.rsqrt(tl.sum(unit * unit, 1, keep_dims=True) + EPSILON)
        unit *= scale
        total = (total - unit * tl.sum(unit * total, 1, keep_dims=True)) * scale
    OUT(out, total, row, head, column, row < rows, True, column < WIDTH)
