"""What the linear-attention kernels share: their operands, their states, and spans of gates.

In a record, `X` is a generated function and `x` its arguments; a field that is None is an option that is off.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from .packing import span_of, state_row

STEEPEST_DECAY = tl.constexpr(-100.0)
"""Below this ln(alpha), float32 holds no decay but 0. Stopping here keeps sums of gates finite and exact enough."""
LOG2_E = tl.constexpr(1.4426950408889634)
GATE_GAIN = tl.constexpr(64.0)
"""Lifts small gates out of fp16's subnormals, which some matrix units flush."""

# The vectors of a chunk's `factors`. The first four scale the rows of the scan's q, b, k and v.
QUERY = tl.constexpr(0)
ERASE = tl.constexpr(1)
KEY = tl.constexpr(2)
WRITE = tl.constexpr(3)
QUERY_NORM = tl.constexpr(4)
KEY_NORM = tl.constexpr(5)
RUNNING = tl.constexpr(6)
FACTORS = tl.constexpr(7)

# The matrices of `spans`. One for each level follows.
FROM_START = tl.constexpr(0)
TO_END = tl.constexpr(1)
TO_MIDDLE = tl.constexpr(2)


class Inputs(NamedTuple):
    """Tensors are read at (row, head, column), and zeros come back where a mask is off."""

    rows: Any
    sequences: Any
    heads: Any
    scale: Any
    offsets: Any
    OFFSETS: Any
    k: Any
    K: Any
    log_decay: Any
    LOG_DECAY: Any
    beta: Any
    BETA: Any
    KEY_DIM: Any
    VALUE_DIM: Any
    PADDED_KEY_DIM: Any
    UPDATES: Any
    """The rows of one token. The first decays and the last is read."""
    K_GROUP: Any
    """How many of the output's heads share one of k's."""
    CHANNEL_GATES: Any
    CHANNEL_BETA: Any
    """Whether beta has a value for each key channel. Then it only erases, and w writes."""
    ERASES: Any
    TYPE: Any
    """What the matrix units are given."""
    q: Any = None
    Q: Any = None
    Q_GROUP: Any = 1
    v: Any = None
    V: Any = None
    V_GROUP: Any = 1
    w: Any = None
    W: Any = None
    EPSILON: Any = None
    """Of the L2 norm of q and k."""


class Chunks(NamedTuple):
    """What `prepare` leaves for each chunk and head: dense tiles, with zeros past the end of a sequence."""

    factors: Any
    decay: Any
    """Over the whole chunk."""
    SIZE: Any
    inverse: Any = None
    scores: Any = None
    """P T, so that the output needs no U."""
    decayed_q: Any = None
    decayed_b: Any = None
    decayed_k: Any = None
    """A gate for each channel cannot be a row's factor, so these three stand in for q and k."""
    spans: Any = None
    """For gates by channel, and the same for all chunks: see `fill_spans`."""


class States(NamedTuple):
    """Where a scan starts and ends. They are read and written at (row, head, value channel, key channel)."""

    count: Any
    first: Any = None
    FIRST: Any = None
    last: Any = None
    LAST: Any = None
    indices: Any = None
    INDICES: Any = None
    composed: Any = None
    COMPOSED: Any = None
    composed_sequence: Any = None
    """The one that starts from `composed`."""
    checkpoint: Any = None
    CHECKPOINT: Any = None
    checkpoint_count: Any = None
    INTERVAL: Any = None
    AFTER_BLOCK: Any = None


@triton.jit
def dot(a, b, accumulator=None):
    return tl.dot(a, b, accumulator, input_precision="ieee")


@triton.jit
def tile(base, index, rows, columns, HEIGHT: tl.constexpr, WIDTH: tl.constexpr):
    """Pointers into one of a stack of dense matrices."""
    return base + index.to(tl.int64) * (HEIGHT * WIDTH) + (rows * WIDTH + columns)


@triton.jit
def factor(chunks, index, WHICH: tl.constexpr, rows):
    return tile(chunks.factors, index, WHICH, rows, FACTORS, chunks.SIZE)


@triton.jit
def is_read(x, row, ok):
    if x.UPDATES > 1:
        ok = ok & (row % x.UPDATES == x.UPDATES - 1)
    return ok


@triton.jit
def is_decayed(x, row, ok):
    if x.UPDATES > 1:
        ok = ok & (row % x.UPDATES == 0)
    return ok


@triton.jit
def load_q(x, row, head, column, ok):
    return x.Q(x.q, row // x.UPDATES, head // x.Q_GROUP, column, is_read(x, row, ok), True, column < x.KEY_DIM)


@triton.jit
def load_k(x, row, head, column, ok):
    return x.K(x.k, row, head // x.K_GROUP, column, ok, True, column < x.KEY_DIM)


@triton.jit
def load_v(x, row, head, column, ok):
    return x.V(x.v, row, head // x.V_GROUP, column, ok, True, column < x.VALUE_DIM)


@triton.jit
def load_w(x, row, head, column, ok):
    return x.W(x.w, row, head, column, ok, True, column < x.VALUE_DIM)


@triton.jit
def load_beta(x, row, head, column, ok):
    """`column` is 0 for a scalar, as in `load_log_decay`."""
    return x.BETA(x.beta, row, head, column, ok, True, column < x.KEY_DIM)


@triton.jit
def load_log_decay(x, row, head, column, ok):
    gate = x.LOG_DECAY(x.log_decay, row // x.UPDATES, head, column, is_decayed(x, row, ok), True, column < x.KEY_DIM)
    return tl.where(gate < STEEPEST_DECAY, STEEPEST_DECAY, gate)


@triton.jit
def inverse_norm(x, sum_of_squares):
    if x.EPSILON is None:
        result = tl.full(sum_of_squares.shape, 1.0, tl.float32)
    else:
        result = tl.rsqrt(sum_of_squares + x.EPSILON)
    return result


@triton.jit
def decays_between(running_i, running_j, is_pair):
    """For one gate a row, from the running sums of log2(alpha)."""
    return tl.where(is_pair, tl.exp2(running_i - running_j), 0.0)


@triton.jit
def as_summand(x, gates):
    """Gates for `decay_over`. A span's sum cancels nothing, so fp16 is exact enough beside 16-bit operands."""
    return (gates * (LOG2_E * GATE_GAIN)).to(tl.float32 if tl.float32 == x.TYPE else tl.float16)


@triton.jit
def decay_over(chunks, which, summands):
    """The decay of each row and channel over one of the `spans`."""
    at = tl.arange(0, chunks.SIZE)
    return tl.exp2(
        dot(tl.load(chunks.spans + (which * chunks.SIZE + at[:, None]) * chunks.SIZE + at[None, :]), summands)
    )


@triton.jit
def are_across_middle(i, j, level):
    """Whether two rows are in the two halves of a block of 2^(level + 1). Each pair is so at one level."""
    return i >> level ^ 1 == j >> level


@triton.jit
def is_late(i, level):
    """Whether a row is in the second half of its block."""
    return i >> level & 1 == 1


@triton.jit
def levels_of(SIZE: tl.constexpr):
    return 4 + (SIZE > 16) + (SIZE > 32)


@triton.jit
def load_state(x, states, sequence, head, values, keys):
    """`values` and `keys` are coordinates along two axes."""
    values_ok = values < x.VALUE_DIM
    keys_ok = keys < x.KEY_DIM
    if states.FIRST is None:
        state = tl.zeros((values + keys).shape, tl.float32)
    else:
        row, ok = state_row(states, sequence, sequence >= 0)
        state = states.FIRST(states.first, row, head, values, keys, ok, True, values_ok, keys_ok)
    if states.COMPOSED is not None:
        is_composed = sequence == states.composed_sequence
        composed = states.COMPOSED(states.composed, 0, head, values, keys, is_composed, True, values_ok, keys_ok)
        state = tl.where(is_composed, composed, state)
    return state


@triton.jit
def store_state(x, states, state, sequence, head, values, keys):
    if states.LAST is not None:
        row, ok = state_row(states, sequence, sequence >= 0)
        states.LAST(states.last, state, row, head, values, keys, ok, True, values < x.VALUE_DIM, keys < x.KEY_DIM)


@triton.jit
def first_checkpoint(x, states, sequence):
    """How many checkpoints the earlier sequences store."""
    counts = tl.zeros((128,), tl.int32)
    if states.CHECKPOINT is not None:
        for first in range(0, sequence, 128):
            earlier = first + tl.arange(0, 128)
            start, end = span_of(x, earlier)
            blocks = (end - start + (0 if states.AFTER_BLOCK else states.INTERVAL - 1)) // states.INTERVAL
            counts += tl.where(earlier < sequence, blocks, 0)
    return tl.sum(counts, 0)


@triton.jit
def store_checkpoint(x, states, state, first, done, length, head, values, keys, AFTER_BLOCK: tl.constexpr):
    """Call it before and after each stretch of rows. `done` counts the sequence's rows that `state` has seen."""
    if states.CHECKPOINT is not None and states.AFTER_BLOCK == AFTER_BLOCK:
        row = first + done // states.INTERVAL - (1 if AFTER_BLOCK else 0)
        if (done % states.INTERVAL == 0) & (done <= length) & (row >= 0) & (row < states.checkpoint_count):
            states.CHECKPOINT(
                states.checkpoint, state, row, head, values, keys, True, True, values < x.VALUE_DIM, keys < x.KEY_DIM
            )


@triton.jit
def zero_unused_rows(x, o, O: tl.constexpr, sequence, head, BV: tl.constexpr):  # noqa: E741
    """The first and the last sequence also write the output of the tokens before and after all sequences."""
    values = state_block(x, BV)[2] + tl.arange(0, BV)[:, None]
    if (sequence == 0) | (sequence == x.sequences - 1):
        for side in tl.static_range(2):
            start, end = span_of(x, x.sequences if side else tl.full((), -1, tl.int32))
            is_mine = sequence == (x.sequences - 1 if side else 0)
            for first in range(start // x.UPDATES, tl.where(is_mine, end // x.UPDATES, 0), 16):
                tokens = first + tl.arange(0, 16)[None, :]
                zeros = tl.zeros((values + tokens).shape, tl.float32)
                O(o, zeros, tokens, head, values, tokens < end // x.UPDATES, True, values < x.VALUE_DIM)


@triton.jit
def state_block(x, BV: tl.constexpr):
    """For kernels with a program for each sequence, head and block of value channels, which evolve independently."""
    BLOCKS: tl.constexpr = (x.VALUE_DIM + BV - 1) // BV
    program = tl.program_id(0)
    return program // BLOCKS // x.heads, program // BLOCKS % x.heads, program % BLOCKS * BV
