"""Ops that rearrange elements and compute nothing. A result of another type than its input is converted."""

from collections.abc import Sequence
from enum import IntEnum

from ..graph.errors import not_set
from ..graph.layout import channels_last, packed_strides, reach, stride_order, strides_like
from ..graph.node import Api, Attr, Node, ints
from ..graph.tensor import TensorAttributes
from .declaration import declare


class ReshapeMode(IntEnum):
    NOT_SET = 0
    VIEW_ONLY = 1
    """Reads x's memory, as x's declared strides lay it out, through y's dims and strides."""
    LOGICAL = 2
    """Keeps the row-major order of the elements, whatever the strides."""


def is_logical(node: Node) -> bool:
    return node.attr("reshape_mode") == ReshapeMode.LOGICAL


def slice_ranges(node: Node) -> list[range]:
    """For each axis of x, the indices that are taken. Bounds are read as Python reads them."""
    starts, stops, steps = (node.attr(key) for key in ("starts", "stops", "steps"))
    parts = [slice(*bounds) for bounds in zip(starts, stops, steps + (1,) * len(starts))]
    return [range(size)[part] for size, part in zip(node["x"].dims, parts + [slice(None)] * len(node["x"].dims))]


def concatenation_axis(node: Node) -> int:
    """Counted from the front."""
    return int(node.attr("axis")) % len(node.many("x")[0].dims)


def _produce(node: Node, x: TensorAttributes, dims: Sequence[int], strides: Sequence[int]) -> None:
    y = node["y"]
    y.dtype = y.dtype or x.dtype
    node.produce("y", dims, strides if y.is_virtual else strides_like(dims, strides))


@declare(
    "x", "y", needs_compute_type=False, shaped_by_caller=True, reshape_mode=Attr(ReshapeMode, ReshapeMode.VIEW_ONLY)
)
def reshape(node: Node) -> None:
    """y's dims must be set. Its strides default to channels-last, as in cuDNN, which matters in VIEW_ONLY mode."""
    x, y = node["x"], node["y"]
    if not y.dims:
        raise not_set(f"{node}: set the dims of its output {y}")
    if y.volume != x.volume:
        raise node.invalid(f"{x} and {y} must have as many elements: {x.volume} != {y.volume}")
    _produce(node, x, y.dims, channels_last(y.dims))
    (x_low, x_high), (y_low, y_high) = reach(x.dims, x.strides), reach(y.dims, y.strides)
    if not is_logical(node) and not x_low <= y_low <= y_high <= x_high:
        raise node.invalid(
            f"{y} with strides {list(y.strides)} reaches beyond the {x_high - x_low} elements of the memory of {x}; "
            "a VIEW_ONLY reshape must stay within it, a LOGICAL one need not"
        )


@declare("x", "y", needs_compute_type=False, permutation=Attr(ints, required=True))
def transpose(node: Node) -> None:
    """Axis i of y is axis `permutation[i]` of x."""
    x, permutation = node["x"], node.attr("permutation")
    if sorted(permutation) != list(range(len(x.dims))):
        raise node.invalid(f"the permutation {list(permutation)} must name each axis of {x} once, counting from 0")
    _produce(node, x, [x.dims[axis] for axis in permutation], [x.strides[axis] for axis in permutation])


@declare(
    "x",
    "y",
    needs_compute_type=False,
    api=Api(aliases={"strides": "steps"}),
    starts=Attr(ints, ()),
    stops=Attr(ints, ()),
    steps=Attr(ints, ()),
)
def slice_(node: Node) -> None:
    """x[start:stop:step] on the leading axes; the others are taken whole. A step that is left out is 1."""
    x, starts, stops, steps = node["x"], node.attr("starts"), node.attr("stops"), node.attr("steps")
    if len(starts) != len(stops) or max(len(starts), len(steps)) > len(x.dims):
        raise node.invalid(f"{len(starts)} starts, {len(stops)} stops and {len(steps)} steps do not fit {x}")
    if min(steps, default=1) < 1:
        raise node.invalid(f"the steps {list(steps)} must all be positive")
    ranges = slice_ranges(node)
    _produce(node, x, [len(taken) for taken in ranges], [taken.step * step for taken, step in zip(ranges, x.strides)])


@declare("x*", "y", needs_compute_type=False, axis=Attr(int, required=True), in_place_index=Attr(int))
def concatenate(node: Node) -> None:
    """The input at `in_place_index` may be bound to the very memory that it has within y."""
    parts, in_place = node.many("x"), node.attr("in_place_index")
    if not parts:
        raise node.invalid("there must be at least one input")
    first, rank = parts[0], len(parts[0].dims)
    if not -rank <= node.attr("axis") < rank:
        raise node.invalid(f"{first} has no axis {node.attr('axis')}")
    if in_place is not None and not 0 <= in_place < len(parts):
        raise node.invalid(f"in_place_index is {in_place}, but there are {len(parts)} inputs")
    axis = concatenation_axis(node)
    before, after = first.dims[:axis], first.dims[axis + 1 :]
    for part in parts:
        if len(part.dims) != rank or (part.dims[:axis], part.dims[axis + 1 :]) != (before, after):
            raise node.invalid(f"{first} and {part} may differ only on axis {axis}")
    dims = (*before, sum(part.dims[axis] for part in parts), *after)
    _produce(node, first, dims, packed_strides(dims, stride_order(first.dims, first.strides)))
