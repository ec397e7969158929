"""What the attention kernels share: how operands are fetched and results stored, and which scores are visible.

A head size is cut into parts that are powers of two, such as 96 into 64 and 32, so a block of rows is a tuple of tiles.
In a record, `X` is a generated function and `x` its arguments; a field that is None is an option that is off.
A record that holds both records and other fields must have a compiled-in field after the last record. Otherwise
Triton 3.6 silently replaces the inner record's constants with None.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from ....codegen.kernels import philox

LOG2_E = tl.constexpr(1.4426950408889634)
LN_2 = tl.constexpr(0.6931471805599453)
HIDDEN = tl.constexpr(float("-inf"))


class Rows(NamedTuple):
    """A tensor that is read or written at (place, head, row, depth). A place is a batch, a ragged offset or a page.

    One that is absent has no ACCESS, since Triton cannot compare a whole record with None.
    """

    access: Any = None
    ACCESS: Any = None
    DEPTH: Any = None
    PARTS: Any = None
    """The start and the width of each."""
    GROUP: Any = 1
    """How many of Q's heads share one of its heads."""
    TYPE: Any = None
    """What the matrix units are given, if not what is read."""
    start: Any = None
    START: Any = None
    """From a batch to its ragged offset."""
    copies: Any = None
    """A descriptor for each part."""
    STEP: Any = 1
    """The places that make one step along a descriptor's first axis."""
    table: Any = None
    PAGE: Any = None
    pages: Any = None
    gain: Any = None
    GAIN: Any = None
    """What a result goes through before its amax is taken."""
    amax: Any = None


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
    """Otherwise, from the product to the score."""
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
def deal(program, blocks, owners, together):
    """A program's owner (a batch and a head) and block.

    Groups of owners go block by block, so that long blocks can all come before short ones.
    """
    first = program // (together * blocks) * together
    count, within = tl.minimum(owners - first, together), program % (together * blocks)
    return first + within % count, within // count


@triton.jit
def key_span(scores, sequence, first, end, BN: tl.constexpr):
    """The keys that any of the queries from `first` to `end` sees, from the start of a block."""
    low, high = tl.full((), 0, tl.int32), tl.where(first < sequence.queries, sequence.keys, 0)
    if scores.left is not None:
        low = tl.maximum(first + sequence.shift - scores.left + 1, 0) // BN * BN
    if scores.right is not None:
        high = tl.minimum(tl.minimum(end, sequence.queries) + sequence.shift + scores.right, high)
    return low, tl.maximum(low, high)


@triton.jit
def query_span(scores, sequence, first, end, BM: tl.constexpr):
    """The queries that see any of the keys from `first` to `end`, from the start of a block."""
    low, high = tl.full((), 0, tl.int32), tl.where(first < sequence.keys, sequence.queries, 0)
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
def visible(scores, sequence, row, column, first, RETREAT: tl.constexpr, FLIPPED: tl.constexpr):
    """Each line of the block gets its bounds, so that a score costs one comparison or two.

    FLIPPED has the keys down the rows. With RETREAT, what lies across the block before `first` has been seen already.
    """
    if FLIPPED:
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
def score(scores, product, batch, head, row, column, row_ok):
    """A bias is read up to the declared number of keys, whose known factors keep the loads wide."""
    return scores.SCORE(scores.score, product, batch, head, row, column, True, True, row_ok, column < scores.keys)


@triton.jit
def drop(scores, x, batch, head, row, column, first_key, row_ok, column_ok, FLIPPED: tl.constexpr = False):
    """Dropout on a block whose keys start at a multiple of 4. FLIPPED has the keys down the rows."""
    if scores.SEED is not None:
        start = ((batch * scores.heads + head).to(tl.int64) * scores.queries + row) * tl.cdiv(scores.keys, 4)
        runs = first_key // 4 + tl.arange(0, column.numel // 4)[None, :]
        counter = (start.T if FLIPPED else start) + runs
        kept = (
            philox.uniform_runs(scores.SEED(scores.seed), scores.OFFSET(scores.offset), counter) >= scores.probability
        )
        x = tl.where(kept.T if FLIPPED else kept, x, 0.0)
    if scores.KEPT is not None:
        x = scores.KEPT(scores.kept, x, batch, head, row, column, True, True, row_ok, column_ok)
    return x


@triton.jit
def narrowed(record, x):
    if record.NARROW is not None:
        x = record.NARROW(record.narrow, x)
    return x


@triton.jit
def finite(top):
    """What to subtract from a row before exp: anything finite will do for a row that is all hidden."""
    return tl.where(top == HIDDEN, 0.0, top)


@triton.jit
def place_of(x, batch):
    if x.START is not None:
        batch = x.START(x.start, batch, True)
    return batch


@triton.jit
def depths(x, PART: tl.constexpr):
    return x.PARTS[PART][0] + tl.arange(0, x.PARTS[PART][1])[None, :]


@triton.jit
def read(x, place, head, row, ok):
    """`row` and `ok` are columns, and so may `place` and `head` be. Rows that are not `ok` are zero."""
    tiles = ()
    for part in tl.static_range(len(x.PARTS)):
        depth = depths(x, part)
        tile = x.ACCESS(x.access, place, head // x.GROUP, row, depth, True, True, ok, depth < x.DEPTH)
        tiles += (tile if x.TYPE is None else tile.to(x.TYPE),)
    return tiles


@triton.jit
def fetch(x, place, head, start, length, COUNT: tl.constexpr):
    """COUNT rows from `start` on, of a sequence of this length. The copy engine knows only where the tensor ends."""
    row = start + tl.arange(0, COUNT)[:, None]
    ok = row < length
    if x.PAGE is not None:
        if x.PAGE % COUNT == 0:
            page = x.table.ACCESS(x.table.access, place, 0, start // x.PAGE, 0, True, True, start < length, True)
            start %= x.PAGE
            row = tl.multiple_of(start, COUNT) + tl.arange(0, COUNT)[:, None]
        else:
            page = x.table.ACCESS(x.table.access, place, 0, row // x.PAGE, 0, True, True, ok, True)
            row %= x.PAGE
        place = tl.minimum(tl.maximum(page, 0), x.pages - 1).to(tl.int32)
    if x.copies is None:
        tiles = read(x, place, head, row, ok)
    else:
        tiles = ()
        for part in tl.static_range(len(x.PARTS)):
            at = (place // x.STEP).to(tl.int32), head // x.GROUP, start, x.PARTS[part][0]
            tile = x.copies[part].load(at).reshape(COUNT, x.PARTS[part][1])
            tiles += (tile if x.TYPE is None else tile.to(x.TYPE),)
    return tiles


@triton.jit
def sequence_place(x, batch):
    """Where `fetch` finds a sequence: for a paged tensor, in its table."""
    return place_of(x if x.PAGE is None else x.table, batch)


@triton.jit
def zeros(x, COUNT: tl.constexpr):
    tiles = ()
    for part in tl.static_range(len(x.PARTS)):
        tiles += (tl.zeros((COUNT, x.PARTS[part][1]), tl.float32),)
    return tiles


@triton.jit
def scaled(tiles, factor):
    result = ()
    for part in tl.static_range(len(tiles)):
        result += (tiles[part] * factor,)
    return result


@triton.jit
def inner(a, b, PRECISION: tl.constexpr):
    """Each row of `a` with each row of `b`."""
    total = tl.dot(a[0], b[0].T, input_precision=PRECISION)
    for part in tl.static_range(1, len(a)):
        total = tl.dot(a[part], b[part].T, total, input_precision=PRECISION)
    return total


@triton.jit
def add_weighted(totals, weights, rows, PRECISION: tl.constexpr):
    """The weights are rounded to the type of the rows."""
    result = ()
    for part in tl.static_range(len(totals)):
        result += (tl.dot(weights.to(rows[0].dtype), rows[part], totals[part], input_precision=PRECISION),)
    return result


@triton.jit
def magnitude(x):
    """As bits, which order as the numbers do, with NaN above them all."""
    zero = tl.program_id(2).to(tl.float32)  # one that no compiler can fold: see `Epilogue.needs_barrier`
    return (x + zero).to(tl.int32, bitcast=True) & 0x7FFFFFFF


@triton.jit
def raise_amax(amax, magnitudes):
    tl.atomic_max(amax.to(tl.pointer_type(tl.int32), bitcast=True), tl.max(magnitudes), sem="relaxed")


@triton.jit
def write(x, tiles, batch, head, row, length, most):
    """A dense result has `most` rows, and a ragged one only the sequence's own."""
    if x.ACCESS is not None:
        place, ok = place_of(x, batch), row < (most if x.START is None else length)
        for part in tl.static_range(len(tiles)):
            tile, depth = tiles[part], depths(x, part)
            if x.GAIN is not None:
                tile = x.GAIN(x.gain, tile)
            if x.amax is not None:
                raise_amax(x.amax, magnitude(tile))
            x.ACCESS(x.access, tile, place, head // x.GROUP, row, depth, True, True, ok, depth < x.DEPTH)
