"""The kernels that use no matrix units: decoding, and the small parts of summaries and of gdn2's guard."""

import triton
import triton.language as tl

from .common import (
    LOG2_E,
    first_checkpoint,
    inverse_norm,
    is_read,
    load_beta,
    load_k,
    load_log_decay,
    load_q,
    load_state,
    load_v,
    load_w,
    state_block,
    store_checkpoint,
    store_state,
    zero_unused_rows,
)
from .packing import span_of


@triton.jit
def _normalized(x, vectors):
    vectors = vectors.to(tl.float32)
    return vectors * inverse_norm(x, tl.sum(vectors * vectors, 1, keep_dims=True))


@triton.jit
def _state_rows(x, BV: tl.constexpr):
    sequence, head, first_value = state_block(x, BV)
    return sequence, head, first_value + tl.arange(0, BV)[:, None], tl.arange(0, x.PADDED_KEY_DIM)[None, :]


@triton.jit
def decode(x, states, o, O: tl.constexpr, BV: tl.constexpr):  # noqa: E741
    """One update after another in float32. For a few tokens a sequence, the time is that of moving the states."""
    sequence, head, values, keys = _state_rows(x, BV)
    state = load_state(x, states, sequence, head, values, keys)
    start, end = span_of(x, sequence)
    checkpoints = first_checkpoint(x, states, sequence)
    for row in range(start, end):
        row = tl.cast(row, tl.int32)
        ok = row < end
        store_checkpoint(x, states, state, checkpoints, row - start, end - start, head, values, keys, False)
        q = _normalized(x, load_q(x, row, head, keys, ok)) * x.scale
        k = _normalized(x, load_k(x, row, head, keys, ok))
        beta = load_beta(x, row, head, keys if x.CHANNEL_BETA else 0, ok)
        update = load_v(x, row, head, values, ok) * (load_w(x, row, head, values, ok) if x.CHANNEL_BETA else beta)
        state *= tl.exp(load_log_decay(x, row, head, keys if x.CHANNEL_GATES else 0, ok))
        if x.ERASES:
            update -= tl.sum(state * (beta * k), 1, keep_dims=True)
        state += update * k
        output = tl.sum(state * q, 1, keep_dims=True)
        O(o, output, row // x.UPDATES, head, values, is_read(x, row, ok), True, values < x.VALUE_DIM)
        store_checkpoint(x, states, state, checkpoints, row + 1 - start, end - start, head, values, keys, True)
    store_state(x, states, state, sequence, head, values, keys)
    zero_unused_rows(x, o, O, sequence, head, BV)


@triton.jit
def compose(
    x,
    states,
    summary,
    SUMMARY: tl.constexpr,
    transition,
    TRANSITION: tl.constexpr,
    out,
    OUT: tl.constexpr,
    sequence,
    ranks,
    BACKWARD: tl.constexpr,
    BV: tl.constexpr,
):
    """Take one sequence's state through other ranks' summaries, in float32: state = state @ transition + summary."""
    zero, head, values, keys = _state_rows(x, BV)
    values_ok = values < x.VALUE_DIM
    keys_ok = keys < x.KEY_DIM
    state = load_state(x, states, sequence, head, values, keys)
    for done in range(ranks):
        rank = tl.cast(ranks - 1 - done if BACKWARD else done, tl.int32)
        total = SUMMARY(summary, rank, head, values, keys, True, True, values_ok, keys_ok)
        if x.ERASES:
            for key in range(x.KEY_DIM):
                column = tl.sum(tl.where(keys == key, state, 0.0), 1, keep_dims=True)
                total += column * TRANSITION(transition, rank, head, key, keys, True, True, True, keys_ok)
        else:
            total += state * tl.exp2(TRANSITION(transition, rank, head, True, True))
        state = total
    OUT(out, state, zero, head, values, keys, True, True, values_ok, keys_ok)


@triton.jit
def total_decay(x, out, OUT: tl.constexpr, BM: tl.constexpr):
    """log2 of the decay over each sequence, for a scalar gate."""
    sequence = tl.program_id(0) // x.heads
    head = tl.program_id(0) % x.heads
    start, end = span_of(x, sequence)
    total = tl.zeros((BM,), tl.float32)
    for first in range(start, end, BM):
        rows = first + tl.arange(0, BM)
        total += x.LOG_DECAY(x.log_decay, rows, head, 0, rows < end, True, True)
    OUT(out, tl.sum(total, 0) * LOG2_E, sequence, head, True, True)


@triton.jit
def _moments(beta, weights, total, slowest):
    """Of each row of beta: its key-weighted sum, its spread, and the largest spread that does not expand the state."""
    first = tl.sum(weights * beta, 1, keep_dims=True)
    second = tl.sum(weights * beta * beta, 1, keep_dims=True)
    limit = (1 / slowest - 1) * (1 - (1 - first) * (1 - first) * slowest)
    return first, tl.maximum(total * second - first * first, 0.0), tl.maximum(limit, 0.0)


@triton.jit
def guard_beta(x, out, OUT: tl.constexpr, MARGIN: tl.constexpr, TOLERANCE: tl.constexpr, BM: tl.constexpr):
    """Pull a beta that would expand the state towards its mean; and onto it, if rounding undoes that."""
    head = tl.program_id(0) % x.heads
    rows = tl.program_id(0) // x.heads * BM + tl.arange(0, BM)[:, None]
    keys = tl.arange(0, x.PADDED_KEY_DIM)[None, :]
    ok = rows < x.rows
    k = _normalized(x, load_k(x, rows, head, keys, ok))
    gates = tl.where(keys < x.KEY_DIM, load_log_decay(x, rows, head, keys, ok), float("-inf"))
    slowest = tl.exp(2 * tl.max(gates, 1, keep_dims=True))
    beta = load_beta(x, rows, head, keys, ok)
    weights = k * k
    total = tl.sum(weights, 1, keep_dims=True)
    first, spread, limit = _moments(beta, weights, total, slowest)
    expands = spread > limit
    mean = first / total
    beta = tl.where(expands, mean + tl.sqrt((1 - MARGIN) * limit / spread) * (beta - mean), beta)
    beta = beta.to(x.TYPE).to(tl.float32)
    first, spread, limit = _moments(beta, weights, total, slowest)
    still_expands = expands & (spread > limit + TOLERANCE * (spread + 2 * first * first))
    OUT(out, tl.where(still_expands, first / total, beta), rows, head, keys, ok, True, keys < x.KEY_DIM)
