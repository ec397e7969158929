"""Reads the `.fbs` files: as much of FlatBuffers' schema language as they use."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from struct import Struct
from typing import Any

SCHEMA_FOLDER = Path(__file__).with_name("schemas")
SCALARS = {
    name: Struct(f"<{code}")
    for name, code in zip(("bool", "byte", "ubyte", "int", "uint", "long", "float", "double"), "?bBiIqfd")
}

Record = dict[str, Any]
MAX_VALUES = 5_000_000
"""In one file. A limit on bytes is not enough: a value can take 3 bytes there and 64 in memory."""

_TYPE = re.compile(r"(enum|union|struct|table) (\w+)[^({]*(?:\((.*?)\))?\s*\{(.*?)\}", re.DOTALL)
_FIELD = re.compile(r"(\w+)\s*:\s*(\[?)(\w+)(?::(\d+))?\]?(?:\s*=\s*([\w.]+))?(?:\s*\((.*?)\))?")


@dataclass(frozen=True)
class Field:
    name: str
    type_name: str
    """Of the elements, for a vector."""
    is_vector: bool
    length: int
    """Of a fixed array in a struct."""
    default_text: str
    attributes: Mapping[str, str]

    @cached_property
    def type(self) -> "Type":
        return types()[self.type_name]

    @cached_property
    def default(self) -> Any:
        """What an absent field reads as."""
        if self.is_vector:
            return b"" if self.type_name == "ubyte" else ()
        if self.type.kind == "enum":
            return self.type.members[0]
        if self.type.kind == "scalar" and self.default_text != "null":
            return {"bool": bool, "float": float, "double": float}.get(self.type_name, int)(
                float(self.default_text or 0)
            )
        return "" if self.type.kind == "string" else None


@dataclass(frozen=True)
class Type:
    kind: str
    """scalar, string, enum, union, struct or table."""
    name: str
    attributes: Mapping[str, str]
    members: tuple[str, ...] = ()
    """Of an enum or a union, by number."""
    fields: tuple[Field, ...] = ()

    @cached_property
    def packing(self) -> Struct:
        """The inline bytes of a scalar, an enum or a struct. No struct here has padding."""
        if self.kind == "struct":
            return Struct("<" + "".join(f"{field.length}{field.type.packing.format[1:]}" for field in self.fields))
        return SCALARS["byte" if self.kind == "enum" else self.name]

    @cached_property
    def slots(self) -> tuple[int, ...]:
        """Each field's place in the vtable, then the number of places. A union's tag is in the place before its own."""
        places = [-1]
        for field in self.fields:
            places.append(places[-1] + 1 + (field.type.kind == "union"))
        return (*places[1:], places[-1] + 1)


@cache
def types() -> dict[str, Type]:
    found = {name: Type("scalar", name, {}) for name in SCALARS} | {"string": Type("string", "string", {})}
    for path in SCHEMA_FOLDER.glob("*.fbs"):
        found |= read_types(path.read_text("utf-8"))
    return found


def read_types(schema: str) -> dict[str, Type]:
    found = {}
    for kind, name, attributes, body in _TYPE.findall(re.sub("//.*", "", schema)):
        if kind in ("struct", "table"):
            fields = tuple(_field(name, text.strip()) for text in body.split(";") if text.strip())
            found[name] = Type(kind, name, _attributes(attributes), fields=fields)
        else:
            members = (*["NONE"] * (kind == "union"), *re.findall(r"\w+", body))
            found[name] = Type(kind, name, _attributes(attributes), members)
    return found


def _field(owner: str, text: str) -> Field:
    """A field that was skipped would move all later ones to the wrong slots, so one that cannot be read raises."""
    if not (match := _FIELD.fullmatch(text)):
        raise ValueError(f"cannot read the field {text!r} of {owner} in the schema")
    name, bracket, type_name, length, default, attributes = match.groups("")
    return Field(name, type_name, bool(bracket), int(length or 1), default, _attributes(attributes))


def _attributes(text: str) -> dict[str, str]:
    return dict(re.findall(r'(\w+)(?:: "?(\w+))?', text))
