"""Causal conv1d. Tap `j` of a filter of width `n` looks `n - 1 - j` steps back."""

from collections.abc import Iterator

import numpy as np

from ...graph.node import Node
from ...ops.causal_conv1d import CausalConv1dActivation, causal_conv1d, causal_conv1d_backward
from .values import Values, computes


def _taps(x: np.ndarray, weight: np.ndarray) -> Iterator[tuple[int, slice, slice]]:
    """Each tap, with the inputs and the outputs that it joins."""
    length, width = x.shape[2], weight.shape[1]
    for lag in range(min(width, length)):
        yield width - 1 - lag, slice(length - lag), slice(lag, None)


def _before_activation(node: Node, values: Values, x: np.ndarray, weight: np.ndarray) -> np.ndarray:
    total = np.zeros(x.shape)
    for tap, inputs, outputs in _taps(x, weight):
        total[..., outputs] += weight[:, tap, None] * x[..., inputs]
    return total + values.read(node["bias"], np.float64)[:, None] if "bias" in node else total


@computes(causal_conv1d)
def _forward(node: Node, values: Values) -> None:
    z = _before_activation(node, values, values.read(node["x"], np.float64), values.read(node["weight"], np.float64))
    values.write(node["y"], z / (1 + np.exp(-z)) if node.attr("activation") == CausalConv1dActivation.SILU else z)


@computes(causal_conv1d_backward)
def _backward(node: Node, values: Values) -> None:
    x, weight, dz = (values.read(node[port], np.float64) for port in ("x", "weight", "dy"))
    if node.attr("activation") == CausalConv1dActivation.SILU:
        z = _before_activation(node, values, x, weight)
        sigmoid = 1 / (1 + np.exp(-z))
        dz = dz * sigmoid * (1 + z * (1 - sigmoid))
    dx, dweight = np.zeros(x.shape), np.zeros(weight.shape)
    for tap, inputs, outputs in _taps(x, weight):
        dx[..., inputs] += weight[:, tap, None] * dz[..., outputs]
        dweight[:, tap] = (x[..., inputs] * dz[..., outputs]).sum((0, 2))
    values.write(node["dx"], dx)
    values.write(node["dweight"], dweight)
    values.write(node.get("dbias"), dz.sum((0, 2)))
