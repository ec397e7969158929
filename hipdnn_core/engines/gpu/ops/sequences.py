"""Batches of sequences whose offsets and lengths are on the device. The expressions here vary along the batch."""

from dataclasses import replace

from ....graph.tensor import TensorAttributes
from ....graph.traced import gcd
from ....graph.types import DataType
from ..codegen.accessors import Space
from ..fusion.planner import Planner
from ..ir.expressions import Epilogue, Expr, Truncate, apply, load, maximum, minimum, number, where
from ..ir.launch import Fused
from ..ir.primitives import Op
from ..ir.views import View

_ANY_BATCH = (2,)
"""The dims of a value for each sequence. The code is the same for every batch above 1."""


class _Unaligned(View):
    @property
    def vector(self) -> int:
        return 1

    def fits_descriptor(self, contiguous_axis: int) -> bool:
        return False


def unaligned(view: View) -> View:
    """Promises nothing of its strides, which follow the lengths, so that other lengths need no other code."""
    return _Unaligned(**vars(view))


def is_ragged(tensor: TensorAttributes) -> bool:
    return tensor.ragged_offset is not None and not tensor.is_virtual


def per_sequence(value: Expr) -> Fused:
    """`X(x, batch, mask)` gives the value for that sequence."""
    return Space(_ANY_BATCH, [0], uniform=1).mapper(Epilogue(_ANY_BATCH), value)


def entry(planner: Planner, tensor: TensorAttributes, skipped: int = 0) -> Expr:
    """Entry batch + `skipped` of a list of lengths, offsets or indices, as an INT64."""
    view = planner.view(tensor)
    step = view.strides[view.dims.index(tensor.volume)]
    entries = replace(view, dims=_ANY_BATCH, strides=(step,), offset=view.offset + skipped * step)
    return load(unaligned(entries)).to(DataType.INT64)


def ragged_offset(planner: Planner, tensor: TensorAttributes, skipped: int = 0) -> Expr:
    """Where sequence batch + `skipped` of a ragged tensor starts, in elements."""
    assert tensor.ragged_offset is not None
    return entry(planner, tensor.ragged_offset, skipped) * number(tensor.ragged_offset_multiplier, DataType.INT64)


def ragged_length(planner: Planner, tensor: TensorAttributes, token_stride: int) -> Expr:
    elements = ragged_offset(planner, tensor, 1) - ragged_offset(planner, tensor)
    return elements // number(token_stride, DataType.INT64)


def cumulative_length(planner: Planner, cu_seqlens: TensorAttributes) -> Expr:
    return entry(planner, cu_seqlens, 1) - entry(planner, cu_seqlens)


def clamped(length: Expr, most: Expr) -> Expr:
    """As an INT32 from 0 to `most`, so that a bad length on the device cannot lead outside a buffer."""
    return Truncate(DataType.INT32, (minimum(maximum(length, 0), most),))


def group_rows(planner: Planner, offsets: TensorAttributes, group: Expr, rows: int) -> tuple[Expr, Expr]:
    """The first row of a group and the one after its last, as INT64s that lie in order within the rows."""
    view, count = planner.view(offsets), number(offsets.volume, DataType.INT32)
    first_entry, step = replace(view, dims=(1,), strides=(0,)), number(view.strides[0], DataType.INT64)
    most = number(rows, DataType.INT64)

    def start_of(index: Expr) -> Expr:
        offset = load(first_entry, minimum(index, count - 1) * step).to(DataType.INT64)
        return where(index < count, minimum(maximum(offset, 0), most), most)

    start = start_of(group)
    return start, maximum(start_of(group + 1), start)


def ragged_view(planner: Planner, tensor: TensorAttributes, view: View) -> tuple[View, Expr, int]:
    """From a ragged tensor's view as (batch, head, token, column) to one whose first coordinate counts elements, that
    coordinate for each sequence, and a number that divides it."""
    strides = [stride for count, stride in zip(view.dims[1:3], view.strides[1:3]) if count > 1]
    step = int(gcd(view.vector, 8 * view.alignment // view.bits, view.dims[3], *strides))
    by_element = replace(view, dims=(*_ANY_BATCH, *view.dims[1:]), strides=(1, *view.strides[1:]))
    return by_element, apply(Op.MULTIPLE_OF, ragged_offset(planner, tensor), step), step
