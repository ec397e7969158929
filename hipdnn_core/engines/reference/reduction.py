"""Reductions and softmax, written as their definitions."""

import math
from collections.abc import Callable

import numpy as np

from ...graph.layout import Shape
from ...graph.node import Node
from ...graph.tensor import TensorAttributes
from ...ops.reduction import ReductionMode as Mode
from ...ops.reduction import reduced_axes, reduction, reduction_type, softmax
from .values import Values, computes


def total(x: np.ndarray, axes: Shape) -> np.ndarray:
    return x.sum(axes, keepdims=True)


def average(x: np.ndarray, axes: Shape) -> np.ndarray:
    """The mean, which is 0 over no elements."""
    return total(x, axes) / max(math.prod(x.shape[axis] for axis in axes), 1)


def _limits(x: np.ndarray) -> tuple[float, float]:
    return (-math.inf, math.inf) if x.dtype.kind == "f" else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)


_REDUCTIONS: dict[Mode, Callable[[np.ndarray, Shape], np.ndarray]] = {
    Mode.ADD: total,
    Mode.AVG: average,
    Mode.MUL: lambda x, axes: x.prod(axes),
    Mode.MUL_NO_ZEROS: lambda x, axes: x.prod(axes, where=x != 0),
    Mode.MIN: lambda x, axes: x.min(axes, initial=_limits(x)[1]),
    Mode.MAX: lambda x, axes: x.max(axes, initial=_limits(x)[0]),
    Mode.AMAX: lambda x, axes: abs(x).max(axes, initial=0),
    Mode.NORM1: lambda x, axes: total(abs(x), axes),
    Mode.NORM2: lambda x, axes: np.sqrt(total(x * x, axes)),
}


def row_groups(values: Values, offsets: TensorAttributes, rows: int) -> list[slice]:
    """One for each offset. Offsets are clamped to the rows, and a group that would run backwards is empty."""
    starts = np.clip(values.read(offsets, np.int64).ravel(), 0, rows).tolist()
    return [slice(start, max(start, end)) for start, end in zip(starts, [*starts[1:], rows])]


@computes(reduction)
def _reduction(node: Node, values: Values) -> None:
    x, out = values.read(node["in"], np.int64 if reduction_type(node).is_integer else np.float64), node["out"]
    reduce = _REDUCTIONS[node.attr("mode")]
    if "group_offset" not in node:
        values.write(out, np.reshape(reduce(x, reduced_axes(x.shape, out.dims)), out.dims))
        return
    result = np.empty(out.dims, x.dtype)
    for entry, rows in zip(result, row_groups(values, node["group_offset"], x.shape[1])):
        part = x[0, rows]
        if len(entry) == 1:
            entry[...] = np.reshape(reduce(part, (0, 1) if entry.size == 1 else (0,)), entry.shape)
        else:  # the rows are kept, and those of other groups have no elements
            entry[...] = np.reshape(reduce(x[0, :1, :0], (1,)), (-1, 1))
            entry[rows] = np.reshape(reduce(part, (1,) if entry.shape[1] == 1 else ()), entry[rows].shape)
    values.write(out, result)


@computes(softmax)
def _softmax(node: Node, values: Values) -> None:
    p = values.read(node["p"], np.float64)
    sink = values.read(node["sink"], np.float64) if "sink" in node else np.array(-math.inf)
    top = np.maximum(p.max(-1, keepdims=True, initial=-math.inf), sink)
    hidden = top == -math.inf  # such a row gives zeros, as in attention
    shift = np.where(hidden, 0, top)
    weights = np.exp(p - shift)
    sum_exp = total(weights, (-1,)) + np.exp(sink - shift)
    values.write(node["s"], weights / np.where(hidden, 1, sum_exp))
    values.write(node.get("max"), top)
    values.write(node.get("sum_exp"), sum_exp)
    values.write(node.get("stats"), (shift + np.log(sum_exp)) / (math.log(2) if node.attr("stats_use_log2") else 1))
