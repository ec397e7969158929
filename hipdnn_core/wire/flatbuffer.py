"""Records to FlatBuffers bytes and back. The `flatbuffers` package has no verifier, so the reader is ours."""

from collections.abc import Sequence
from struct import Struct, unpack_from
from typing import Any

import flatbuffers

from ..graph.errors import ErrorCode, GraphError, invalid
from .schema import MAX_VALUES, SCALARS, Field, Record, Type, types

_OFFSET, _TO_VTABLE, _VTABLE_HEAD = SCALARS["uint"], SCALARS["int"], Struct("<HH")
_MAX_SHARING = 4
"""Offsets may share a target, so a few bytes could stand for gigabytes. Reading stops at this many times the size."""


def encode(root: str, record: Record, identifier: bytes | None = None) -> bytes:
    """Fields that the record lacks keep their defaults."""
    builder = flatbuffers.Builder()
    builder.Finish(_write(builder, types()[root], record), identifier)
    return bytes(builder.Output())


def decode(root: str, data: bytes) -> Record:
    """The record, with every field present. Each offset, length and enum is checked before it is used."""
    reader = _Reader(root, data)
    if len(data) % _OFFSET.size:
        raise reader.damaged("it does not end on a word, so it is cut short")
    return reader.read(types()[root], reader.follow(0))


def _write(builder: flatbuffers.Builder, kind: Type, value: Any) -> int:
    if kind.kind == "string":
        return builder.CreateString(value, errors="surrogatepass")
    if kind.kind == "table":
        return _write_table(builder, kind, value)
    if kind.kind == "struct":
        parts = [part for f in kind.fields for part in (value[f.name] if f.is_vector else [value[f.name]])]
        alignment = max(field.type.packing.size for field in kind.fields)
    else:
        parts, alignment = [kind.members.index(value) if kind.kind == "enum" else value], kind.packing.size
    builder.Prep(alignment, kind.packing.size)
    return _place(builder, kind.packing.pack(*parts))


def _place(builder: flatbuffers.Builder, data: bytes) -> int:
    """Put bytes where `Prep` has made room for them."""
    builder.head -= len(data)
    builder.Bytes[builder.head : builder.head + len(data)] = data
    return builder.Offset()


def _write_vector(builder: flatbuffers.Builder, field: Field, values: Sequence[Any]) -> int:
    if field.type.kind == "table":
        offsets = [_write(builder, field.type, value) for value in values]
        builder.StartVector(_OFFSET.size, len(offsets), _OFFSET.size)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
    else:
        packing = field.type.packing
        builder.StartVector(packing.size, len(values), int(field.attributes.get("force_align", packing.size)))
        _place(builder, values if isinstance(values, bytes) else b"".join(map(packing.pack, values)))
    return builder.EndVector()


def _write_table(builder: flatbuffers.Builder, table: Type, record: Record) -> int:
    offsets: dict[int, int] = {}
    inline: dict[int, tuple[Type, Any]] = {}
    for field, slot in zip(table.fields, table.slots):
        value = record.get(field.name)
        if value is None:
            continue
        if field.is_vector:
            offsets[slot] = _write_vector(builder, field, value)
        elif field.type.kind == "union":
            member = record[f"{field.name}_type"]
            inline[slot - 1] = types()["ubyte"], field.type.members.index(member)
            offsets[slot] = _write(builder, types()[member], value)
        elif field.type.kind in ("string", "table"):
            offsets[slot] = _write(builder, field.type, value)
        elif repr(value) != repr(field.default):  # -0.0 is not the default
            inline[slot] = field.type, value
    builder.StartObject(table.slots[-1])
    for slot, offset in offsets.items():
        builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
    for slot, (kind, value) in inline.items():
        _write(builder, kind, value)
        builder.Slot(slot)
    return builder.EndObject()


class _Reader:
    """No schema is recursive, so the depth of these calls does not depend on the data."""

    def __init__(self, root: str, data: bytes) -> None:
        self._root, self._data = root, data
        self._budget, self._values = _MAX_SHARING * len(data), 0

    def damaged(self, reason: str) -> GraphError:
        return invalid(f"these {len(self._data)} bytes are no valid {self._root} buffer: {reason}")

    def follow(self, position: int) -> int:
        return position + self._unpack(_OFFSET, position)[0]

    def read(self, kind: Type, position: int) -> Any:
        if kind.kind == "table":
            return self._table(kind, position)
        if kind.kind == "string":
            text = self._elements(position, 1, terminator=1)
            try:
                return text[:-1].decode(errors="surrogatepass")
            except UnicodeDecodeError:
                raise self.damaged(f"the string at byte {position} is not UTF-8") from None
        parts = self._unpack(kind.packing, position)
        if kind.kind == "struct":
            return {f.name: parts[place:] if f.is_vector else parts[place] for place, f in enumerate(kind.fields)}
        return self._member(kind, parts[0]) if kind.kind == "enum" else parts[0]

    def _check(self, position: int, size: int) -> None:
        if position < 0 or position + size > len(self._data):
            raise self.damaged(f"it refers to {size} bytes at {position}, which lie outside it")

    def _spend(self, position: int, size: int) -> None:
        self._check(position, size)
        self._budget -= size
        if self._budget < 0:
            raise self.damaged(f"its parts add up to more than {_MAX_SHARING} times its size")

    def _count(self, values: int) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            raise invalid(f"the {self._root} buffer has more than {MAX_VALUES} values")

    def _unpack(self, packing: Struct, position: int) -> tuple[Any, ...]:
        self._spend(position, packing.size)
        return packing.unpack_from(self._data, position)

    def _member(self, kind: Type, number: int) -> str:
        if not 0 <= number < len(kind.members):
            raise self.damaged(f"{number} is no {kind.name} that this release knows")
        return kind.members[number]

    def _elements(self, position: int, size: int, terminator: int = 0) -> bytes:
        start, length = position + _OFFSET.size, self._unpack(_OFFSET, position)[0] * size + terminator
        self._spend(start, length)
        if terminator and self._data[start + length - 1]:
            raise self.damaged(f"the string at byte {position} has no terminator")
        return self._data[start : start + length]

    def _vector(self, kind: Type, position: int) -> Sequence[Any]:
        if kind.kind == "table":
            end = position + len(self._elements(position, _OFFSET.size))
            self._count((end - position) // _OFFSET.size * kind.slots[-1])
            return [self._table(kind, self.follow(at + _OFFSET.size)) for at in range(position, end, _OFFSET.size)]
        elements = self._elements(position, kind.packing.size)
        if kind.name == "ubyte":
            return elements
        self._count(len(elements) // kind.packing.size)
        return tuple(value for (value,) in kind.packing.iter_unpack(elements))

    def _places(self, table: Type, position: int) -> list[int]:
        """Where each slot's field lies, or 0."""
        vtable = position - self._unpack(_TO_VTABLE, position)[0]
        self._check(vtable, _VTABLE_HEAD.size)
        vtable_size, table_size = _VTABLE_HEAD.unpack_from(self._data, vtable)
        self._check(vtable, vtable_size)
        self._check(position, table_size)
        if position % _OFFSET.size or vtable_size % 2 or vtable_size < _VTABLE_HEAD.size:
            raise self.damaged(f"the {table.name} at byte {position} has no valid vtable")
        count, known = (vtable_size - _VTABLE_HEAD.size) // 2, table.slots[-1]
        if count > known and "op" in table.attributes:  # to pass over an option would change the result
            raise GraphError(
                ErrorCode.UNSUPPORTED_GRAPH_FORMAT, f"a {table.name} has {count} fields, but this release knows {known}"
            )
        offsets = unpack_from(f"<{min(count, known)}H", self._data, vtable + _VTABLE_HEAD.size)
        if max(offsets, default=0) >= table_size:
            raise self.damaged(f"a field of the {table.name} at byte {position} lies outside it")
        return [offset and position + offset for offset in offsets] + [0] * (known - count)

    def _table(self, table: Type, position: int) -> Record:
        places = self._places(table, position)
        record: Record = {}
        for field, slot in zip(table.fields, table.slots):
            kind, place = field.type, places[slot]
            if kind.kind == "union":
                member = self._member(kind, places[slot - 1] and self.read(types()["ubyte"], places[slot - 1]))
                if (member == "NONE") == bool(place):
                    raise self.damaged(f"the {field.name} of a {table.name} lacks its type or its value")
                self._count(len(types()[member].fields) if place else 0)
                record[f"{field.name}_type"] = member
                record[field.name] = self.read(types()[member], self.follow(place)) if place else None
            elif not place:
                record[field.name] = field.default
            elif field.is_vector:
                record[field.name] = self._vector(kind, self.follow(place))
            else:
                record[field.name] = self.read(kind, self.follow(place) if kind.kind in ("string", "table") else place)
        return record
