"""Which operands of a convolution are first copied to the workspace for fast loads, and how they lie there."""

from dataclasses import replace

from .....graph.layout import Shape, packed_strides
from .....graph.tensor import DEFAULT_ALIGNMENT, TensorAttributes
from .....graph.types import DataType
from ...configs.conv import NARROWEST_LOAD
from ...configs.mma import Arithmetic
from ...fusion.planner import Planner
from ...ir.expressions import Expr, apply, index_along, load, minimum, number, where
from ...ir.primitives import Op
from ...ir.scalars import cdiv, power_of_two
from ...ir.views import temporary
from ...ir.windows import Window
from ..gemm.staging import WORTH_A_COPY, padded_strides
from .addressing import tma_image, tma_view

_LEAST_WORK = 2**24
"""In multiplications. Below it, a copy's launch costs more than slow loads."""
_FEWEST_CHANNELS = 8
"""Fewer do not fill a wide load in any layout."""


def _is_worth_a_copy(planner: Planner, volume: int, window: Window) -> bool:
    work = window.places * window.groups * window.taps * window.c_in * window.c_out
    return not planner.minimal_workspace and work >= _LEAST_WORK and work >= volume * WORTH_A_COPY


def _padded_channels(planner: Planner, image: TensorAttributes, dtype: DataType, window: Window) -> int:
    """The channels that the kernel should see: 4 for 3, say, so that a pixel takes one load and not three."""
    channels, vector = image.dims[1], 8 * DEFAULT_ALIGNMENT // dtype.bits
    loads_well = channels == 1 or channels * dtype.bits % (8 * NARROWEST_LOAD) == 0
    if loads_well or window.groups * window.merged > 1 or not _is_worth_a_copy(planner, image.volume, window):
        return channels
    return power_of_two(channels) if channels < vector else cdiv(channels, vector) * vector


def _with_zeros(planner: Planner, tensor: TensorAttributes, dtype: DataType, axis: int, count: int) -> Expr:
    """A copy in which zeros bring this axis to `count`, and it is innermost."""
    source, last = planner.view(tensor, planner.value(tensor).narrowest.dtype), tensor.dims[axis] - 1
    dims = (*tensor.dims[:axis], count, *tensor.dims[axis + 1 :])
    index = index_along(axis, dims)
    longer = replace(source, dims=dims)
    offset_type = DataType.INT64 if longer.is_wide else DataType.INT32
    back_to_last = minimum(last - index, 0).to(offset_type) * number(source.strides[axis], offset_type)
    value = load(longer, back_to_last).to(dtype)
    copy = temporary(dims, dtype, padded_strides(dims, axis, dtype, cdiv(dtype.bits, 8)))
    planner.store(where(index > last, apply(Op.ZEROS_LIKE, value), value), copy)
    return load(copy)


def staged_image(planner: Planner, tensor: TensorAttributes, dtype: DataType, window: Window) -> tuple[Expr, Shape]:
    """Channels last and with more channels, where that pays. The second result is its dims."""
    value, dims = planner.read(tensor).to(dtype), tensor.dims
    channels = _padded_channels(planner, tensor, dtype, window)
    if channels > dims[1]:
        return _with_zeros(planner, tensor, dtype, 1, channels), (dims[0], channels, *dims[2:])
    if channels < _FEWEST_CHANNELS or not _is_worth_a_copy(planner, tensor.volume, window):
        return value, dims
    if window.flattened and dtype.bits == 16 and tma_view(value.view, dims, [[0], [1], [*range(2, len(dims))]]):
        return value, dims  # no tap shifts the pixels, so the loads are wide along them
    strides = padded_strides(dims, 1, dtype, DEFAULT_ALIGNMENT)
    return load(planner.view(tensor, dtype, lambda view: bool(tma_image(window, view, dims)), strides)), dims


def _grouped(w: Expr, dims: Shape, groups: int, is_dgrad: bool) -> tuple[Expr, Shape]:
    """With the dims (group, c_out, c_in, taps...)."""
    split = groups, dims[0] // groups, *dims[1:]
    order = 0, *((2, 1) if is_dgrad else (1, 2)), *range(3, len(split))
    grouped = w.reindexed(dims, lambda leaf: (found := leaf.reshaped(split)) and found.transposed(order))
    assert grouped is not None
    return grouped, tuple(split[axis] for axis in order)


def staged_filter(planner: Planner, tensor: TensorAttributes, dtype: DataType, window: Window) -> tuple[Expr, Shape]:
    """With the dims (group, c_out, c_in, taps...) of the window."""
    w, dims = _grouped(planner.read(tensor).to(dtype), tensor.dims, window.groups * window.merged, window.is_dgrad)
    if window.merged > 1:
        return _block_diagonal(planner, w, dims, window.merged)
    if window.c_in > dims[2]:
        padded = _with_zeros(planner, tensor, dtype, 0 if window.is_dgrad else 1, window.c_in)
        assert padded.view is not None
        return _grouped(padded, padded.view.dims, 1, window.is_dgrad)
    fast_axes = (2, 1) if dtype.bits == 16 or planner.target.transposes_any_operand else (2,)
    loads_fast = w.view is not None and any(w.view.fits_descriptor(axis) for axis in fast_axes)
    if loads_fast or window.c_in < _FEWEST_CHANNELS or not _is_worth_a_copy(planner, tensor.volume, window):
        return w, dims
    return _block_diagonal(planner, w, dims, 1)


def _block_diagonal(planner: Planner, w: Expr, dims: Shape, merged: int) -> tuple[Expr, Shape]:
    """A copy with c_in innermost, in which each run of `merged` groups is one group."""
    groups, c_out, c_in, *taps = dims
    whole = groups // merged, merged * c_out, merged * c_in, *taps
    copy = temporary(whole, w.dtype, padded_strides(whole, 2, w.dtype, DEFAULT_ALIGNMENT))
    blocks = groups // merged, merged, c_out, merged, c_in, *taps
    value = w.reindexed(dims, lambda leaf: leaf.reshaped((*blocks[:3], 1, *blocks[4:])))
    place = copy.reshaped(blocks)
    assert value is not None and place is not None
    if merged > 1:
        on_diagonal = index_along(1, blocks).equals(index_along(3, blocks))
        value = where(on_diagonal, value, apply(Op.ZEROS_LIKE, value))
    planner.store(value, place)
    return load(copy), whole


def depthwise_filter(
    planner: Planner, tensor: TensorAttributes, arithmetic: Arithmetic, window: Window, is_nchw: bool
) -> tuple[Expr, Shape]:
    """With the dims (group, c_out, c_in, taps...). A copy has the accumulator's type, and its groups innermost."""
    w, dims = _grouped(planner.read(tensor).to(arithmetic.b), tensor.dims, window.groups, window.is_dgrad)
    if is_nchw or not _is_worth_a_copy(planner, tensor.volume, window):
        return w, dims
    copy = temporary(dims, arithmetic.accumulator, packed_strides(dims, (*range(2, len(dims)), 0, 1)))
    planner.store(w, copy)
    return load(copy), dims
