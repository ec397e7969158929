"""Where each block's scale lies."""

from collections.abc import Sequence
from dataclasses import replace

from .....graph.tensor import TensorAttributes
from .....graph.types import DataType
from .....ops.quantization import ScaleOrder
from ...fusion.planner import Planner
from ...ir.expressions import Expr, Scalar, index_along, load
from ...ir.launch import stride
from ...ir.scalars import Number
from ...ir.views import View


def in_index_order(
    view: View, scale: TensorAttributes, blocks: Sequence[int], joined: bool = False
) -> tuple[View, list[list[int]]]:
    """The scales as a view with each at its own index, and for each of their axes, the view's axes that make it up."""
    rank = len(scale.dims)
    if not scale.reordering or 0 in scale.dims:
        return view, [[axis] for axis in range(rank)]
    order = ScaleOrder.of(scale, blocks, joined)
    tiled = view.transposed(order.to_memory).reshaped(order.tiled)
    assert tiled is not None
    cut = rank + 1 if order.untile[rank - 2] == rank - 2 else rank  # rows are made of three axes, and columns of two
    parts = [list(range(rank - 2, cut)), list(range(cut, rank + 3))]
    return tiled.transposed(order.untile), [[axis] for axis in range(rank - 2)] + parts


def element_scales(
    planner: Planner, scale: TensorAttributes, blocks: Sequence[int], dims: Sequence[int], joined: bool = False
) -> Expr:
    """The scale of each element of a tensor of these dims, in the scales' type. Any later step can compute it."""
    if scale.volume == 1:
        return planner.read(scale)
    return spread_scales(stored_scales(planner, scale, joined), scale, blocks, dims, joined)


def stored_scales(planner: Planner, scale: TensorAttributes, joined: bool = False) -> View:
    tiled = slice(0 if joined else -2, None) if scale.reordering else slice(0)  # the axes whose strides must stay
    return planner.view(scale, fits=lambda view: view.strides[tiled] == scale.strides[tiled], strides=scale.strides)


def spread_scales(
    stored: View, scale: TensorAttributes, blocks: Sequence[int], dims: Sequence[int], joined: bool = False
) -> Expr:
    view, parts = in_index_order(stored, scale, blocks, joined)
    index_type = DataType.INT64 if view.is_wide else DataType.INT32
    direct = list(stored.dims)
    terms: list[Expr] = []
    for axis, (block, part) in enumerate(zip(blocks, parts)):
        if len(part) == 1 and (block == 1 or scale.dims[axis] == 1):
            direct[axis] = min(direct[axis], dims[axis])
            continue
        direct[axis] = 1
        along = index_along(axis, dims)
        index = along.to(max(along.dtype, index_type, key=lambda dtype: dtype.bits)) // block
        *inner, outermost = reversed(part)
        for piece in inner:
            terms.append(index % view.dims[piece] * view.strides[piece])
            index //= view.dims[piece]
        terms.append(index * _stride(view, outermost, index_type))
    shift = sum(terms[1:], terms[0]) if terms else None
    strides = tuple(view.strides[part[0]] if len(part) == 1 else step for part, step in zip(parts, stored.strides))
    return load(replace(stored, dims=tuple(direct), strides=strides), shift)


def _stride(view: View, axis: int, index_type: DataType) -> Expr | int:
    """In a form that lets neighbouring scales be loaded together."""
    step = stride(view, view.strides[axis])
    return Scalar(index_type, (), replace(step, dtype=index_type)) if isinstance(step, Number) else step
