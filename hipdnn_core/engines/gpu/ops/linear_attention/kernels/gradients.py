"""The inputs' gradients, for every chunk and head at once, from what the two scans kept.

The gradient of the running gate G is q dq + b db - k dk. Under a steep decay its terms nearly cancel, so both sides use
the same rounded operands, and what cancels entirely is left out: the diagonal, and the last row's write.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from .common import (
    FROM_START,
    KEY_NORM,
    QUERY_NORM,
    RUNNING,
    TO_END,
    TO_MIDDLE,
    are_across_middle,
    as_summand,
    decay_over,
    decays_between,
    dot,
    factor,
    is_decayed,
    is_late,
    is_read,
    levels_of,
    load_beta,
    load_k,
    load_log_decay,
    load_q,
    load_v,
    load_w,
    tile,
)
from .packing import chunk_at


class Kept(NamedTuple):
    """For each chunk and head: S at its start and the gradient of S at its end; U and the gradient of X."""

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
    d_log_decay: Any
    D_LOG_DECAY: Any
    d_beta: Any = None
    D_BETA: Any = None


@triton.jit
def _kept_state(x, kept, index, values, keys, is_real):
    return tl.load(
        tile(kept, index, values, keys, x.VALUE_DIM, x.PADDED_KEY_DIM), (values < x.VALUE_DIM) & is_real, 0.0
    )


@triton.jit
def _kept_update(x, kept, index, values, SIZE: tl.constexpr, is_real):
    pointers = tile(kept, index, tl.arange(0, SIZE)[:, None], values, SIZE, x.VALUE_DIM)
    return tl.load(pointers, (values < x.VALUE_DIM) & is_real, 0.0)


@triton.jit
def write_gradients(
    x,
    d_updates,
    dv,
    DV: tl.constexpr,
    d_strength,
    D_STRENGTH: tl.constexpr,
    SIZE: tl.constexpr,
    BV: tl.constexpr,
):
    """The gradients of v and of the strength with which it is written: X is beta * v or w * v."""
    index = tl.program_id(0)
    head = index % x.heads
    first_row, end, sequence = chunk_at(x, index // x.heads, SIZE)
    is_real = (sequence >= 0) & (sequence < x.sequences) & (first_row < end)
    rows = first_row + tl.arange(0, SIZE)[:, None]
    ok = (rows < end) & is_real
    d_beta = tl.zeros((SIZE, 1), tl.float32)
    for first_value in range(0, x.VALUE_DIM, BV):
        values = first_value + tl.arange(0, BV)[None, :]
        d_write = _kept_update(x, d_updates, index, values, SIZE, is_real).to(tl.float32)
        products = d_write * load_v(x, rows, head, values, ok)
        if x.CHANNEL_BETA:
            strength = load_w(x, rows, head, values, ok)
            D_STRENGTH(d_strength, products, rows, head, values, rows < end, True, values < x.VALUE_DIM)
        else:
            strength = load_beta(x, rows, head, 0, ok)
            d_beta += tl.sum(products, 1, keep_dims=True)
        DV(dv, d_write * strength, rows, head, values, rows < end, True, values < x.VALUE_DIM)
    if not x.CHANNEL_BETA:
        D_STRENGTH(d_strength, d_beta, rows, head, 0, rows < end, True, True)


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
        # These come first, so that the GEMMs hide their latency.
        q = load_q(x, rows, head, keys, ok)
        k = load_k(x, rows, head, keys, ok)
        q_norm = tl.load(factor(chunks, index, QUERY_NORM, i), ok, 0.0)
        k_norm = tl.load(factor(chunks, index, KEY_NORM, i), ok, 0.0)
        beta = load_beta(x, rows, head, keys if x.CHANNEL_BETA else 0, ok)
        if x.CHANNEL_GATES:
            gates = load_log_decay(x, rows, head, keys, ok)
        else:
            running = tl.load(factor(chunks, index, RUNNING, i), is_real, 0.0)
            earlier = tl.load(factor(chunks, index, RUNNING, j), is_real, 0.0)
            total = tl.load(factor(chunks, index, RUNNING, SIZE - 1), is_real, 0.0)

        dq = tl.zeros((SIZE, BK), tl.float32)
        db = tl.zeros((SIZE, BK), tl.float32)
        dk = tl.zeros((SIZE, BK), tl.float32)
        d_scores = tl.zeros((SIZE, SIZE), tl.float32)
        d_erases = tl.zeros((SIZE, SIZE), tl.float32)
        d_decay = tl.zeros((1, BK), tl.float32)
        for first_value in range(0, x.VALUE_DIM, BV):
            across = first_value + tl.arange(0, BV)[None, :]
            down = first_value + tl.arange(0, BV)[:, None]
            state = _kept_state(x, kept.states, index, down, keys, is_real)
            d_state = _kept_state(x, kept.d_states, index, down, keys, is_real)
            update = _kept_update(x, kept.updates, index, across, SIZE, is_real)
            d_output = DO(do, tokens, head, across, is_read(x, rows, ok), True, across < x.VALUE_DIM)
            if x.ERASES:
                d_write = _kept_update(x, kept.d_updates, index, across, SIZE, is_real)
            d_decay += tl.sum(state.to(tl.float32) * d_state.to(tl.float32), 0, keep_dims=True)
            d_scores = dot(d_output, tl.trans(update), d_scores)
            dq = dot(d_output, state, dq)
            dk = dot(update, d_state, dk)
            if x.ERASES:  # both lack their minus sign until the sums are complete
                db = dot(d_write, state, db)
                if x.CHANNEL_GATES:
                    d_erases = dot(update, tl.trans(d_write), d_erases)
                else:
                    d_erases = dot(d_write, tl.trans(update), d_erases)
        diagonal = tl.sum(tl.where(i == j, d_scores, 0.0), 1, keep_dims=True)

        if x.CHANNEL_GATES:
            d_products = tl.where(i > j, d_scores, -d_erases)
            decay = tl.exp(tl.sum(gates, 0, keep_dims=True))
            gates = as_summand(x, gates)
            from_start = decay_over(chunks, FROM_START, gates)
            to_end = decay_over(chunks, TO_END, gates)
        else:
            between = decays_between(running, earlier, i > j)
            d_scores = (d_scores * between).to(x.TYPE)
            d_erases = (-d_erases * between).to(x.TYPE)
            decay = tl.exp2(total)
            from_start = tl.exp2(running)
            to_end = tl.exp2(total - running)
        q = (q * q_norm).to(x.TYPE)
        k = (k * k_norm).to(x.TYPE)
        b = (beta * k).to(x.TYPE)
        dq *= from_start
        db *= -from_start
        dk *= to_end
        is_last = (rows == end - 1) | (i == SIZE - 1)

        if x.CHANNEL_GATES:
            written = tl.where(is_last, 0.0, k * dk)
            d_total = tl.sum(written, 0, keep_dims=True) + decay * d_decay
            d_running = q * dq + b * db - written
            for level in range(levels_of(SIZE)):  # the way back through `prepare._channel_gated`
                to_middle = decay_over(chunks, TO_MIDDLE + level, gates)
                late = is_late(i, level)
                left = (tl.where(late, q, k) * to_middle).to(x.TYPE)
                right = (tl.where(late, b, k) * to_middle).to(x.TYPE)
                d_pairs = tl.where(are_across_middle(i, j, level), d_products, 0.0).to(x.TYPE)
                d_left = dot(d_pairs, right)
                d_right = dot(tl.trans(d_pairs), left)
                d_running += tl.where(late, 1.0, -1.0) * (left * d_left + right * d_right)
                d_left *= to_middle
                d_right *= to_middle
                dq = tl.where(late, dq + d_left, dq)
                db = tl.where(late, db + d_right, db)
                dk = tl.where(late, dk, dk + d_left + d_right)
            d_gates = tl.cumsum(d_running, 0, reverse=True) + d_total
            out.D_LOG_DECAY(out.d_log_decay, d_gates, rows, head, keys, rows < end, True, keys < x.KEY_DIM)
        else:
            d_total = tl.sum(tl.where(is_last, 0.0, tl.sum(k * dk, 1, keep_dims=True))) + decay * tl.sum(d_decay)
            dq = dot(d_scores, k, dq)
            dk = dot(tl.trans(d_scores), q, dk)
            if x.ERASES:
                db = dot(d_erases, k, db)
                dk = dot(tl.trans(d_erases), b, dk)
            d_rows = tl.sum(q * dq + b * db - tl.where(is_last, 0.0, k * dk), 1)
            d_gates = tl.cumsum(d_rows, 0, reverse=True)[:, None] + d_total
            out.D_LOG_DECAY(out.d_log_decay, d_gates, tokens, head, block, is_decayed(x, rows, rows < end), True, True)

        dq = (dq + diagonal * k) * x.scale
        out.DQ(out.dq, dq, tokens, head, keys, is_read(x, rows, rows < end), True, keys < x.KEY_DIM)
        out.DK(out.dk, dk + diagonal * q + beta * db, rows, head, keys, rows < end, True, keys < x.KEY_DIM)
        if x.CHANNEL_BETA:
            out.D_BETA(out.d_beta, k * db, rows, head, keys, rows < end, True, keys < x.KEY_DIM)
        elif x.ERASES:
            out.D_BETA(out.d_beta, tl.sum(k * db, 1, keep_dims=True), rows, head, block, rows < end, True, True)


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
