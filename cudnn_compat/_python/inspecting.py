"""Reading a graph's structure back."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from operator import index as as_int
from typing import Any, Literal, cast

import hipdnn_core
from hipdnn_core import OPS

from . import enums, explaining
from .declaring import Declaring
from .errors import InvalidValueError, translated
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


class Inspecting(Declaring):
    @property
    def context(self) -> GraphContext:
        model = self._program.model
        return GraphContext(*map(face_type, (model.io_type, model.intermediate_type, model.compute_type)))

    @property
    def nodes(self) -> list[Node]:
        return [_described(node) for node in self._program.model.nodes]

    @property
    def tensors(self) -> dict[str, Tensor]:
        """Every tensor by name. One whose name is empty or taken is listed as `tensor_N`."""
        found: dict[str, Tensor] = {}
        for place, each in enumerate(self._all_tensors()):
            name = each.name
            while not name or name in found:
                name, place = f"tensor_{place}", place + 1
            found[name] = each
        return found

    def find_tensor(self, name_or_uid: str | int) -> Tensor | None:
        """The tensor with a name or uid, if there is one. A name that several share is a ValueError."""
        if isinstance(name_or_uid, str):
            return self._find_named(name_or_uid)
        return next((each for each in self._all_tensors() if each.uid == as_int(name_or_uid)), None)

    def query_tensor_attributes_of_uid(self, uid: int) -> Tensor:
        """A copy of the tensor with this uid."""
        found = self.find_tensor(as_int(uid))
        if found is None:
            raise InvalidValueError(f"no tensor of the graph has uid {uid}")
        return Tensor().assign(found)

    def get_node(self, name: str) -> Node | None:
        return next((_described(node) for node in self._program.model.nodes if node.name == name), None)

    def get_inputs(self) -> list[Tensor]:
        """The tensors that are not virtual and that no node writes."""
        written = self._written()
        return [each for each in self._all_tensors() if not each.is_virtual and each not in written]

    def get_outputs(self) -> list[Tensor]:
        """The tensors that are not virtual and that a node writes."""
        written = self._written()
        return [each for each in self._all_tensors() if not each.is_virtual and each in written]

    def inspect(self) -> dict[str, Any]:
        """The context, nodes and tensors as plain dicts and lists."""
        names = {each: name for name, each in self.tensors.items()}
        return {
            "context": {field: str(value) for field, value in vars(self.context).items()},
            "nodes": [
                {
                    "name": node.name,
                    "type": node.node_type.name,
                    "inputs": {port: names[each] for port, each in node.inputs.items()},
                    "outputs": {port: names[each] for port, each in node.outputs.items()},
                    "params": {key: v.name if isinstance(v, Enum) else v for key, v in node.params.items()},
                }
                for node in self.nodes
            ],
            "tensors": {
                name: {"dim": t.dim, "stride": t.stride, "dtype": str(t.data_type), "is_virtual": t.is_virtual}
                | {"uid": t.get_uid()}
                for t, name in names.items()
            },
        }

    @translated
    def explain(self, index: int | None = None, format: Literal["text", "svg"] = "text") -> str:
        """Which nodes went into which kernel, with tiles and workspace: for the built plan, or for one of the list."""
        if format not in ("text", "svg"):
            raise ValueError(f"the format must be 'text' or 'svg', not {format!r}")
        executable = self._program.executable(None if index is None else as_int(index))
        name = next(entry.name for entry in self._program.plans if entry.built is executable)
        return (explaining.as_svg if format == "svg" else explaining.as_text)(executable, name)

    def _written(self) -> set[hipdnn_core.TensorAttributes]:
        return {each for node in self._program.model.nodes for each in node.outputs.values()}


def _described(node: hipdnn_core.Node) -> Node:
    inputs, outputs = (cast(dict[str, Tensor], dict(ports)) for ports in (node.inputs, node.outputs))
    kind = NodeType[_TYPE_NAMES[node.op.name]]
    return Node(node.name, kind, face_type(node.compute_type), inputs, outputs, dict(node.options))
