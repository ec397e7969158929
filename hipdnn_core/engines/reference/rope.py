"""Rotary position embedding."""

import numpy as np

from ...graph.node import Node
from ...graph.types import DataType
from ...ops.rope import data_ports, rope, rope_backward, segment
from .values import Values, computes


@computes(rope, rope_backward)
def _rope(node: Node, values: Values) -> None:
    source, result = data_ports(node)
    dtype = np.float64 if node.compute_type == DataType.DOUBLE else np.float32
    x, angles = values.read(node[source], dtype), values.read(node["freqs"], dtype)
    start, width = segment(node)
    half = width // 2
    if node.attr("position_table"):
        first = second = angles.reshape(len(angles), angles.shape[-1])[: x.shape[-2], :half]
    else:
        first, second = angles[..., :half], angles[..., half:]
    sines = (-np.sin(first), np.sin(second)) if node.op is rope else (np.sin(second), -np.sin(first))
    low, high = np.s_[..., start : start + half], np.s_[..., start + half : start + width]
    y = x.copy()
    y[low] = x[low] * np.cos(first) + x[high] * sines[0]
    y[high] = x[high] * np.cos(second) + x[low] * sines[1]
    values.write(node[result], y * dtype(node.attr("output_scale")))
