"""Matrix products, through BLAS."""

import numpy as np

from ...graph.node import Node
from ...graph.types import DataType
from ...ops.matmul import accumulator_type, matmul
from .values import Values, computes


def blas_type(accumulator: DataType) -> type[np.floating]:
    """BLAS has no integers; float64 holds every 32-bit sum exactly."""
    return np.float32 if accumulator == DataType.FLOAT else np.float64


@computes(matmul)
def _matmul(node: Node, values: Values) -> None:
    dtype = blas_type(accumulator_type(node, node["a"].dtype, node["b"].dtype))
    a, b = values.read(node["a"], dtype), values.read(node["b"], dtype)
    if "k_override" in node:
        depth, k = values.read(node["k_override"]), np.arange(a.shape[-1])
        a, b = np.where(k < depth, a, 0), np.where(k[:, None] < depth, b, 0)
    c = a @ b
    for port, index in (("m_override", np.arange(c.shape[-2])[:, None]), ("n_override", np.arange(c.shape[-1]))):
        if port in node:
            c = np.where(index < values.read(node[port]), c, node.attr("padding"))
    values.write(node["c"], c)
