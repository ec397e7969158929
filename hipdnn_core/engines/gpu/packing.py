"""Outputs of 1 or 4 bits. A kernel stores them a byte each, and pointwise work then packs whole bytes.

A direct store needs atomics, since the other elements of its byte may belong to another program.
"""

from dataclasses import replace

from ...graph.layout import stride_order
from ...graph.types import DataType
from .expressions import Expr, apply, load
from .memory import View, temporary

# The type that loads the elements of one byte at once, and the arithmetic that packs them.
_WORDS = {
    1: (DataType.INT64, "({0} * 0x0102040810204080 >> 56).to(tl.uint8)"),
    4: (DataType.HALF, "narrow.pack_halves({0}.to(tl.int16, bitcast=True))"),
}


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
    word, template = _WORDS[bits]
    return apply(template, DataType.UINT8, load(replace(temporary(target.dims, word), buffer=spread.buffer)))
