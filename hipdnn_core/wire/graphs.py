"""Graphs to records and back."""

import uuid
from typing import Any

import numpy as np

from ..graph.errors import ErrorCode, GraphError, invalid
from ..graph.layout import MAX_RANK
from ..graph.model import GraphModel, OpGraph
from ..graph.tensor import DEFAULT_ALIGNMENT, TensorAttributes
from ..graph.types import TYPES_BY_NUMPY_NAME, DataType, TensorReordering
from ..graph.validation import MAX_NODES, check_uids, validate
from . import custom
from .nodes import BY_STRIDES, add_node, node_record, our_type, wire_member
from .schema import Record

API_VERSION = (1, 4, 0)
"""The newest version of hipDNN's engine API whose graphs we understand."""
_CU_SEQ_LEN_VERSION = (1, 6, 0)
"""A branch of hipDNN stamps this on attention with cumulative lengths, which we read."""

_ANNEX = "annex"
"""The custom op that computes nothing: it holds what the graph's and the tensors' tables have no field for."""
_GRAPH_TYPES = {
    "io_data_type": "io_type",
    "intermediate_data_type": "intermediate_type",
    "compute_data_type": "compute_type",
}
_VALUE_TYPES = {
    "Float32Value": DataType.FLOAT,
    "Float16Value": DataType.HALF,
    "BFloat16Value": DataType.BFLOAT16,
    "Float8Value": DataType.UINT8,
    "Int32Value": DataType.INT32,
    "Float64Value": DataType.DOUBLE,
    "Int64Value": DataType.INT64,
    "BoolValue": DataType.BOOLEAN,
}
_VALUE_MEMBERS = {dtype: member for member, dtype in _VALUE_TYPES.items()}


def required_api_version(graph: OpGraph) -> tuple[int, int, int]:
    """The oldest engine API that knows every feature of the graph."""
    minors = [int(graph.override_shapes)]
    for tensor in graph.tensors.values():
        minors.append(2 * (tensor.is_runtime and tensor.is_scalar))
        minors.append(3 * (tensor.ragged_offset is not None or tensor.alignment != DEFAULT_ALIGNMENT))
        minors.append(4 * (tensor.ragged_offset_multiplier != 1))
    return 1, max(minors), 0


def graph_record(graph: OpGraph, graph_id: uuid.UUID | None = None) -> Record:
    on_ports = {tensor for node in graph.nodes for ports in (node.inputs, node.outputs) for tensor in ports.values()}
    settings = {key: getattr(graph, name) for key, name in _GRAPH_TYPES.items()}
    annex: dict[str, Any] = {key: dtype.name for key, dtype in settings.items() if not wire_member("DataType", dtype)}
    listed = on_ports | {node["q"].ragged_offset for node in graph.nodes if node.options.get(BY_STRIDES)}
    tensors = []
    for tensor in graph.tensors.values():
        record, extras = _tensor_record(tensor)
        if tensor in listed:
            tensors.append(record)
        else:  # a ragged offset, which hipDNN does not list
            annex.setdefault("unlisted_tensors", []).append(record)
        if extras:
            annex.setdefault("tensor_extras", []).append({"uid": tensor.uid, **extras})
    nodes = [*map(node_record, graph.nodes)]
    if annex:
        nodes.append({"name": _ANNEX, **custom.pack(_ANNEX, annex)})
    return {
        "name": graph.name,
        **{key: wire_member("DataType", dtype) for key, dtype in settings.items()},
        "tensors": tensors,
        "nodes": nodes,
        "preferred_engine_id": graph.preferred_engine_id,
        "is_override_shape_enabled": graph.override_shapes,
        "min_required_engine_api_version": dict(zip(("major", "minor", "patch"), required_api_version(graph))),
        "id": {"bytes": (graph_id or uuid.uuid4()).bytes},
    }


def _has_cu_seq_len(node: Record) -> bool:
    return any((node["attributes"] or {}).get(f"cu_seq_len_{side}_tensor_uid") is not None for side in ("q", "kv"))


def graph_from(record: Record) -> OpGraph:
    """The validated graph."""
    needed = tuple((record["min_required_engine_api_version"] or {}).values())
    if needed > (_CU_SEQ_LEN_VERSION if any(map(_has_cu_seq_len, record["nodes"])) else API_VERSION):
        needs, have = (".".join(map(str, version)) for version in (needed, API_VERSION))
        raise GraphError(ErrorCode.UNSUPPORTED_GRAPH_FORMAT, f"the graph needs engine API {needs}, but we have {have}")
    nodes = [node for node in record["nodes"] if custom.operation_of(node) != _ANNEX]
    if not 0 < len(nodes) <= MAX_NODES:
        raise invalid(f"the graph has {len(nodes)} nodes; it must have from 1 to {MAX_NODES}")
    settings = {name: our_type(record[key]) for key, name in _GRAPH_TYPES.items()}
    model = GraphModel(record["name"], **settings)  # type: ignore[arg-type]
    model.preferred_engine_id = record["preferred_engine_id"]
    model.override_shapes = record["is_override_shape_enabled"]
    tensors = _tensors_from(record, model)

    def find(uid: int) -> TensorAttributes:
        if uid not in tensors:
            raise invalid(f"a node uses uid {uid}, which is not among the graph's tensors")
        return tensors[uid]

    listed = {tensor["uid"] for tensor in record["tensors"]}
    for node in nodes:
        add_node(model, node, find)
        added = model.nodes[-1]
        offset = added.inputs.get("q") and added["q"].ragged_offset
        if BY_STRIDES in added.op.attrs and offset and offset.uid in listed:
            added.options[BY_STRIDES] = True
    return validate(model, first_uid=0)


def _tensor_record(tensor: TensorAttributes) -> tuple[Record, dict[str, Any]]:
    """The tensor's table, and what that cannot hold."""
    record: Record = {
        "uid": tensor.uid,
        "name": tensor.name,
        "data_type": wire_member("DataType", tensor.dtype),
        "strides": tensor.strides,
        "dims": tensor.dims,
        "virtual": tensor.is_virtual,
        "value_type": "NONE",
        "value": None,
        "is_runtime_pass_by_value": tensor.is_runtime,
        "ragged_offset_tensor_uid": tensor.ragged_offset and tensor.ragged_offset.uid,
        "alignment": tensor.alignment,
        "ragged_offset_multiplier": tensor.ragged_offset_multiplier,
    }
    extras: dict[str, Any] = {"reordering": tensor.reordering.name} if tensor.reordering else {}
    if tensor.keeps_bytes:
        extras["keeps_bytes"] = True
    if (value := tensor.value) is not None:
        value_type = TYPES_BY_NUMPY_NAME[value.dtype.name]
        if value_type in _VALUE_MEMBERS and not _is_fp8(tensor.dtype):
            record |= {"value_type": _VALUE_MEMBERS[value_type], "value": {"value": value.item()}}
        else:
            extras |= {"value_type": value_type.name, "value": value.item()}
    return record, extras


def _is_fp8(dtype: DataType) -> bool:
    return dtype.name.startswith("FP8")


def _tensors_from(graph: Record, model: GraphModel) -> dict[int, TensorAttributes]:
    """The tensors by uid. Applies the annex, to `model` too."""
    links = dict(map(_tensor_from, graph["tensors"]))
    for node in graph["nodes"]:
        if custom.operation_of(node) == _ANNEX:
            with custom.unpacking(node) as annex:
                _apply_annex(annex, model, links)
            break
    check_uids(links)
    tensors = {tensor.get_uid(): tensor for tensor in links}
    for tensor, uid in links.items():
        if uid is not None and uid not in tensors:
            raise invalid(
                f"{tensor} has the ragged offset uid {uid}, which the graph does not describe, so its entries could "
                "be int32 or int64: add it to the tensors"
            )
        tensor.ragged_offset = None if uid is None else tensors[uid]
    return tensors


def _apply_annex(annex: dict[str, Any], model: GraphModel, links: dict[TensorAttributes, int | None]) -> None:
    for key in _GRAPH_TYPES.keys() & annex.keys():
        setattr(model, _GRAPH_TYPES[key], DataType[annex[key]])
    links.update((_tensor_from(record)[0], None) for record in annex.get("unlisted_tensors", ()))
    tensors = {tensor.uid: tensor for tensor in links}
    for extras in annex.get("tensor_extras", ()):
        tensor = tensors[extras["uid"]]
        tensor.reordering = TensorReordering[extras.get("reordering", "NONE")]
        tensor.keeps_bytes = bool(extras.get("keeps_bytes"))
        if "value" in extras:
            tensor.value = _scalar(DataType[extras["value_type"]], extras["value"])


def _tensor_from(record: Record) -> tuple[TensorAttributes, int | None]:
    """The tensor, and the uid of its ragged offset."""
    tensor = TensorAttributes().set_uid(record["uid"]).set_name(str(record["name"]))
    if (rank := max(len(record["dims"]), len(record["strides"]))) > MAX_RANK:
        raise invalid(f"the tensor with uid {tensor.uid} has rank {rank}; the limit is {MAX_RANK}")
    tensor.set_dim(record["dims"]).set_stride(record["strides"]).set_data_type(our_type(record["data_type"]))
    tensor.set_is_virtual(record["virtual"]).set_is_pass_by_value(record["is_runtime_pass_by_value"])
    tensor.set_alignment(record["alignment"]).set_ragged_offset_multiplier(record["ragged_offset_multiplier"])
    if record["value"] is not None:
        tensor.value = _scalar(_VALUE_TYPES[record["value_type"]], record["value"]["value"])
        if record["value_type"] == "Float8Value" and _is_fp8(tensor.dtype):
            tensor.value = tensor.value.view(tensor.dtype.numpy)
    return tensor, record["ragged_offset_tensor_uid"]


def _scalar(dtype: DataType, value: float) -> np.generic:
    with np.errstate(all="ignore"):
        return np.array(value, dtype.numpy).reshape(1)[0]
