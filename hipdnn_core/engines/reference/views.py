"""Reshape, transpose, slice and concatenate."""

import numpy as np

from ...graph.layout import reach
from ...graph.node import Node
from ...graph.tensor import TensorAttributes
from ...ops.views import concatenate, concatenation_axis, is_logical, reshape, slice_, slice_ranges, transpose
from ...runtime import host_memory
from .values import Values, computes, round_to


@computes(reshape)
def _reshape(node: Node, values: Values) -> None:
    x, y = node["x"], node["y"]
    if is_logical(node) or x.is_scalar:
        values.write(y, values.read(x).reshape(y.dims))
    elif x not in values.graph.producers:
        values.write(y, host_memory.read(values.address(x), x.dtype, y.dims, y.strides, x.bits))
    else:
        low, high = reach(x.dims, x.strides)
        memory = np.zeros(high - low, x.dtype.numpy)
        memory[_offsets(x) - low] = values.read(x)
        values.write(y, memory[_offsets(y) - low])


def _offsets(tensor: TensorAttributes) -> np.ndarray:
    return np.asarray(sum(index * step for index, step in zip(np.indices(tensor.dims, sparse=True), tensor.strides)))


@computes(transpose)
def _transpose(node: Node, values: Values) -> None:
    values.write(node["y"], values.read(node["x"]).transpose(node.attr("permutation")))


@computes(slice_)
def _slice(node: Node, values: Values) -> None:
    parts = tuple(slice(taken.start, taken.stop, taken.step) for taken in slice_ranges(node))
    values.write(node["y"], values.read(node["x"])[parts])


@computes(concatenate)
def _concatenate(node: Node, values: Values) -> None:
    parts = [round_to(values.read(part), node["y"].dtype) for part in node.many("x")]
    values.write(node["y"], np.concatenate(parts, concatenation_axis(node)))
