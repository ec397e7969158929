"""Reading a graph's structure back."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import Any, cast

import hipdnn_core
from hipdnn_core import OPS

from . import enums
from .tensors import face_type
from .tensors import tensor as Tensor

_TYPE_NAMES = {op: op.upper().replace("_BACKWARD", "_BWD") for op in OPS}
NodeType = Enum("NodeType", list(_TYPE_NAMES.values()))  # type: ignore[misc]
"""One member for each op: MATMUL, POINTWISE, SDPA, SDPA_BWD and so on."""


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
    compute_data_type: enums.data_type
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    params: dict[str, Any]


def described(node: hipdnn_core.Node) -> Node:
    inputs, outputs = (cast(dict[str, Tensor], dict(ports)) for ports in (node.inputs, node.outputs))
    kind = NodeType[_TYPE_NAMES[node.op.name]]
    return Node(node.name, kind, face_type(node.compute_type), inputs, outputs, dict(node.options))
