"""A reduction with the caller's reducer: neighbours are combined until one element is left."""

import math
from collections.abc import Sequence

import numpy as np

from ...graph.node import Node
from ...graph.tensor import TensorAttributes
from ...ops.callbacks import callback_path
from ...ops.custom_reduction import Stream, custom_reduction, kept_dims, streams_of
from ...ops.pointwise import PointwiseMode, operand_ports
from .pointwise import evaluate
from .values import Values, computes, round_to


@computes(custom_reduction)
def _custom_reduction(node: Node, values: Values) -> None:
    streams = streams_of(node)
    rows = [_as_rows(node, stream, values) for stream in streams]
    while (length := rows[0].shape[1]) > 1:
        paired = length - length % 2
        halves = [row[:, 0:paired:2] for row in rows], [row[:, 1:paired:2] for row in rows]
        rows = [np.hstack([new, row[:, paired:]]) for new, row in zip(_combine(streams, *halves, values), rows)]
    for stream, row in zip(streams, rows):
        values.write(stream.y, row.reshape(stream.y.dims))


def _as_rows(node: Node, stream: Stream, values: Values) -> np.ndarray:
    """A row for each result, in the compute type, with the identity first."""
    axes, count = sorted(node.attr("axes")), math.prod(kept_dims(node))
    x = np.moveaxis(values.read(stream.x), axes, range(-len(axes), 0))
    elements = x.reshape(count, math.prod(stream.x.dims[axis] for axis in axes))
    identity = np.broadcast_to(values.read(stream.identity).reshape(1), (count, 1))
    return round_to(np.hstack([identity, elements]), stream.lhs.dtype)


def _combine(
    streams: Sequence[Stream], left: Sequence[np.ndarray], right: Sequence[np.ndarray], values: Values
) -> list[np.ndarray]:
    known = dict(zip([stream.lhs for stream in streams] + [stream.rhs for stream in streams], [*left, *right]))

    def value(tensor: TensorAttributes) -> np.ndarray:
        return known[tensor] if tensor in known else values.read(tensor).reshape(1)

    for node in callback_path(values.graph, *(stream.combined for stream in streams)):
        mode, out = node.attr("operation"), node["out_0"]
        operands = [value(node[port]) for port in operand_ports(mode)]
        known[out] = round_to([0] if mode == PointwiseMode.GEN_INDEX else evaluate(node, operands), out.dtype)
    return [np.broadcast_to(round_to(value(each.combined), each.lhs.dtype), left[0].shape) for each in streams]
