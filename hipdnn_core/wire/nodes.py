"""Nodes to records and back. A table's fields pair up with its op's ports and options by name."""

from collections.abc import Callable, Mapping
from enum import Enum
from functools import cache
from struct import error as PackingError
from typing import Any

from ..graph.errors import invalid, unsupported
from ..graph.model import GraphModel
from ..graph.node import Attr, Node, Op, single_precision
from ..graph.tensor import TensorAttributes
from ..graph.types import DataType
from ..ops import OPS
from . import custom
from .schema import Field, Record, Type, types

UID_SUFFIX = "_tensor_uid"
BY_STRIDES = "sequence_by_strides"
"""Attention's option that a file implies by listing Q's ragged offset among its tensors, as hipDNN's files do."""
_OUR_MEMBERS = {"UNSET": "NOT_SET", "PADDING_NOT_SET": "NOT_SET", "MAX_OP": "MAX", "MIN_OP": "MIN"}

Finder = Callable[[int], TensorAttributes]


def wire_member(enum: str, value: Enum) -> str | None:
    """hipDNN's name for a member of one of our enums, if it has one."""
    return _wire_members(enum).get(value.name)


def our_type(member: str) -> DataType:
    return DataType[_OUR_MEMBERS.get(member, member)]


def node_record(node: Node) -> Record:
    """The node in hipDNN's table for its op if that holds all of it, else as a custom op."""
    compute_type, table = wire_member("DataType", node.compute_type), _tables().get(node.op.name)
    head = {"name": node.name, "compute_data_type": compute_type}
    if compute_type and table and (attributes := _table_record(node, table)):
        return head | {"attributes_type": table.name, "attributes": attributes}
    content = {
        "compute_data_type": node.compute_type.name,
        "inputs": [port.partition(".")[0] for port in node.inputs],
        "outputs": list(node.outputs),
        "options": {key: value.name if isinstance(value, Enum) else value for key, value in node.options.items()},
    }
    uids = ([tensor.get_uid() for tensor in ports.values()] for ports in (node.inputs, node.outputs))
    return head | custom.pack(node.op.name, content, *uids)


def add_node(model: GraphModel, record: Record, find: Finder) -> None:
    if record["attributes"] is None:
        raise invalid(f"node {record['name']!r} has no operation")
    table = types()[record["attributes_type"]]
    name = custom.operation_of(record) or table.attributes.get("op", table.name)
    if name not in OPS:
        raise unsupported(f"node {record['name']!r} is a {name!r}, which this release does not have")
    if table.name == custom.TABLE:
        _add_custom_node(model, OPS[name], record, find)
    else:
        _add_table_node(model, OPS[name], record, find)


@cache
def _wire_members(enum: str) -> dict[str, str]:
    return {_OUR_MEMBERS.get(member, member): member for member in types()[enum].members}


@cache
def _tables() -> dict[str, Type]:
    return {table.attributes["op"]: table for table in types().values() if "op" in table.attributes}


def _table_record(node: Node, table: Type) -> Record | None:
    """None if the table needs something that the node lacks, or would lose something that it has."""
    record: Record = {}
    ports = {port.partition(".")[0] for port in (*node.inputs, *node.outputs)}
    options = {key for key, value in node.options.items() if value != node.op.attrs[key].default}
    if BY_STRIDES in options and node["q"].ragged_offset:
        options.remove(BY_STRIDES)
    for field in table.fields:
        key = field.name.removesuffix(UID_SUFFIX)
        if "provisional" in field.attributes:
            continue
        if key in node.op.attrs:
            options.discard(key)
            record[field.name] = _wire_option(field, node.options.get(key) if field.default is None else node.attr(key))
            read_back = _our_option(field, node.op.attrs[key], record[field.name])
            if (node.op.attrs[key].default if read_back is None else read_back) != node.attr(key):
                return None
        elif field.name == key:
            record[key] = field.default
        elif field.is_vector:
            ports.discard(key)
            record[field.name] = [tensor.get_uid() for tensor in node.many(key)]
        elif key in node or field.default is None:
            ports.discard(key)
            record[field.name] = node[key].uid if key in node else None
        else:
            return None
    return None if ports or options else record


def _wire_option(field: Field, value: Any) -> Any:
    """The value as the field holds it, or the field's default if it cannot."""
    if isinstance(value, Enum):
        return wire_member(field.type_name, value) or field.default
    packing = field.type.packing
    try:
        if field.is_vector:
            return tuple(packing.unpack(packing.pack(element))[0] for element in value)
        return field.default if value is None else packing.unpack(packing.pack(value))[0]
    except (PackingError, OverflowError, TypeError):
        return field.default


def _our_option(field: Field, attr: Attr, value: Any) -> Any:
    """None where the field says "not given". A field that cannot be null says so with its default."""
    if value is None or (value == field.default and (attr.default is None or field.is_vector) and not attr.required):
        return None
    if field.type.kind == "enum":
        member = _OUR_MEMBERS.get(value, value)
        return None if member == "NOT_SET" else _option(attr, member)
    return single_precision(value) if field.type_name == "float" else value


def _option(attr: Attr, value: Any) -> Any:
    return attr.kind[value] if isinstance(attr.kind, type) and issubclass(attr.kind, Enum) else value


def _add_table_node(model: GraphModel, op: Op, record: Record, find: Finder) -> None:
    arguments, outputs = {}, {}
    for field in types()[record["attributes_type"]].fields:
        key, value = field.name.removesuffix(UID_SUFFIX), record["attributes"][field.name]
        if key in op.attrs:
            arguments[key] = _our_option(field, op.attrs[key], value)
        elif key in op.inputs and value is not None:
            arguments[key] = [*map(find, value)] if field.is_vector else find(value)
        elif key in op.outputs and value is not None:
            outputs[key] = find(value)
        elif value != field.default:
            raise unsupported(f"node {record['name']!r} sets {field.name}, which our {op.name} does not have")
    model.add(op, arguments, outputs, record["name"], our_type(record["compute_data_type"]))


def _add_custom_node(model: GraphModel, op: Op, record: Record, find: Finder) -> None:
    with custom.unpacking(record) as content:
        inputs = list(zip(content["inputs"], map(find, record["attributes"]["input_tensor_uids"]), strict=True))
        outputs = dict(zip(content["outputs"], map(find, record["attributes"]["output_tensor_uids"]), strict=True))
        _check_known(record, op, dict(inputs), op.inputs)
        _check_known(record, op, outputs, op.outputs)
        _check_known(record, op, content["options"], op.attrs)
        arguments = {key: _option(op.attrs[key], value) for key, value in content["options"].items()}
        for port, tensor in inputs:
            if op.inputs[port].variadic:
                arguments.setdefault(port, []).append(tensor)
            else:
                arguments[port] = tensor
        model.add(op, arguments, outputs, record["name"], DataType[content["compute_data_type"]])


def _check_known(record: Record, op: Op, given: Mapping[str, Any], known: Mapping[str, Any]) -> None:
    if unknown := [key for key in given if key not in known]:
        raise unsupported(f"node {record['name']!r} sets {unknown[0]!r}, which this release's {op.name} does not have")
