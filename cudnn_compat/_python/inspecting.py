"""Reading a graph's structure back."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, cast

import hipdnn_core

from . import enums
from .node_types import NODE_TYPES, NodeType
from .tensors import face_type
from .tensors import tensor as Tensor


@dataclass(frozen=True)
class GraphContext:
    """The types that tensors and nodes get where they set none."""

    io_data_type: enums.data_type
    intermediate_data_type: enums.data_type
    compute_data_type: enums.data_type


@dataclass(frozen=True)
class Node:
    """A node as it was when it was asked for. Ports and parameters have the names that `hipdnn_core.OPS` declares."""

    name: str
    node_type: NodeType
    compute_data_type: enums.data_type | None = None
    inputs: dict[str, Tensor] = field(default_factory=dict)
    outputs: dict[str, Tensor] = field(default_factory=dict)
    params: dict[str, Any] = field(default_factory=dict)


def described(node: hipdnn_core.Node) -> Node:
    inputs, outputs = (cast(dict[str, Tensor], dict(ports)) for ports in (node.inputs, node.outputs))
    kind = NODE_TYPES[node.op.name]
    return Node(node.name, kind, face_type(node.compute_type), inputs, outputs, dict(node.options))
