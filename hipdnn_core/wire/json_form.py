"""Graph records to hipDNN's JSON and back. It is not `flatc`'s JSON: the schemas' attributes say how it differs."""

import json
import math
import uuid
from collections.abc import Iterable
from struct import error as PackingError
from typing import Any

from ..graph.errors import GraphError, invalid, unsupported
from ..graph.node import single_precision
from ..ops import OPS
from . import custom
from .nodes import UID_SUFFIX
from .schema import MAX_VALUES, Field, Record, Type, types

_GROUPS = ("inputs", "outputs", "parameters", "attributes")
_SYNONYMS = {"FLOAT16": "HALF", "FLOAT32": "FLOAT", "MIN": "MIN_OP", "MAX": "MAX_OP", "NOT_SET": "UNSET"}
_EARLY_KEYS = {f"{role}_data_type": f"{role}_type" for role in ("io", "intermediate", "compute")}
_NON_FINITE = ("inf", "-inf", "nan")
"""JSON has no such numbers, so they are written as strings."""
_PYTHON_TYPES: dict[str, tuple[type, ...]] = {"bool": (bool,), "float": (int, float), "double": (int, float)}


def to_text(graph: Record) -> str:
    nested = {
        "tensors": [*map(_tensor_object, graph["tensors"])],
        "nodes": [*map(_node_object, graph["nodes"])],
        "id": str(uuid.UUID(bytes=graph["id"]["bytes"])),
    }
    return json.dumps(_object(types()["Graph"], graph, nested) | nested, indent=1)


def from_text(text: bytes) -> Record:
    if text.count(b",") > MAX_VALUES:
        raise invalid(f"the graph's JSON has more than {MAX_VALUES} values")
    try:
        graph = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise invalid(f"the graph is neither a FlatBuffers buffer nor JSON: {error}") from None
    _require(graph, "graph", ("nodes", "tensors"))
    graph = {key: graph.get(early) for key, early in _EARLY_KEYS.items()} | graph
    nested = {
        "tensors": [_tensor(item, f"tensors[{i}]") for i, item in enumerate(_list(graph["tensors"], "tensors"))],
        "nodes": [_node(item, f"nodes[{i}]") for i, item in enumerate(_list(graph["nodes"], "nodes"))],
        "id": None,
    }
    try:
        uuid.UUID(graph.get("id", "0" * 32))
    except (ValueError, TypeError, AttributeError):
        raise _wrong(graph["id"], "graph.id", "a UUID") from None
    return _record(types()["Graph"], graph, "graph", nested)


def _object(table: Type, record: Record, skipped: Iterable[str]) -> dict[str, Any]:
    """The fields that are set."""
    fields = (field for field in table.fields if field.name not in skipped and record.get(field.name) is not None)
    return {field.name: _json_value(field, record[field.name]) for field in fields}


def _json_value(field: Field, value: Any) -> Any:
    if value is None or field.is_vector:
        return value if value is None else list(value)
    if field.type.kind == "enum":
        if "json_number" in field.attributes:
            return field.type.members.index(value)
        spelling = value.removesuffix("_OP") if "json_short" in field.type.attributes else value
        return spelling if "json_upper" in field.type.attributes else spelling.lower()
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return single_precision(value) if field.type_name == "float" else value


def _tensor_object(tensor: Record) -> dict[str, Any]:
    item = _object(types()["TensorAttributes"], tensor, ["value"])
    if tensor["value"] is not None:
        value = _json_value(types()[tensor["value_type"]].fields[0], tensor["value"]["value"])
        item |= {"value_type": tensor["value_type"], "value": value}
    return item


def _node_object(node: Record) -> dict[str, Any]:
    table = types()[node["attributes_type"]]
    item = {"compute_data_type": "unset", **_object(types()["Node"], node, ["attributes"]), "type": table.name}
    for field in table.fields:
        value = node["attributes"].get(field.name)
        is_unset = value is None or value == "NOT_SET"
        if "provisional" in field.attributes or (is_unset and "json_omits_unset" in table.attributes):
            continue
        group = table.attributes.get("json_options")
        if field.name.endswith(UID_SUFFIX) and "json_flat" not in table.attributes:
            is_output = field.name.removesuffix(UID_SUFFIX) in OPS[table.attributes["op"]].outputs
            group = "outputs" if is_output else "inputs"
        (item.setdefault(group, {}) if group else item)[field.name] = _json_value(field, value)
    return item


def _wrong(value: Any, where: str, wanted: str) -> GraphError:
    shown = "an object" if isinstance(value, dict) else "a list" if isinstance(value, list) else json.dumps(value)[:60]
    return invalid(f"in the graph's JSON, {where} is {shown}, but must be {wanted}")


def _require(item: Any, where: str, keys: Iterable[str] = ()) -> None:
    if not isinstance(item, dict):
        raise _wrong(item, where, "an object")
    if missing := [key for key in keys if item.get(key) is None]:
        raise invalid(f"in the graph's JSON, {where} has no {missing[0]!r}")


def _list(items: Any, where: str) -> list[Any]:
    if not isinstance(items, list):
        raise _wrong(items, where, "a list")
    return items


def _record(table: Type, item: dict[str, Any], where: str, ready: Record) -> Record:
    """`ready` has the fields whose JSON form is not the plain one."""
    record = dict(ready)
    for field in table.fields:
        value, place = item.get(field.name), f"{where}.{field.name}"
        if field.name in ready:
            continue
        if value is None:
            record[field.name] = field.default
        elif field.is_vector:
            elements = (_value(field.type, element, f"an element of {place}") for element in _list(value, place))
            record[field.name] = type(field.default)(elements)
        else:
            record[field.name] = _value(field.type, value, place)
    return record


def _value(kind: Type, value: Any, where: str) -> Any:
    if kind.kind == "struct":
        _require(value, where, (field.name for field in kind.fields))
        return _record(kind, value, where, {})
    if kind.kind == "enum":
        return _member(kind, value, where)
    if kind.kind == "string":
        if not isinstance(value, str):
            raise _wrong(value, where, "a string")
        return value
    allowed = _PYTHON_TYPES.get(kind.name, (int,))
    number = float(value) if float in allowed and value in _NON_FINITE else value
    if allowed == (int,) and type(number) is float and number.is_integer() and abs(number) < 2**53:
        number = int(number)
    try:
        if type(number) in allowed:
            return kind.packing.unpack(kind.packing.pack(number))[0]
    except (PackingError, OverflowError):
        pass
    raise _wrong(value, where, f"of the type {kind.name}")


def _member(kind: Type, value: Any, where: str) -> str:
    """hipDNN reads an unknown spelling as the first member. That would hide a typing error, so we refuse it."""
    if type(value) is int and 0 <= value < len(kind.members):
        return kind.members[value]
    if isinstance(value, str):
        for member in (value.upper(), _SYNONYMS.get(value.upper())):
            if member in kind.members:
                return str(member)
    raise _wrong(value, where, f"one of {', '.join(kind.members).lower()}")


def _tensor(item: Any, where: str) -> Record:
    _require(item, where, ("uid", "dims", "strides"))
    member, value = item.get("value_type") or "NONE", None
    if member not in types()["TensorValue"].members:
        raise _wrong(member, f"{where}.value_type", f"one of {', '.join(types()['TensorValue'].members)}")
    if member != "NONE" or item.get("value") is not None:
        _require(item, where, ["value_type"])
        if member == "NONE":
            raise _wrong(member, f"{where}.value_type", "the type of its value")
        value = _value(types()[member], item, where)
    return _record(types()["TensorAttributes"], item, where, {"value_type": member, "value": value})


def _node(item: Any, where: str) -> Record:
    _require(item, where, ["type"])
    if item["type"] not in types()["NodeAttributes"].members[1:]:
        raise _wrong(item["type"], f"{where}.type", "the name of one of hipDNN's operation tables")
    table, fields = types()[item["type"]], dict(item)
    if table.name != custom.TABLE and "op" not in table.attributes:
        raise unsupported(f"{where} is a {table.name}, which this release does not have")
    for group in _GROUPS:  # hipDNN's files do not agree on which group holds a field
        _require(item.get(group, {}), f"{where}.{group}")
        fields |= item.get(group, {})
    known = {field.name for field in table.fields}
    if unknown := [key for key in fields if key.endswith(UID_SUFFIX) and key not in known and fields[key] is not None]:
        raise unsupported(f"{where} sets {unknown[0]!r}, which a {table.name} does not have")
    ports = (f for f in table.fields if f.name.endswith(UID_SUFFIX) and not f.is_vector and f.default is not None)
    _require(fields, where, (field.name for field in ports))
    attributes = {"attributes_type": table.name, "attributes": _record(table, fields, where, {})}
    return _record(types()["Node"], item, where, attributes)
