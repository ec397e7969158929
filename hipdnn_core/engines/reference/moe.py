"""Grouped matrix products."""

from collections.abc import Iterator

import numpy as np

from ...graph.node import Node
from ...ops.matmul import accumulator_type
from ...ops.moe import MoeGroupedMatmulMode, group_count, moe_grouped_matmul, moe_grouped_matmul_bwd, routed_rows
from .matmul import blas_type
from .values import Values, computes


def _operands(node: Node, values: Values, *ports: str) -> list[np.ndarray]:
    dtype = blas_type(accumulator_type(node, *(node[port].dtype for port in ports)))
    return [values.read(node[port], dtype) for port in ports]


def _groups(node: Node, values: Values, experts: int) -> Iterator[tuple[int, slice]]:
    """Each group's expert and rows."""
    rows = routed_rows(node)
    bounds = [*values.read(node["first_token_offset"]).ravel().clip(0, rows), rows]
    return ((group % experts, slice(bounds[group], bounds[group + 1])) for group in range(group_count(node, experts)))


@computes(moe_grouped_matmul)
def _forward(node: Node, values: Values) -> None:
    (token,), weight = _operands(node, values, "token", "weight")
    mode, top_k = node.attr("mode"), node.attr("top_k")
    if mode != MoeGroupedMatmulMode.NONE:
        index = values.read(node["token_index"], np.int64).ravel()
    if mode == MoeGroupedMatmulMode.GATHER:
        token = np.pad(token, ((0, 1), (0, 0)))[np.where((index >= 0) & (index < len(token)), index, -1)]
    output, routed = np.zeros((len(token), weight.shape[2]), weight.dtype), np.zeros(len(token), bool)
    for expert, rows in _groups(node, values, len(weight)):
        output[rows], routed[rows] = token[rows] @ weight[expert], True
    if mode in (MoeGroupedMatmulMode.SCATTER, MoeGroupedMatmulMode.COMBINE):
        tokens = node["output"].dims[1] // (top_k if mode == MoeGroupedMatmulMode.SCATTER else 1)
        ks = values.read(node["token_ks"]).ravel()
        routed &= (index >= 0) & (index < tokens) & (ks >= 0) & (ks < top_k)
        places, products = (index[routed], ks[routed]), output[routed]
        if mode == MoeGroupedMatmulMode.COMBINE:
            products = products * values.read(node["top_k_scores"], weight.dtype)[0][places][:, None]
        slots = np.zeros((tokens, top_k, weight.shape[2]), weight.dtype)
        slots[places] = products
        output = slots.sum(1) if mode == MoeGroupedMatmulMode.COMBINE else slots.reshape(output.shape)
    values.write(node["output"], output)


@computes(moe_grouped_matmul_bwd)
def _backward(node: Node, values: Values) -> None:
    (token,), (doutput,) = _operands(node, values, "token", "doutput")
    dweight = np.zeros(node["dweight"].dims, token.dtype)
    for expert, rows in _groups(node, values, len(dweight)):
        dweight[expert] += token[rows].T @ doutput[rows]
    values.write(node["dweight"], dweight)
