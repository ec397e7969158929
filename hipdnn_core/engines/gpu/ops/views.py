"""Ops that rearrange elements. They change the strides of an expression's loads, or where a result is stored."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from ....graph.layout import Shape, is_packed, packed_strides, stride_order
from ....graph.node import Node
from ....graph.tensor import TensorAttributes
from ....ops.views import concatenate, concatenation_axis, is_logical, reshape, slice_, slice_ranges, transpose
from ..fusion.planner import Planner, assigns_destinations, lowers
from ..ir.expressions import load
from ..ir.views import Indexing, View

Indexed = TypeVar("Indexed", bound=Indexing)


def _inverse(order: Sequence[int]) -> Shape:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def _assign(planner: Planner, node: Node, x: TensorAttributes, destination: View | None) -> None:
    """Have a virtual input's producer write it straight into its part of a later tensor.

    A destination of another type is for this node alone, and must round the values as the nodes on the way there would.
    """
    if (
        destination
        and x.is_virtual
        and x not in planner.destinations
        and node["y"].dtype in (x.dtype, destination.dtype)
    ):
        is_private = len(planner.readers[x]) == 1
        if x.dtype == destination.dtype or is_private:
            planner.destinations[x] = destination


def _define_view(
    node: Node, planner: Planner, change: Callable[[Indexing], Indexing | None], strides: Sequence[int] | None = None
) -> None:
    """`change` must succeed on x in memory with these strides."""
    x = node["x"]
    value = planner.value(x).reindexed(x.dims, change)
    if value is None or x in planner.destinations:
        view = planner.view(x, planner.destinations.get(x, x).dtype, lambda view: change(view) is not None, strides)
        value = load(view).reindexed(x.dims, change)
    assert value is not None
    planner.define(node["y"], value)


@assigns_destinations(transpose)
def _assign_transpose(node: Node, planner: Planner) -> None:
    destination = planner.destinations.get(node["y"])
    _assign(planner, node, node["x"], destination and destination.transposed(_inverse(node.attr("permutation"))))


@lowers(transpose)
def _transpose(node: Node, planner: Planner) -> None:
    _define_view(node, planner, lambda leaf: leaf.transposed(node.attr("permutation")))


@lowers(slice_)
def _slice(node: Node, planner: Planner) -> None:
    _define_view(node, planner, lambda leaf: leaf.sliced(slice_ranges(node)))


def _reading_order(node: Node, tensor: TensorAttributes) -> Shape:
    """The order of the axes in which a reshape counts the elements of its input or output."""
    return tuple(range(len(tensor.dims))) if is_logical(node) else stride_order(tensor.dims, tensor.strides)


def _keeps_elements(node: Node) -> bool:
    """False where a VIEW_ONLY reshape sees gaps or repeats, so that only real memory can say what it gives."""
    return is_logical(node) or all(is_packed(t.dims, t.strides) for t in (node["x"], node["y"]))


def _reshaped(node: Node, leaf: Indexed, source: TensorAttributes, target: TensorAttributes) -> Indexed | None:
    order = _reading_order(node, target)
    flat = leaf.transposed(_reading_order(node, source)).reshaped([target.dims[axis] for axis in order])
    return flat and flat.transposed(_inverse(order))


@assigns_destinations(reshape)
def _assign_reshape(node: Node, planner: Planner) -> None:
    if (destination := planner.destinations.get(node["y"])) and _keeps_elements(node):
        _assign(planner, node, node["x"], _reshaped(node, destination, node["y"], node["x"]))


@lowers(reshape)
def _reshape(node: Node, planner: Planner) -> None:
    x, y = node["x"], node["y"]
    if _keeps_elements(node):
        strides = packed_strides(x.dims, _reading_order(node, x))
        _define_view(node, planner, lambda leaf: _reshaped(node, leaf, x, y), strides)
    else:
        view = planner.view(x, fits=lambda view: view.strides == x.strides, strides=x.strides)
        planner.define(y, load(View(y.dims, y.strides, view.offset, view.buffer, view.dtype, view.bits)))


def _shares(node: Node, whole: View) -> list[tuple[TensorAttributes, View]]:
    axis, shares, start = concatenation_axis(node), [], 0
    for part in node.many("x"):
        shares.append((part, whole.narrowed(axis, start, part.dims[axis])))
        start += part.dims[axis]
    return shares


@assigns_destinations(concatenate)
def _assign_concatenate(node: Node, planner: Planner) -> None:
    whole = planner.destinations[node["y"]] = planner.destination(node["y"])
    for part, share in _shares(node, whole):
        _assign(planner, node, part, share)


@lowers(concatenate)
def _concatenate(node: Node, planner: Planner) -> None:
    whole = planner.destinations[node["y"]]
    for part, share in _shares(node, whole):
        if planner.destinations.get(part) != share:
            planner.store(planner.value(part).to(node["y"].dtype), share)
    planner.define(node["y"], load(whole))
