"""What a graph is called in logs, errors and file names, since its own name is seldom set."""

import re

from .model import OpGraph
from .node import Node
from .tensor import TensorAttributes

_MOST_OPS = 4
_MOST_INPUTS = 4


def op_names(graph: OpGraph) -> list[str]:
    """Each once and in order. A pointwise op goes by its mode."""
    return list(dict.fromkeys(_op_name(node) for node in graph.live_nodes if node.op.name != "attention_score"))


def describe_graph(graph: OpGraph) -> str:
    """Such as: graph 'mlp' (matmul, add, gelu on BFLOAT16 1x64x512, BFLOAT16 1x512x2048, BFLOAT16 1x1x2048)."""
    inputs = [f"{tensor.dtype.name} {_shape(tensor)}" for tensor in _arrays(graph)]
    return f"graph {graph.name!r} ({_some(op_names(graph), _MOST_OPS)} on {_some(inputs, _MOST_INPUTS) or 'no input'})"


def short_name(graph: OpGraph) -> str:
    """Such as matmul_add_gelu_bfloat16_1x64x512, after the first input. It is safe in a file name."""
    first = [f"{tensor.dtype.name}_{_shape(tensor)}" for tensor in _arrays(graph)[:1]]
    return re.sub(r"\W", "_", "_".join([*op_names(graph)[:_MOST_OPS], *first]).lower())[:150]


def _op_name(node: Node) -> str:
    return node.attr("operation").name.lower().removesuffix("_fwd") if node.op.name == "pointwise" else node.op.name


def _arrays(graph: OpGraph) -> list[TensorAttributes]:
    return [tensor for tensor in graph.inputs if not tensor.is_scalar]


def _shape(tensor: TensorAttributes) -> str:
    return "x".join(map(str, tensor.dims))


def _some(names: list[str], most: int) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)
