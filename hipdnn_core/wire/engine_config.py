"""hipDNN's `EngineConfig`: how knob settings reach an engine."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from ..graph.errors import invalid
from . import flatbuffer

_MEMBERS = {int: "IntValue", float: "FloatValue", str: "StringValue"}


@dataclass(frozen=True)
class EngineConfig:
    """The settings that were given, in the caller's order. Defaults are not filled in."""

    engine_id: int
    knobs: Mapping[str, int | float | str]

    def to_bytes(self) -> bytes:
        knobs = [
            {"knob_id": knob_id, "value_type": _MEMBERS[type(value)], "value": {"value": value}}
            for knob_id, value in self.knobs.items()
        ]
        return flatbuffer.encode("EngineConfig", {"engine_id": self.engine_id, "knobs": knobs})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        record = flatbuffer.decode("EngineConfig", data)
        if empty := [knob["knob_id"] for knob in record["knobs"] if knob["value"] is None]:
            raise invalid(f"the setting of the knob {empty[0]!r} has no value")
        return cls(record["engine_id"], {knob["knob_id"]: knob["value"]["value"] for knob in record["knobs"]})
