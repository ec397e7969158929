"""All that a chunk needs and that does not depend on the state, for every chunk and head at once."""

import triton
import triton.language as tl

from .common import (
    ERASE,
    FROM_START,
    GATE_GAIN,
    KEY,
    KEY_NORM,
    LOG2_E,
    QUERY,
    QUERY_NORM,
    RUNNING,
    TO_END,
    TO_MIDDLE,
    WRITE,
    are_across_middle,
    as_summand,
    decay_over,
    decays_between,
    dot,
    factor,
    inverse_norm,
    is_late,
    levels_of,
    load_beta,
    load_k,
    load_log_decay,
    load_q,
    tile,
)
from .packing import chunk_at


@triton.jit
def fill_spans(spans, SIZE: tl.constexpr):
    """Matrices whose row i picks a span of rows, so that a GEMM with the gates sums those.

    At a level, blocks of 2^(level + 1) rows are halved, and row i spans the gates from itself to its block's middle.
    A pair of rows in the two halves then decays by the product of their two decays, neither of which is over 1.
    """
    which = tl.program_id(0)
    i = tl.arange(0, SIZE)[:, None]
    j = tl.arange(0, SIZE)[None, :]
    level = tl.maximum(which - TO_MIDDLE, 0)
    bound = tl.where(which == FROM_START, 0, tl.where(which == TO_END, SIZE, (i >> level | 1) << level))
    is_picked = (j >= tl.minimum(bound, i + 1)) & (j < tl.maximum(bound, i + 1))
    tl.store(tile(spans, which, i, j, SIZE, SIZE), tl.where(is_picked, 1 / GATE_GAIN, 0.0))


@triton.jit
def _inverted(lower, i, j, SIZE: tl.constexpr, TYPE: tl.constexpr):
    """(I + lower)^-1 by block substitution: the inverses of two blocks on the diagonal give that of their union."""
    inverse = tl.where(i == j, 1.0, tl.where(are_across_middle(i, j, 0), -lower, 0.0))
    negated = (-lower).to(TYPE)
    for level in range(1, levels_of(SIZE)):
        rounded = inverse.to(TYPE)
        corners = dot(dot(rounded, negated).to(TYPE), rounded)
        inverse = tl.where(are_across_middle(i, j, level), corners, inverse)
    return inverse


@triton.jit
def _channel_gated(x, chunks, index, q, k, rows, head, columns, ok):
    """Store the decayed operands of one block of key channels, and return its share of P below the diagonal and of
    A^T above it. One GEMM has both for a level, since the late rows only read and the early ones are only read."""
    SIZE: tl.constexpr = chunks.SIZE
    i = tl.arange(0, SIZE)[:, None]
    j = tl.arange(0, SIZE)[None, :]
    gates = load_log_decay(x, rows, head, columns, ok)
    tl.store(tile(chunks.decay, index, 0, columns, 1, x.PADDED_KEY_DIM), tl.exp(tl.sum(gates, 0, keep_dims=True)))
    gates = as_summand(x, gates)
    b = k
    if x.CHANNEL_BETA:
        b = (load_beta(x, rows, head, columns, ok) * k).to(x.TYPE)
    to_end = decay_over(chunks, TO_END, gates)
    tl.store(tile(chunks.decayed_k, index, i, columns, SIZE, x.PADDED_KEY_DIM), (k * to_end).to(x.TYPE))
    from_start = decay_over(chunks, FROM_START, gates)
    tl.store(tile(chunks.decayed_b, index, i, columns, SIZE, x.PADDED_KEY_DIM), (b * from_start).to(x.TYPE))
    if x.Q is not None:
        tl.store(tile(chunks.decayed_q, index, i, columns, SIZE, x.PADDED_KEY_DIM), (q * from_start).to(x.TYPE))
    products = dot(q, tl.trans(k))
    for level in range(levels_of(SIZE)):
        decay = decay_over(chunks, TO_MIDDLE + level, gates)
        left = (tl.where(is_late(i, level), q, k) * decay).to(x.TYPE)
        right = (tl.where(is_late(i, level), b, k) * decay).to(x.TYPE)
        products = tl.where(are_across_middle(i, j, level), dot(left, tl.trans(right)), products)
    return products


@triton.jit
def _sum_of_squares(block):
    wide = block.to(tl.float32)
    return tl.sum(wide * wide, 1)


@triton.jit
def prepare(x, chunks, BK: tl.constexpr, INVERSE_TYPE: tl.constexpr):
    """Fills `chunks`. The GEMMs take q and k as they lie in memory; norms, scale and beta are factors of rows."""
    SIZE: tl.constexpr = chunks.SIZE
    index = tl.program_id(0)
    head = index % x.heads
    first_row, end, sequence = chunk_at(x, index // x.heads, SIZE)
    if (sequence >= 0) & (sequence < x.sequences) & (first_row < end):
        at = tl.arange(0, SIZE)
        i = at[:, None]
        j = at[None, :]
        rows = first_row + i
        beta = tl.full((SIZE,), 1.0, tl.float32)
        if not x.CHANNEL_BETA:
            beta = load_beta(x, first_row + at, head, 0, first_row + at < end)
        if not x.CHANNEL_GATES:
            gates = load_log_decay(x, first_row + at, head, 0, first_row + at < end)
        erases = tl.zeros((SIZE, SIZE), tl.float32)
        scores = tl.zeros((SIZE, SIZE), tl.float32)
        q_squares = tl.zeros((SIZE,), tl.float32)
        k_squares = tl.zeros((SIZE,), tl.float32)
        for first_column in range(0, x.PADDED_KEY_DIM, BK):
            columns = first_column + tl.arange(0, BK)[None, :]
            k = load_k(x, rows, head, columns, rows < end)
            q = k
            if x.Q is not None:
                q = load_q(x, rows, head, columns, rows < end)
            if x.EPSILON is not None:
                q_squares += _sum_of_squares(q)
                k_squares += _sum_of_squares(k)
            if x.CHANNEL_GATES:
                scores += _channel_gated(x, chunks, index, q, k, rows, head, columns, rows < end)
            else:
                if x.ERASES:
                    erases = dot(k, tl.trans(k), erases)
                if x.Q is not None:
                    scores = dot(q, tl.trans(k), scores)

        q_norm = inverse_norm(x, q_squares) * x.scale
        k_norm = inverse_norm(x, k_squares)
        if x.CHANNEL_GATES:
            erases = tl.trans(scores)
            from_start = 1.0
            to_end = 1.0
            between = tl.where(i >= j, k_norm[None, :], 0.0)
        else:
            running = tl.cumsum(gates * LOG2_E, 0)
            total = tl.sum(tl.where(at == SIZE - 1, running, 0.0), 0)
            from_start = tl.exp2(running)
            to_end = tl.exp2(total - running)
            between = decays_between(running[:, None], running[None, :], i >= j) * k_norm[None, :]
            tl.store(chunks.decay + index, tl.exp2(total))
            tl.store(factor(chunks, index, RUNNING, at), running)
        tl.store(factor(chunks, index, QUERY, at), q_norm * from_start)
        tl.store(factor(chunks, index, ERASE, at), beta * k_norm * from_start)
        tl.store(factor(chunks, index, KEY, at), k_norm * to_end)
        tl.store(factor(chunks, index, WRITE, at), beta)
        tl.store(factor(chunks, index, QUERY_NORM, at), q_norm)
        tl.store(factor(chunks, index, KEY_NORM, at), k_norm)
        scores = (scores * between * q_norm[:, None]).to(x.TYPE)
        if x.ERASES:
            lower = tl.where(i > j, erases * between * (beta * k_norm)[:, None], 0.0)
            inverse = _inverted(lower, i, j, SIZE, INVERSE_TYPE).to(x.TYPE)
            tl.store(tile(chunks.inverse, index, i, j, SIZE, SIZE), inverse)
            if x.Q is not None:
                scores = dot(scores, inverse).to(x.TYPE)
        if x.Q is not None:
            tl.store(tile(chunks.scores, index, i, j, SIZE, SIZE), scores)
