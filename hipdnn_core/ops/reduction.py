"""Reductions over any axes, and softmax."""

from enum import IntEnum

from ..graph.errors import not_set
from ..graph.layout import Shape, broadcasts_to, channels_last, repeats_elements
from ..graph.node import Api, Attr, Node
from ..graph.tensor import TensorAttributes
from ..graph.types import DataType
from .declaration import declare, no_outputs


class ReductionMode(IntEnum):
    NOT_SET = 0
    ADD = 1
    MUL = 2
    MIN = 3
    MAX = 4
    AMAX = 5
    AVG = 6
    NORM1 = 7
    NORM2 = 8
    MUL_NO_ZEROS = 9


def aligned(dims: Shape, rank: int) -> Shape:
    """The dims as broadcasting reads them: with leading ones up to the rank."""
    return (1,) * (rank - len(dims)) + dims


def reduced_axes(dims: Shape, kept: Shape) -> Shape:
    """The axes over which a tensor of `dims` is reduced to give one of `kept`."""
    return tuple(axis for axis, (size, left) in enumerate(zip(dims, aligned(kept, len(dims)))) if size != left)


def produce_like(node: Node, port: str, model: TensorAttributes) -> None:
    """An output with the dims of `model` and, unless they repeat elements, its strides."""
    node.produce(port, model.dims, None if repeats_elements(model.dims, model.strides) else model.strides)


def float_type(node: Node) -> DataType:
    """The type in which statistics are taken. Narrower compute types are worked in 32 bits."""
    return DataType.DOUBLE if node.compute_type == DataType.DOUBLE else DataType.FLOAT


def reduction_type(node: Node) -> DataType:
    """The type in which a reduction's elements are combined. Picking an extreme never rounds."""
    mode, given = node.attr("mode"), node["in"].dtype
    picks = mode in (ReductionMode.MIN, ReductionMode.MAX, ReductionMode.AMAX)
    stays_whole = node.compute_type.is_integer and mode not in (ReductionMode.AVG, ReductionMode.NORM2)
    if given.is_integer and (picks or stays_whole):
        return DataType.INT64
    return DataType.DOUBLE if picks and given == DataType.DOUBLE else float_type(node)


def check_group_offset(node: Node, x: TensorAttributes) -> None:
    """Group g is the rows of x from `group_offset[g]` up to the next offset, or else to the end."""
    offsets = node["group_offset"]
    if not 0 < offsets.volume == offsets.dims[0] or offsets.dtype not in (DataType.INT32, DataType.INT64):
        raise node.invalid(f"group_offset is {offsets}; it must be INT32 or INT64 of dims [groups, 1, 1]")
    if len(x.dims) != 3 or x.dims[0] != 1:
        raise node.invalid(f"with group_offset, the dims of {x} must be [1, rows, columns]")


def _grouped_dims(node: Node) -> Shape:
    x, out, offsets = node["in"], node["out"], node["group_offset"]
    check_group_offset(node, x)
    if not out.dims:
        raise not_set(f"{node}: set the dims of its output {out}")
    if len(out.dims) != 3 or offsets.volume - out.dims[0] not in (0, 1):
        raise node.invalid(f"{out} must have 3 dims, and an entry for each of {offsets}, or for all but the last")
    return out.dims[0], *x.dims[1:]


@declare(
    "in group_offset?",
    "out",
    shaped_by_caller=True,
    api=Api(takes="in out?", aliases={"x": "in", "y": "out"}),
    mode=Attr(ReductionMode, required=True),
    is_deterministic=Attr(bool, False),
)
def reduction(node: Node) -> None:
    """Reduces the axes on which the output is declared to have size 1. Every reduction of ours is deterministic.

    With `group_offset`, the input is (1, rows, ...), and entry g of the output comes from group g of its rows.
    """
    if node.attr("mode") == ReductionMode.NOT_SET:
        raise not_set(f"{node}: the mode is not set")
    whole = node["in"].dims
    if "group_offset" in node:
        whole = _grouped_dims(node)
    dims = node["out"].dims or whole
    if not broadcasts_to(dims, whole):
        raise node.invalid(f"each dim of {node['out']} must be 1 or equal to that of {node['in']}")
    node.produce("out", dims, channels_last(dims))


@declare(
    "p sink?",
    "s stats? max? sum_exp?",
    api=Api(gives="s", default_outputs=no_outputs),
    stats_use_log2=Attr(bool, False),
)
def softmax(node: Node) -> None:
    """Over the last axis. `sink` is one more score for each row, which has no output; `stats` is the log-sum-exp."""
    rows = (*node["p"].dims[:-1], 1)
    if "sink" in node and not broadcasts_to(node["sink"].dims, rows):
        raise node.invalid(f"sink is {node['sink']}; it must broadcast to dims {list(rows)}")
    produce_like(node, "s", node["p"])
    for port in ("stats", "max", "sum_exp"):
        node.restore_ones(port, rows)
        node.produce(port, rows)
