"""Checks a declared graph and infers what was left unset. Works on a copy, so a failure changes nothing."""

from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import Any

from .errors import ErrorCode, GraphError, UnsetTypeError, invalid, not_set, unsupported
from .layout import MAX_RANK, reach, repeats_elements
from .masks import mark_packed_masks
from .model import GraphModel, OpGraph
from .node import Node
from .tensor import TensorAttributes
from .types import NUMPY_TYPES, DataType

MAX_NODES = 100_000
MAX_ELEMENTS = 2**56


def validate(model: GraphModel, first_uid: int | None = None, also: Iterable[TensorAttributes] = ()) -> OpGraph:
    """Complete `model`'s tensors and return its checked copy.

    With `first_uid`, tensors without a uid get the lowest free ones from there on; the uids of the tensors in `also`,
    which no node need use, count as taken.
    """
    graph, twins = model.copy()
    for key, value in model.default_options.items():
        for node in graph.nodes:
            if key in node.op.attrs:
                node.options.setdefault(key, value)
    taken = check_uids({**twins, **dict.fromkeys(also)})
    _complete(graph)
    if first_uid is not None:
        free = (uid for uid in count(first_uid) if uid not in taken)
        for twin in twins.values():
            twin.uid = next(free) if twin.uid is None else twin.uid
    for tensor, twin in twins.items():
        tensor.uid, tensor.dtype, tensor.dims, tensor.strides = twin.uid, twin.dtype, twin.dims, twin.strides
    return graph


def preview(model: GraphModel, tensor: TensorAttributes) -> TensorAttributes:
    """A copy of a node's output with the dims and strides that it has so far, if they can be inferred yet."""
    needed, nodes = {tensor}, []
    for node in reversed(model.nodes):
        if not needed.isdisjoint(node.outputs.values()):
            nodes.append(node)
            needed.update(node.inputs.values())
    if not nodes or (nodes[0].op.shaped_by_caller and not tensor.dims):
        return TensorAttributes().assign(tensor)
    with suppress(GraphError):  # the declaration is not finished, so it need not be valid
        graph, twins = replace(model, nodes=nodes[::-1], io_type=model.io_type or DataType.FLOAT).copy()
        tensor = twins[tensor]
        _complete(graph)
    return TensorAttributes().assign(tensor)


def revise(graph: OpGraph, changes: Mapping[int, Mapping[str, Any]]) -> OpGraph:
    """The graph with some tensors' fields changed, by uid. New dims carry through to the virtual tensors."""
    revised, twins = graph.copy()
    if any("dims" in fields for fields in changes.values()):
        for tensor, node in graph.producers.items():
            if tensor.is_virtual and not node.op.shaped_by_caller:
                twins[tensor].dims = twins[tensor].strides = ()
    for uid, fields in changes.items():
        vars(twins[graph.tensors[uid]]).update(fields)
    _complete(revised)
    return revised


def check_uids(tensors: Iterable[TensorAttributes]) -> set[int]:
    """The uids in use, which must differ."""
    uses = Counter(tensor.uid for tensor in tensors if tensor.uid is not None)
    if repeated := sorted(uid for uid, times in uses.items() if times > 1):
        raise invalid(f"Duplicate tensor UIDs: {repeated}")
    if wide := [uid for uid in uses if not -(2**63) <= uid < 2**63]:
        raise invalid(f"tensor uids must fit in 64 bits: {wide}")
    return set(uses)


def check_tensor(tensor: TensorAttributes) -> None:
    """The rules for a tensor whose description is complete."""
    if tensor.dtype == DataType.NOT_SET:
        raise UnsetTypeError(
            ErrorCode.ATTRIBUTE_NOT_SET, f"{tensor} has no data type, and the graph has no default for it"
        )
    if tensor.is_virtual and tensor.get_is_pass_by_value():
        raise invalid(f"{tensor} cannot be both virtual and passed by value")
    _check_rank(tensor)
    if len(tensor.dims) != len(tensor.strides):
        raise invalid(f"{tensor} needs one stride for each dim, but has strides {list(tensor.strides)}")
    if not tensor.dims:
        raise not_set(f"{tensor} has no dims")
    if min(tensor.dims) < 0:
        raise invalid(f"{tensor} has a negative dim")
    if (
        max(tensor.volume, *tensor.dims, *map(abs, (*tensor.strides, *reach(tensor.dims, tensor.strides))))
        > MAX_ELEMENTS
    ):
        raise invalid(f"{tensor} with strides {list(tensor.strides)} spans more than 2^56 elements")
    if tensor.value is not None and tensor.volume != 1:
        raise invalid(f"{tensor} holds a scalar's value, so it must have one element")
    if tensor.alignment < 1:
        raise invalid(f"{tensor} has alignment {tensor.alignment}; it must be at least 1")
    if tensor.ragged_offset is None and tensor.ragged_offset_multiplier != 1:
        raise invalid(f"{tensor} has ragged offset multiplier {tensor.ragged_offset_multiplier}, but no ragged offset")
    if tensor.ragged_offset_multiplier < 1:
        raise invalid(f"{tensor} has ragged offset multiplier {tensor.ragged_offset_multiplier}; it must be at least 1")
    if tensor.dtype not in NUMPY_TYPES:
        raise unsupported(f"{tensor} has the type {tensor.dtype.name}, which no engine stores")


def _check_rank(tensor: TensorAttributes) -> None:
    if (rank := max(len(tensor.dims), len(tensor.strides))) > MAX_RANK:
        raise invalid(f"{tensor} has rank {rank}; the limit is {MAX_RANK}")


def _complete(graph: OpGraph) -> None:
    if len(graph.nodes) > MAX_NODES:
        raise invalid(f"the graph has {len(graph.nodes)} nodes; the limit is {MAX_NODES}")
    graph.nodes = _in_dependency_order(graph.nodes)
    for tensor in graph.find_tensors():
        _check_rank(tensor)  # of outputs too, before a shape rule works on their dims
        tensor.is_bit_packed = False
        if tensor not in graph.producers:
            tensor.dtype = tensor.dtype or (graph.intermediate_type if tensor.is_virtual else graph.io_type)
            check_tensor(tensor)
            if tensor.is_virtual:
                raise invalid(f"{tensor} is virtual, but no node produces it")
    ranks = {tensor: len(tensor.dims) for tensor in graph.find_tensors() if tensor.dims}
    for node in graph.nodes:
        _complete_node(graph, node)
    if grown := {tensor for tensor, rank in ranks.items() if len(tensor.dims) > rank}:
        _check_restored(graph, grown)
    mark_packed_masks(graph.nodes)


def _check_restored(graph: OpGraph, grown: set[TensorAttributes]) -> None:
    """Other nodes would broadcast a tensor in another way, once it has been given the dims of 1 that it left out."""
    for node in graph.nodes:
        for port, tensor in node.inputs.items():
            if tensor in grown and port not in node.lenient_ports:
                raise node.invalid(f"it shares {tensor} with a node that needs all of those dims: declare them")


def _complete_node(graph: OpGraph, node: Node) -> None:
    for key, port in node.op.inputs.items():
        if not (port.optional or port.variadic or key in node.inputs):
            raise not_set(f"{node}: input {key} is not set")
    ports = list(node.op.inputs)  # the faces and the wire list them in different orders, which must not reach `key`
    node.inputs = dict(sorted(node.inputs.items(), key=lambda item: ports.index(item[0].partition(".")[0])))
    for key, attr in node.op.attrs.items():
        if attr.required and key not in node.options:
            raise not_set(f"{node}: {key} is not set")
    node.compute_type = node.compute_type or graph.compute_type
    if not node.compute_type and graph.infers_types:
        node.compute_type = _inferred_compute_type(graph, node)
    if not node.compute_type and node.op.needs_compute_type:
        raise not_set(f"{node} has no compute data type, and neither has the graph")
    node.compute_type = node.compute_type or DataType.FLOAT
    for tensor in node.outputs.values():
        tensor.dtype = tensor.dtype or (graph.intermediate_type if tensor.is_virtual else graph.io_type)
    node.op.infer(node)
    if graph.infers_types:
        _type_like_first_input(node)
    for tensor in node.outputs.values():
        if tensor.is_virtual and not tensor.dtype:
            tensor.dtype = node.compute_type if node.compute_type in NUMPY_TYPES else DataType.FLOAT
        if tensor.value is not None:
            raise invalid(f"{node}: its output {tensor} cannot be a constant")
        tensor.is_runtime = False  # `tensor_like` of a host array sets it, and a result is never passed by value
        check_tensor(tensor)
        if not (tensor.is_virtual or tensor.ragged_offset) and repeats_elements(tensor.dims, tensor.strides):
            raise invalid(f"{node}: its output {tensor} has strides {list(tensor.strides)}, so elements overlap")


def _inferred_compute_type(graph: OpGraph, node: Node) -> DataType:
    """The graph's io type or else the node's own tensors' types, widened to at least 32 bits."""
    tensors = (*node.inputs.values(), *node.outputs.values())
    types = {graph.io_type} if graph.io_type else {tensor.dtype for tensor in tensors}
    if DataType.DOUBLE in types:
        return DataType.DOUBLE
    if all(dtype and dtype.is_integer for dtype in types):
        return DataType.INT64 if DataType.INT64 in types else DataType.INT32
    return DataType.FLOAT


def _type_like_first_input(node: Node) -> None:
    """For real results that have no type. Optional ones, such as statistics, hold another kind of data."""
    first = next(iter(node.inputs.values()), None)
    for port, tensor in node.outputs.items():
        if first and not (tensor.dtype or tensor.is_virtual or first.is_virtual or node.op.outputs[port].optional):
            tensor.dtype = first.dtype


def _in_dependency_order(nodes: Sequence[Node]) -> list[Node]:
    producers: dict[TensorAttributes, Node] = {}
    for node in nodes:
        for tensor in node.outputs.values():
            if tensor in producers:
                raise invalid(f"{tensor} is written twice: by {producers[tensor]} and by {node}")
            producers[tensor] = node
    users: dict[Node, list[Node]] = {node: [] for node in nodes}
    waiting = dict.fromkeys(nodes, 0)
    for node in nodes:
        offsets = [t.ragged_offset for t in (*node.inputs.values(), *node.outputs.values()) if t.ragged_offset]
        for tensor in (*node.inputs.values(), *offsets):
            if tensor in producers:
                users[producers[tensor]].append(node)
                waiting[node] += 1
    ready, ordered = deque(node for node in nodes if not waiting[node]), []
    while ready:
        ordered.append(ready.popleft())
        for user in users[ordered[-1]]:
            waiting[user] -= 1
            if not waiting[user]:
                ready.append(user)
    if len(ordered) < len(nodes):
        raise invalid(f"the graph has a cycle, which {next(node for node in nodes if waiting[node])} depends on")
    return ordered
