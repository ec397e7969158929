"""How attention's kernels fetch rows of their operands, multiply them, and store rows of their results.

head_dim is cut into chunks that are powers of two, such as 96 into 64 and 32, so a block of rows is a tuple of tiles.
In a record, `X` is a generated function and `x` its arguments; a field that is None is an option that is off.
A record that holds both records and other fields must have a compiled-in field after the last record. Otherwise
Triton 3.6 silently replaces the inner record's constants with None.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl


class Rows(NamedTuple):
    """A tensor that is read or written at (base, head, row, column). A base is a batch, a ragged offset or a page.

    One that is absent has no ACCESS, since Triton cannot compare a whole record with None.
    """

    access: Any = None
    ACCESS: Any = None
    HEAD_DIM: Any = None
    CHUNKS: Any = None
    """The start and the width of each."""
    GROUP: Any = 1
    """GQA: how many query heads share one of its heads."""
    TYPE: Any = None
    """What the matrix units are given, if not what is read."""
    PADDED: Any = False
    """Whether zeros follow each sequence, up to the end of any block."""
    K_MAJOR: Any = False
    """Whether the rows are the innermost axis, and lie `in_operand_order`."""
    start: Any = None
    START: Any = None
    """From a batch to its ragged offset."""
    descriptors: Any = None
    """For TMA, one for each chunk."""
    STEP: Any = 1
    """The bases that make one step along a descriptor's first axis."""
    table: Any = None
    PAGE: Any = None
    pages: Any = None
    gain: Any = None
    GAIN: Any = None
    """What a result goes through before its amax is taken."""
    amax: Any = None


@triton.jit
def base_of(x, batch):
    if x.START is not None:
        batch = x.START(x.start, batch, True)
    return batch


@triton.jit
def sequence_base(x, batch):
    """Where `fetch` finds a sequence: for a paged tensor, in its page table."""
    return base_of(x if x.PAGE is None else x.table, batch)


@triton.jit
def columns(x, CHUNK: tl.constexpr):
    return x.CHUNKS[CHUNK][0] + tl.arange(0, x.CHUNKS[CHUNK][1])[None, :]


@triton.jit
def _read_columns(x, base, head, row, ok, column):
    tile = x.ACCESS(x.access, base, head // x.GROUP, row, column, True, True, ok, column < x.HEAD_DIM)
    return tile if x.TYPE is None else tile.to(x.TYPE)


@triton.jit
def read(x, base, head, row, ok):
    """`row` and `ok` are columns, and so may `base` and `head` be. Rows that are not `ok` are zero."""
    tiles = ()
    for chunk in tl.static_range(len(x.CHUNKS)):
        tiles += (_read_columns(x, base, head, row, ok, columns(x, chunk)),)
    return tiles


@triton.jit
def fetch(x, base, head, start, length, COUNT: tl.constexpr):
    """COUNT rows from `start` on, of a sequence of this length, which is None if they are known to be inside.

    TMA knows only where the tensor ends.
    """
    row = start + tl.arange(0, COUNT)[:, None]
    ok = True if length is None or x.PADDED else row < length
    if x.PAGE is not None:
        if x.PAGE % COUNT == 0:
            is_inside = True if length is None else start < length
            page = x.table.ACCESS(x.table.access, base, 0, start // x.PAGE, 0, True, True, is_inside, True)
            start %= x.PAGE
            row = tl.multiple_of(start, COUNT) + tl.arange(0, COUNT)[:, None]
        else:
            page = x.table.ACCESS(x.table.access, base, 0, row // x.PAGE, 0, True, True, ok, True)
            row %= x.PAGE
        base = tl.minimum(tl.maximum(page, 0), x.pages - 1).to(tl.int32)
    if x.descriptors is None:
        tiles = read(x, base, head, row, ok)
    else:
        tiles = ()
        for chunk in tl.static_range(len(x.CHUNKS)):
            outer = (base // x.STEP).to(tl.int32)
            if x.K_MAJOR:
                tile = x.descriptors[chunk].load((outer, head // x.GROUP, x.CHUNKS[chunk][0], start))
                tile = tile.reshape(x.CHUNKS[chunk][1], COUNT).T
            else:
                tile = x.descriptors[chunk].load((outer, head // x.GROUP, start, x.CHUNKS[chunk][0]))
                tile = tile.reshape(COUNT, x.CHUNKS[chunk][1])
            tiles += (tile if x.TYPE is None else tile.to(x.TYPE),)
    return tiles


@triton.jit
def in_operand_order(tile):
    """Reorders each 16 columns so that a GEMM's result becomes an 8-bit left operand without leaving its threads.

    A thread has two pairs of the result's columns, 8 apart, and needs four neighbours.
    """
    M: tl.constexpr = tile.shape[0]
    N: tl.constexpr = tile.shape[1]
    return tile.reshape(M, N // 16, 2, 4, 2).permute(0, 1, 3, 2, 4).reshape(M, N)


@triton.jit
def zeros(x, COUNT: tl.constexpr):
    tiles = ()
    for chunk in tl.static_range(len(x.CHUNKS)):
        tiles += (tl.zeros((COUNT, x.CHUNKS[chunk][1]), tl.float32),)
    return tiles


@triton.jit
def scaled(tiles, factor):
    result = ()
    for chunk in tl.static_range(len(tiles)):
        result += (tiles[chunk] * factor,)
    return result


@triton.jit
def kept_rows(tiles, ok):
    """The other rows are zero, whatever they held."""
    result = ()
    for chunk in tl.static_range(len(tiles)):
        result += (tl.where(ok, tiles[chunk], 0.0),)
    return result


@triton.jit
def inner(a, b, PRECISION: tl.constexpr):
    """Each row of `a` with each row of `b`, as in Q K^T."""
    acc = tl.dot(a[0], b[0].T, input_precision=PRECISION)
    for chunk in tl.static_range(1, len(a)):
        acc = tl.dot(a[chunk], b[chunk].T, acc, input_precision=PRECISION)
    return acc


@triton.jit
def inner_in_steps(a, a_base, a_row, a_ok, b, b_base, b_row, b_ok, head, PRECISION: tl.constexpr):
    """`inner` of operands that are read a few columns at a time, and so take few registers at any head_dim."""
    STEP: tl.constexpr = 64 if a.HEAD_DIM > 64 else 32  # a loop of one step would vanish, and its loads be hoisted
    acc = tl.zeros((a_row.numel, b_row.numel), tl.float32)
    for first in tl.range(0, a.HEAD_DIM, STEP, num_stages=1):
        column = first + tl.arange(0, STEP)[None, :]
        a_tile = _read_columns(a, a_base, head, a_row, a_ok, column)
        acc = tl.dot(a_tile, _read_columns(b, b_base, head, b_row, b_ok, column).T, acc, input_precision=PRECISION)
    return acc


@triton.jit
def add_weighted(acc, weights, tiles, PRECISION: tl.constexpr, HALF_UP: tl.constexpr):
    """As in O += P V. The weights are rounded to the type of the tiles, and with HALF_UP ties go away from zero."""
    if HALF_UP and tiles[0].dtype == tl.bfloat16:
        bits = weights.to(tl.uint32, bitcast=True) + 0x8000
        weights = (bits >> 16).to(tl.uint16).to(tl.bfloat16, bitcast=True)
    result = ()
    for chunk in tl.static_range(len(acc)):
        result += (tl.dot(weights.to(tiles[0].dtype), tiles[chunk], acc[chunk], input_precision=PRECISION),)
    return result


@triton.jit
def magnitude(x):
    """As bits, which order as the numbers do, with NaN above them all."""
    zero = tl.program_id(2).to(tl.float32)  # one that no compiler can fold: see `Epilogue.hides_results`
    return (x + zero).to(tl.int32, bitcast=True) & 0x7FFFFFFF


@triton.jit
def raise_amax(amax, magnitudes):
    tl.atomic_max(amax.to(tl.pointer_type(tl.int32), bitcast=True), tl.max(magnitudes), sem="relaxed")


@triton.jit
def write(x, tiles, batch, head, row, length, most):
    """A dense result has `most` rows, and a ragged one only the sequence's own."""
    if x.ACCESS is not None:
        base = base_of(x, batch)
        ok = row < (most if x.START is None else length)
        for chunk in tl.static_range(len(tiles)):
            tile = tiles[chunk]
            column = columns(x, chunk)
            if x.GAIN is not None:
                tile = x.GAIN(x.gain, tile, batch, head, True, True)
            if x.amax is not None:
                raise_amax(x.amax, magnitude(tile))
            x.ACCESS(x.access, tile, base, head // x.GROUP, row, column, True, True, ok, column < x.HEAD_DIM)
