"""The things that are stored: a graph, a graph with its plan, and a plan alone."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from ..graph.errors import ErrorCode, GraphError, invalid
from ..graph.model import OpGraph
from . import flatbuffer, json_form
from .engine_config import EngineConfig
from .graphs import graph_from, graph_record
from .schema import MAX_VALUES, Record

MAX_GRAPH_BYTES = 64 * 2**20
MAX_PLAN_BYTES = 192 * 2**20
_MAX_BYTES = MAX_GRAPH_BYTES + MAX_PLAN_BYTES
_SURELY_READABLE = MAX_VALUES // 16
"""In bytes. No graph of this size comes near a limit of the readers."""

_NVIDIAS_MARKS = (b"cudnn_frontend_version", b"cudnn_backend_data", b"[cudnn_frontend]", b'"tag":')
_CONTAINER_ID = b"HDGP"
_ENVELOPE_VERSIONS = (1, 2)
_PLAN_MAGIC = b"CDNNPLAN"
_PLAN_VERSION = 1
_PLAN_START = len(_PLAN_MAGIC) + hashlib.sha256().digest_size


@dataclass(frozen=True)
class StoredPlan:
    config: EngineConfig
    device: str
    label: str
    numerical_notes: tuple[int, ...]
    workspace_size: int
    payload: bytes


def read_graph_file(path: str | os.PathLike[str]) -> bytes:
    """A file's contents. One that is too large to be a graph, or has no end, is refused without being held whole."""
    with open(path, "rb") as file:
        is_too_large = os.fstat(file.fileno()).st_size > _MAX_BYTES
        data = b"" if is_too_large else file.read(_MAX_BYTES + 1)
    if is_too_large or len(data) > _MAX_BYTES:
        raise invalid(f"the file is larger than {_MAX_BYTES} bytes, the limit for a graph with its plan")
    return data


def read_graph(data: bytes | str) -> OpGraph:
    """The validated graph in a graph file's contents: hipDNN's JSON or binary form, with or without a plan."""
    return _graph_from(_split(data)[0])


def write_graph(graph: OpGraph) -> bytes:
    """A validated graph as a `Graph` buffer."""
    data = flatbuffer.encode("Graph", graph_record(graph))
    if len(data) > _SURELY_READABLE:
        _check_readable(_record_from, data)
    return data


def write_graph_json(graph: OpGraph, graph_id: UUID | None = None) -> str:
    """A validated graph as hipDNN's JSON, under a new id unless one is given."""
    text = json_form.to_text(graph_record(graph, graph_id))
    if len(text) > _SURELY_READABLE:
        _check_readable(_record_from, text.encode())
    return text


def read_graph_and_plan(data: bytes | str) -> tuple[OpGraph, StoredPlan | None]:
    """There is no plan in a bare graph, and none for us where another library wrote it."""
    graph_blob, plan_blob = _split(data)
    plan = _plan_from(plan_blob, graph_blob)[1] if plan_blob else None
    return _graph_from(graph_blob), plan


def write_graph_and_plan(graph: OpGraph, plan: StoredPlan) -> bytes:
    graph_blob = write_graph(graph)
    blobs = {"graph_blob": graph_blob, "plan_blob": _envelope(graph, graph_blob, plan, {})}
    data = flatbuffer.encode("SerializedGraphAndPlan", blobs, _CONTAINER_ID)
    _check_readable(_as_bytes, data)
    return data


def read_plan(data: bytes) -> tuple[OpGraph, StoredPlan]:
    graph_blob, plan = _plan_from(_as_bytes(data), b"")
    if plan is None:
        raise GraphError(ErrorCode.UNSUPPORTED_GRAPH_FORMAT, "these bytes are not a plan that cudnn-compat wrote")
    return _graph_from(graph_blob), plan


def write_plan(graph: OpGraph, plan: StoredPlan) -> bytes:
    """A plan cannot check its buffers without the graph, so that goes inside."""
    graph_blob = write_graph(graph)
    data = _envelope(graph, graph_blob, plan, {"graph_blob": graph_blob})
    _check_readable(_as_bytes, data)
    return data


def _check_readable(read: Callable[[bytes], object], data: bytes) -> None:
    try:
        read(data)
    except GraphError as error:
        raise invalid(f"the graph is too large to store, since it could not be loaded again: {error}") from None


def _as_bytes(data: Any) -> bytes:
    if not isinstance(data, str | bytes | bytearray | memoryview | list):
        raise invalid(f"a stored graph or plan is bytes or text, not {type(data).__name__}")
    if len(data) > _MAX_BYTES:
        raise invalid(f"the data has {len(data)} bytes; the limit is {_MAX_BYTES}")
    try:
        return data.encode() if isinstance(data, str) else bytes(data)
    except (ValueError, TypeError) as error:
        raise invalid(f"a stored graph or plan is bytes or text: {error}") from None


def _split(data: bytes | str) -> tuple[bytes, bytes]:
    data = _as_bytes(data)
    if data[4:8] != _CONTAINER_ID or not _is_flatbuffer(data):
        return data, b""
    container = flatbuffer.decode("SerializedGraphAndPlan", data)
    return container["graph_blob"], container["plan_blob"]


def _is_flatbuffer(data: bytes) -> bool:
    """A buffer starts with a small offset that is a multiple of 4, and JSON never does."""
    return data[3:4] == b"\0" and data[0] % 4 == 0


def _graph_from(data: bytes) -> OpGraph:
    return graph_from(_record_from(data))


def _record_from(data: bytes) -> Record:
    if len(data) > MAX_GRAPH_BYTES:
        raise invalid(f"the graph has {len(data)} bytes; the limit is {MAX_GRAPH_BYTES}")
    try:
        return flatbuffer.decode("Graph", data) if _is_flatbuffer(data) else json_form.from_text(data)
    except GraphError:
        if any(mark in data.replace(b"\0", b"") for mark in _NVIDIAS_MARKS):  # a saved log may be UTF-16
            raise invalid(
                "this is a graph as NVIDIA's cuDNN frontend logs or serializes it, and only hipDNN's formats can be "
                "read: run the program that declares it on cudnn-compat, with HIPDNN_LOG_GRAPH_DIR set to a folder"
            ) from None
        raise


def _envelope(graph: OpGraph, graph_blob: bytes, plan: StoredPlan, extra: Record) -> bytes:
    fields = {**vars(plan), "version": _PLAN_VERSION, "engine_config": plan.config.to_bytes(), **extra}
    body = flatbuffer.encode("StoredPlan", fields)
    bound = [t for _, t in sorted(graph.tensors.items()) if not (t.is_virtual or t.get_has_compile_time_constant())]
    envelope = {
        "version": _ENVELOPE_VERSIONS[-1],
        "engine_id": plan.config.engine_id,
        "workspace_size": plan.workspace_size,
        "tensor_uids": [tensor.uid for tensor in bound],
        "plugin_payload": _PLAN_MAGIC + hashlib.sha256(graph_blob + body).digest() + body,
        "is_override_shape_enabled": graph.override_shapes,
        "tensor_alignments": [tensor.alignment for tensor in bound],
    }
    return flatbuffer.encode("SerializedExecutionPlan", envelope)


def _plan_from(data: bytes, graph_blob: bytes) -> tuple[bytes, StoredPlan | None]:
    """The graph that the plan belongs to, and the plan if it is one of ours."""
    envelope = flatbuffer.decode("SerializedExecutionPlan", data)
    payload = envelope["plugin_payload"]
    if not payload.startswith(_PLAN_MAGIC):
        return graph_blob, None
    digest, body = payload[len(_PLAN_MAGIC) : _PLAN_START], payload[_PLAN_START:]
    stored = flatbuffer.decode("StoredPlan", body)
    graph_blob = graph_blob or stored["graph_blob"]
    if hashlib.sha256(graph_blob + body).digest() != digest:
        raise invalid("the stored plan or its graph is damaged: the checksum does not match")
    if envelope["version"] not in _ENVELOPE_VERSIONS or stored["version"] != _PLAN_VERSION:
        raise GraphError(
            ErrorCode.UNSUPPORTED_GRAPH_FORMAT,
            f"the plan is in format {envelope['version']}.{stored['version']}, "
            f"but this release reads up to {_ENVELOPE_VERSIONS[-1]}.{_PLAN_VERSION}",
        )
    config = EngineConfig.from_bytes(stored["engine_config"])
    details = stored["device"], stored["label"], stored["numerical_notes"], envelope["workspace_size"]
    return graph_blob, StoredPlan(config, *details, stored["payload"])
