"""A graph while it is being declared, and the checked copy of it that engines get."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from .errors import invalid
from .node import Node, Op
from .tensor import TensorAttributes
from .types import DataType


@dataclass(eq=False)
class GraphModel:
    """Nodes and graph-wide settings. Nothing is checked or inferred here: setters may still follow."""

    name: str = ""
    io_type: DataType = DataType.NOT_SET
    intermediate_type: DataType = DataType.NOT_SET
    compute_type: DataType = DataType.NOT_SET
    preferred_engine_id: int | None = None
    override_shapes: bool = False
    nodes: list[Node] = field(default_factory=list)
    infers_types: bool = False
    """Whether a compute type or an output's type that has no default follows from the tensors, or is an error."""
    default_options: dict[str, Any] = field(default_factory=dict)
    """Where hipDNN and cuDNN read a node differently: validation gives these to each node whose op has them."""

    def add(
        self,
        op: Op,
        arguments: Mapping[str, Any],
        outputs: Iterable[str] | Mapping[str, TensorAttributes | None] = (),
        name: str = "",
        compute_type: DataType = DataType.NOT_SET,
        tensor_class: type[TensorAttributes] = TensorAttributes,
    ) -> Node:
        """Append a node. `arguments` holds inputs and attributes by name; None means absent.

        Required outputs are always made, as virtual tensors. `outputs` names the optional ones that are wanted, or
        maps ports to the caller's own tensors (None: make one).
        """
        node = Node(op, name or f"{op.name}_{len(self.nodes)}", compute_type, {}, {})
        for key, value in arguments.items():
            if value is not None:
                _set_argument(node, key, value)
        wanted = outputs if isinstance(outputs, Mapping) else dict.fromkeys(outputs)
        for key, port in op.outputs.items():
            if key in wanted or not port.optional:
                tensor = wanted.get(key)
                if tensor is None:
                    tensor = tensor_class()
                    tensor.name, tensor.is_virtual = f"{node.name}::{key.upper()}", True
                node.outputs[key] = _checked(node, key, tensor)
        self.nodes.append(node)
        return node

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """If the block fails, the nodes that it added go."""
        count = len(self.nodes)
        try:
            yield
        except BaseException:
            del self.nodes[count:]
            raise

    def find_tensors(self) -> list[TensorAttributes]:
        """Every tensor that a node uses, ragged offsets included, once each and in node order."""
        found: dict[TensorAttributes, None] = {}
        for node in self.nodes:
            for tensor in (*node.inputs.values(), *node.outputs.values()):
                found[tensor] = None
                if tensor.ragged_offset is not None:
                    found[tensor.ragged_offset] = None
        return list(found)

    def key(self) -> int:
        """A hash of all that decides the result and the binding, the same in every process. Names do not count."""
        places = {tensor: place for place, tensor in enumerate(self.find_tensors())}
        tensors = [
            (
                (
                    t.uid,
                    int(t.dtype),
                    t.dims,
                    t.strides,
                    t.is_virtual,
                    t.is_runtime,
                    t.value,
                    t.alignment,
                    t.keeps_bytes,
                ),
                (t.ragged_offset and places.get(t.ragged_offset), t.ragged_offset_multiplier, int(t.reordering)),
            )
            for t in places
        ]
        nodes = [
            (
                node.op.name,
                int(node.compute_type),
                sorted((port, places[t]) for ports in (node.inputs, node.outputs) for port, t in ports.items()),
                sorted(item for item in node.options.items() if item[1] != node.op.attrs[item[0]].default),
            )
            for node in self.nodes
        ]
        settings = int(self.io_type), int(self.intermediate_type), int(self.compute_type), self.override_shapes
        return int.from_bytes(hashlib.blake2b(repr((settings, tensors, nodes)).encode(), digest_size=8).digest())

    def copy(self) -> tuple[OpGraph, dict[TensorAttributes, TensorAttributes]]:
        """A copy that shares no tensor or node with this graph, and each tensor's twin in it."""
        twins = {tensor: TensorAttributes().assign(tensor) for tensor in self.find_tensors()}
        for twin in twins.values():
            if twin.ragged_offset is not None:
                if twin.ragged_offset.ragged_offset is not None:
                    raise invalid(f"the ragged offset of {twin} is itself ragged")
                twin.ragged_offset = twins[twin.ragged_offset]
        nodes = [
            replace(
                node,
                inputs={port: twins[tensor] for port, tensor in node.inputs.items()},
                outputs={port: twins[tensor] for port, tensor in node.outputs.items()},
                options=dict(node.options),
            )
            for node in self.nodes
        ]
        settings = self.io_type, self.intermediate_type, self.compute_type, self.preferred_engine_id
        return OpGraph(self.name, *settings, self.override_shapes, nodes, self.infers_types), twins


class OpGraph(GraphModel):
    """A validated graph: nodes in dependency order, every tensor complete and with a uid. Never changed."""

    @cached_property
    def tensors(self) -> dict[int, TensorAttributes]:
        return {tensor.get_uid(): tensor for tensor in self.find_tensors()}

    @cached_property
    def producers(self) -> dict[TensorAttributes, Node]:
        return {tensor: node for node in self.nodes for tensor in node.outputs.values()}

    @cached_property
    def inputs(self) -> list[TensorAttributes]:
        """The tensors that no node writes, scalars included."""
        return [tensor for tensor in self.tensors.values() if tensor not in self.producers]

    @cached_property
    def outputs(self) -> list[TensorAttributes]:
        return [tensor for tensor in self.producers if not tensor.is_virtual]

    @cached_property
    def live_nodes(self) -> Sequence[Node]:
        """The nodes on which some output depends."""
        needed, live = set(self.outputs), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs.values()):
                live.append(node)
                needed.update(node.inputs.values())
                needed.update(
                    t.ragged_offset for t in (*node.inputs.values(), *node.outputs.values()) if t.ragged_offset
                )
        return live[::-1]


def _set_argument(node: Node, key: str, value: Any) -> None:
    port = node.op.inputs.get(key)
    if port is None:
        try:
            node.options[key] = node.op.attrs[key].convert(value)
        except (TypeError, ValueError, AttributeError, KeyError, OverflowError) as error:
            raise TypeError(f"{node}: {value!r} is not a valid {key}") from error
    elif port.variadic:
        node.inputs.update((f"{key}.{place}", _checked(node, key, tensor)) for place, tensor in enumerate(value))
    else:
        node.inputs[key] = _checked(node, key, value)


def _checked(node: Node, port: str, tensor: Any) -> TensorAttributes:
    if not isinstance(tensor, TensorAttributes):
        raise TypeError(f"{node}: {port} must be a tensor of the graph, not {type(tensor).__name__}")
    return tensor
