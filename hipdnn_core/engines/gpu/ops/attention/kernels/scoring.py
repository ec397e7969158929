"""From Q K^T to the scores: which of them are visible, `score_mod`, and dropout. Records are as in `rows`."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from ....codegen.kernels import philox

LOG2_E = tl.constexpr(1.4426950408889634)
LN_2 = tl.constexpr(0.6931471805599453)
HIDDEN = tl.constexpr(float("-inf"))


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
    left: Any = None
    right: Any = None
    factor: Any = None
    """Where scores are only scaled, by a positive number: that times log2(e). Maxima are then in units of ln(2)."""
    score: Any = None
    SCORE: Any = None
    """Otherwise, from Q K^T to the score."""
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
def score(scores, qk, batch, head, row, column, row_ok):
    """A bias is read up to the declared number of keys, whose known factors keep the loads wide."""
    return scores.SCORE(scores.score, qk, batch, head, row, column, True, True, row_ok, column < scores.keys)


@triton.jit
def drop(scores, x, batch, head, row, column, first_key, row_ok, column_ok, TRANSPOSED: tl.constexpr = False):
    """Dropout on a block whose keys start at a multiple of 4. TRANSPOSED has the keys down the rows."""
    if scores.SEED is not None:
        start = ((batch * scores.heads + head).to(tl.int64) * scores.queries + row) * tl.cdiv(scores.keys, 4)
        runs = first_key // 4 + tl.arange(0, column.numel // 4)[None, :]
        counter = (start.T if TRANSPOSED else start) + runs
        kept = (
            philox.uniform_runs(scores.SEED(scores.seed), scores.OFFSET(scores.offset), counter) >= scores.probability
        )
        x = tl.where(kept.T if TRANSPOSED else kept, x, 0.0)
    if scores.KEPT is not None:
        x = scores.KEPT(scores.kept, x, batch, head, row, column, True, True, row_ok, column_ok)
    return x


@triton.jit
def narrowed(record, x):
    if record.NARROW is not None:
        x = record.NARROW(record.narrow, x)
    return x


@triton.jit
def finite(row_max):
    """What to subtract from a row before exp: anything finite will do for a row that is all hidden."""
    return tl.where(row_max == HIDDEN, 0.0, row_max)
