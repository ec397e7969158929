"""From Q K^T to the scores: which of them are visible, `score_mod`, and dropout. Records are as in `rows`."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from ....codegen.kernels import philox

LOG2_E = tl.constexpr(1.4426950408889634)
HIDDEN = tl.constexpr(float("-inf"))
MASK_BITS = tl.constexpr(16)


class Scores(NamedTuple):
    """All that decides the matrix of scores."""

    batch: Any
    heads: Any
    queries: Any
    keys: Any
    count_queries: Any
    COUNT_QUERIES: Any
    count_keys: Any
    COUNT_KEYS: Any
    BOTTOM_RIGHT: Any
    PRECISION: Any
    FUSED: Any
    """Whether the softmax may scale a score and subtract the maximum in one fused multiply-add."""
    ONLY_SCALED: Any
    """Whether nothing is added to the scores, and no `score_mod` changes them."""
    scale: Any
    """What a score is still to be multiplied by: the attention scale, or 1 if SCORE applies that."""
    factor: Any
    """The scale times log2(e). It is positive and below 2."""
    exact_factor: Any
    """The largest power of two that is not above the factor."""
    left: Any = None
    right: Any = None
    score: Any = None
    SCORE: Any = None
    """From Q K^T to the score, where that takes more than the scale."""
    shown: Any = None
    SHOWN: Any = None
    """The block mask's bit."""
    seed: Any = None
    SEED: Any = None
    offset: Any = None
    OFFSET: Any = None
    probability: Any = None
    kept: Any = None
    KEPT: Any = None
    """Multiplies by the caller's dropout mask and by the scale for what dropout keeps."""
    narrow: Any = None
    NARROW: Any = None
    """Scales the softmax and rounds it to fp8."""


class Sequence(NamedTuple):
    batch: Any
    queries: Any
    keys: Any
    shift: Any


@triton.jit
def sequence_of(scores, batch):
    queries = scores.COUNT_QUERIES(scores.count_queries, batch, True)
    keys = scores.COUNT_KEYS(scores.count_keys, batch, True)
    return Sequence(batch, queries, keys, keys - queries if scores.BOTTOM_RIGHT else tl.full((), 0, tl.int32))


@triton.jit
def schedule(program, blocks, heads, in_flight):
    """A program's head, counted over the batch, and its block.

    Groups of `in_flight` heads go block by block, so that long blocks can all come before short ones.
    """
    first = program // (in_flight * blocks) * in_flight
    count = tl.minimum(heads - first, in_flight)
    within = program % (in_flight * blocks)
    return first + within % count, within // count


@triton.jit
def key_span(scores, sequence, first, end, BN: tl.constexpr):
    """The keys that any of the queries from `first` to `end` sees, from the start of a block."""
    low = tl.full((), 0, tl.int32)
    high = tl.where(first < sequence.queries, sequence.keys, 0)
    if scores.left is not None:
        low = tl.maximum(first + sequence.shift - scores.left + 1, 0) // BN * BN
    if scores.right is not None:
        high = tl.minimum(tl.minimum(end, sequence.queries) + sequence.shift + scores.right, high)
    return low, tl.maximum(low, high)


@triton.jit
def inner_keys(scores, sequence, first, end, low, high, BN: tl.constexpr):
    """Of the blocks of keys from `low` to `high`, those that need no mask for the queries from `first` to `end`.

    Rows past the sequence's end do not count, so the caller must discard their results.
    """
    inner_low, inner_high = low, sequence.keys
    if scores.left is not None:
        inner_low = tl.cdiv(tl.maximum(tl.minimum(end, sequence.queries) + sequence.shift - scores.left, low), BN) * BN
        inner_low = tl.minimum(inner_low, tl.cdiv(high, BN) * BN)
    if scores.right is not None:
        inner_high = tl.minimum(first + sequence.shift + scores.right + 1, inner_high)
    return inner_low, tl.maximum(tl.minimum(inner_high, high) // BN * BN, inner_low)


@triton.jit
def query_span(scores, sequence, first, end, BM: tl.constexpr):
    """The queries that see any of the keys from `first` to `end`, from the start of a block."""
    low = tl.full((), 0, tl.int32)
    high = tl.where(first < sequence.keys, sequence.queries, 0)
    if scores.right is not None:
        low = tl.maximum(first - sequence.shift - scores.right, 0) // BM * BM
    if scores.left is not None:
        high = tl.minimum(tl.minimum(end, sequence.keys) - sequence.shift + scores.left - 1, high)
    return low, tl.maximum(low, high)


@triton.jit
def is_edge(scores, sequence, first_query, query_end, first_key, key_end):
    """Whether any score of this block is hidden."""
    edge = (query_end > sequence.queries) | (key_end > sequence.keys)
    if scores.left is not None:
        edge |= first_key - sequence.shift < query_end - scores.left
    if scores.right is not None:
        edge |= key_end - 1 - sequence.shift > first_query + scores.right
    return edge


@triton.jit
def visible(scores, sequence, row, column, first, RETREAT: tl.constexpr, TRANSPOSED: tl.constexpr):
    """Each line of the block gets its bounds, so that a score costs one comparison or two.

    TRANSPOSED has the keys down the rows. With RETREAT, what lies across the block before `first` was seen before.
    """
    if TRANSPOSED:
        seen = row < tl.where(column < sequence.keys, sequence.queries, 0)
        if scores.left is not None:
            seen &= row < tl.minimum(column, sequence.keys) - sequence.shift + scores.left
        if scores.right is not None:
            seen &= row >= tl.maximum(column - sequence.shift - scores.right, first)
        elif RETREAT:
            seen &= row >= first
    else:
        end = sequence.keys
        if scores.right is not None:
            end = tl.minimum(tl.minimum(row, sequence.queries - 1) + sequence.shift + scores.right + 1, end)
        seen = column < tl.where(row < sequence.queries, end, 0)
        if scores.left is not None:
            seen &= column >= tl.maximum(row + sequence.shift - scores.left + 1, first)
        elif RETREAT:
            seen &= column >= first
    return seen


@triton.jit
def score(scores, s, batch, head, row, column, row_ok):
    """From Q K^T. A bias is read up to the declared number of keys, whose known factors keep the loads wide."""
    if scores.SCORE is not None:
        s = scores.SCORE(scores.score, s, batch, head, row, column, True, True, row_ok, column < scores.keys)
    return s


@triton.jit
def draw_mask(scores, batch, head, row, first_key, BN: tl.constexpr, TRANSPOSED: tl.constexpr = False):
    """Which of BN keys dropout keeps, from a multiple of 4 on, as words of MASK_BITS.

    One Philox call serves four keys, which the matrix units' layout spreads over several threads. So each thread draws
    for a run of keys of its own, and only the words change hands. TRANSPOSED has the keys down the rows.
    """
    words = tl.zeros((1, 1), tl.int32)
    if scores.SEED is not None:
        start = ((batch * scores.heads + head).to(tl.int64) * scores.queries + row) * tl.cdiv(scores.keys, 4)
        runs = first_key // 4 + tl.arange(0, BN // MASK_BITS) * (MASK_BITS // 4)
        counter = start + (runs[:, None] if TRANSPOSED else runs[None, :])
        seed, offset = scores.SEED(scores.seed), scores.OFFSET(scores.offset)
        words = philox.at_least(seed, offset, counter, scores.probability, MASK_BITS)
    return words


@triton.jit
def drop(scores, x, words, batch, head, row, column, row_ok, column_ok, TRANSPOSED: tl.constexpr = False):
    """Dropout on a block, with the `words` of `draw_mask`."""
    if scores.SEED is not None:
        bit = 1 << tl.arange(0, MASK_BITS)
        kept = words[:, None, :] & bit[None, :, None] if TRANSPOSED else words[:, :, None] & bit[None, None, :]
        x = tl.where(kept.reshape(x.shape) != 0, x, 0.0)
    if scores.KEPT is not None:
        x = scores.KEPT(scores.kept, x, batch, head, row, column, True, True, row_ok, column_ok)
    return x


@triton.jit
def narrowed(record, x):
    if record.NARROW is not None:
        x = record.NARROW(record.narrow, x)
    return x
