"""What hipDNN has no field for travels as a custom op, whose data is a JSON object with a version."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ..graph.errors import ErrorCode, GraphError, invalid, unsupported
from .schema import MAX_VALUES, Record

TABLE = "CustomOpAttributes"
_PLUGIN = "cudnn_compat"
_VERSION = 1


def pack(operation: str, content: dict[str, Any], inputs: Iterable[int] = (), outputs: Iterable[int] = ()) -> Record:
    """The `attributes` union of a node."""
    attributes = {
        "custom_op_id": f"{_PLUGIN}.{operation}",
        "input_tensor_uids": tuple(inputs),
        "output_tensor_uids": tuple(outputs),
        "data": json.dumps({"version": _VERSION, **content}, separators=(",", ":")).encode(),
    }
    return {"attributes_type": TABLE, "attributes": attributes}


def operation_of(node: Record) -> str | None:
    """None if the node is no custom op."""
    if node["attributes_type"] != TABLE:
        return None
    plugin, _, operation = (op_id := node["attributes"]["custom_op_id"]).partition(".")
    if plugin != _PLUGIN:
        raise unsupported(f"node {node['name']!r} is the custom op {op_id!r}, which belongs to another plugin")
    return str(operation)


@contextmanager
def unpacking(node: Record) -> Iterator[dict[str, Any]]:
    """Gives the content. No schema has checked it, so a missing key or a wrong type in the block means damage."""
    try:
        if node["attributes"]["data"].count(b",") > MAX_VALUES:
            raise invalid(f"the data of node {node['name']!r} has more than {MAX_VALUES} values")
        content = json.loads(node["attributes"]["data"])
        if content["version"] != _VERSION:
            raise GraphError(
                ErrorCode.UNSUPPORTED_GRAPH_FORMAT,
                f"node {node['name']!r} is in format {content['version']!r}, but this release reads {_VERSION}",
            )
        yield content
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise invalid(f"the data of node {node['name']!r} is damaged: {error!r}") from error
