"""All that a chunk needs and that does not depend on the state, for every chunk and head at once."""

import triton
import triton.language as tl

from .common import (
    ERASE,
    FROM_START,
    GATE_GAIN,
    KEY,
    KEY_NORM,
    QUERY,
    QUERY_NORM,
    TO_END,
    TO_MIDDLE,
    WRITE,
    as_summand,
    decay_over,
    dot,
    factor,
    inverse_norm,
    levels_of,
    load_beta,
    load_k,
    load_log_decay,
    load_q,
    pairs_across_middle,
    scalar_decays,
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
def _inverted(x, lower, i, j, SIZE: tl.constexpr):
    """(I + lower)^-1 by block substitution: the inverses of two blocks on the diagonal give that of their union.

    fp16 keeps three bits more than bfloat16, and the entries are near 1 unless the recurrence itself diverges.
    """
    TYPE: tl.constexpr = tl.float32 if tl.float32 == x.TYPE else tl.float16
    inverse = tl.where(i == j, 1.0, tl.where(pairs_across_middle(i, j, 0), -lower, 0.0))
    negated = (-lower).to(TYPE)
    for level in range(1, levels_of(SIZE)):
        rounded = inverse.to(TYPE)
        corners = dot(dot(rounded, negated).to(TYPE), rounded)
        inverse = tl.where(pairs_across_middle(i, j, level), corners, inverse)
    return inverse


@triton.jit
def _add_channel_gated(x, chunks, index, q, k, rows, head, columns, ok, erases, scores):
    """Add one block of key channels to the two matrices, and store its decayed operands."""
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
        scores += tl.where(i == j, dot(q, tl.trans(k)), 0.0)
    for level in range(levels_of(SIZE)):
        decay = decay_over(chunks, TO_MIDDLE + level, gates)
        pairs = pairs_across_middle(i, j, level)
        keys = tl.trans((k * decay).to(x.TYPE))
        erases += tl.where(pairs, dot((b * decay).to(x.TYPE), keys), 0.0)
        if x.Q is not None:
            scores += tl.where(pairs, dot((q * decay).to(x.TYPE), keys), 0.0)
    return erases, scores


@triton.jit
def _sum_of_squares(block):
    wide = block.to(tl.float32)
    return tl.sum(wide * wide, 1)


@triton.jit
def prepare(x, chunks, BK: tl.constexpr):
    """Fills `chunks`. The GEMMs take q and k as they lie in memory; norms, scale and beta are factors of rows."""
    SIZE: tl.constexpr = chunks.SIZE
    index = tl.program_id(0)
    head = index % x.heads
    first_row, end, sequence = chunk_at(x, index // x.heads, SIZE)
    is_real = (sequence >= 0) & (sequence < x.sequences)
    if is_real & (first_row < end):
        at = tl.arange(0, SIZE)
        i = at[:, None]
        j = at[None, :]
        rows = first_row + i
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
                erases, scores = _add_channel_gated(
                    x, chunks, index, q, k, rows, head, columns, rows < end, erases, scores
                )
            else:
                if x.ERASES:
                    erases = dot(k, tl.trans(k), erases)
                if x.Q is not None:
                    scores = dot(q, tl.trans(k), scores)

        q_norm = inverse_norm(x, q_squares) * x.scale
        k_norm = inverse_norm(x, k_squares)
        beta = tl.full((SIZE,), 1.0, tl.float32)
        if not x.CHANNEL_BETA:
            beta = load_beta(x, first_row + at, head, 0, first_row + at < end)
        from_start = 1.0
        to_end = 1.0
        between = 1.0
        if not x.CHANNEL_GATES:
            from_start, to_end, between, decay = scalar_decays(x, first_row, end, head, SIZE)
            tl.store(chunks.decay + index, decay)
        tl.store(factor(chunks, index, QUERY, at), q_norm * from_start)
        tl.store(factor(chunks, index, ERASE, at), beta * k_norm * from_start)
        tl.store(factor(chunks, index, KEY, at), k_norm * to_end)
        tl.store(factor(chunks, index, WRITE, at), beta)
        tl.store(factor(chunks, index, QUERY_NORM, at), q_norm)
        tl.store(factor(chunks, index, KEY_NORM, at), k_norm)
        between *= k_norm[None, :]
        if x.Q is not None:
            tl.store(tile(chunks.scores, index, i, j, SIZE, SIZE), (scores * between * q_norm[:, None]).to(x.TYPE))
        if x.ERASES:
            lower = tl.where(i > j, erases * between * (beta * k_norm)[:, None], 0.0)
            tl.store(tile(chunks.inverse, index, i, j, SIZE, SIZE), _inverted(x, lower, i, j, SIZE).to(x.TYPE))
