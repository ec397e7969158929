"""Reductions and softmax, written as their definitions."""

import math
from collections.abc import Callable

import numpy as np

from ...graph.layout import Shape
from ...graph.node import Node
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


@computes(reduction)
def _reduction(node: Node, values: Values) -> None:
    x, out = values.read(node["in"], np.int64 if reduction_type(node).is_integer else np.float64), node["out"]
    values.write(out, np.reshape(_REDUCTIONS[node.attr("mode")](x, reduced_axes(x.shape, out.dims)), out.dims))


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
