"""Outputs of 1 or 4 bits. A kernel stores them a byte each, and pointwise work then packs whole bytes.

A direct store needs atomics, since the other elements of its byte may belong to another program.
"""

from dataclasses import replace

from ....graph.layout import stride_order
from ....graph.types import DataType
from ..ir.expressions import Expr, apply, load
from ..ir.primitives import Op
from ..ir.views import View, temporary

# The type that loads the elements of one byte at once, and the operation that packs them.
_WORDS = {1: (DataType.INT64, Op.PACK_BITS), 4: (DataType.HALF, Op.PACK_NIBBLES)}


def whole_bytes(view: View) -> View | None:
    """The bytes of a view of narrow elements, unless it shares some with what is not its own."""
    per_byte, runs = 8 // view.bits, view.runs(stride_order(view.dims, view.strides))
    if per_byte < 2 or not runs or runs[-1][1] != 1:
        return None
    counts, steps = zip(*runs)
    if any(number % per_byte for number in (view.offset, counts[-1], *steps[:-1])):
        return None
    dims, strides = (*counts[:-1], counts[-1] // per_byte), (*(step // per_byte for step in steps[:-1]), 1)
    return replace(view, dims=dims, strides=strides, offset=view.offset // per_byte, dtype=DataType.UINT8, bits=8)


def packed(spread: View, target: View, bits: int) -> Expr:
    """The bytes of `target`, from a temporary that has a byte for each element, in the same order and without gaps."""
    word, op = _WORDS[bits]
    return apply(op, load(replace(temporary(target.dims, word), buffer=spread.buffer)))
