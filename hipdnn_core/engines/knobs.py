"""An engine's tunable settings."""

from dataclasses import dataclass
from enum import IntEnum
from numbers import Integral, Real
from typing import Any, NamedTuple

from ..graph.errors import invalid

KnobValue = int | float | str

WORKSPACE_LIMIT = "global.workspace_size_limit"


class KnobValueType(IntEnum):
    INT64 = 1
    FLOAT64 = 2
    STRING = 3


class KnobSetting(NamedTuple):
    knob_id: str
    value: KnobValue


@dataclass(frozen=True)
class IntConstraint:
    """A list of valid values, if there is one, overrides the range."""

    min_value: int = 0
    max_value: int = 0
    step: int = 1
    valid_values: tuple[int, ...] = ()

    def allows(self, value: KnobValue) -> bool:
        allowed = self.valid_values or range(self.min_value, self.max_value + 1, self.step)
        return isinstance(value, int) and value in allowed

    def __str__(self) -> str:
        span = f"an int from {self.min_value} to {self.max_value} in steps of {self.step}"
        return f"one of the ints {list(self.valid_values)}" if self.valid_values else span


@dataclass(frozen=True)
class FloatConstraint:
    min_value: float
    max_value: float

    def allows(self, value: KnobValue) -> bool:
        return isinstance(value, float) and self.min_value <= value <= self.max_value

    def __str__(self) -> str:
        return f"a float from {self.min_value} to {self.max_value}"


@dataclass(frozen=True)
class StringConstraint:
    """A list of valid values, if there is one, overrides the length."""

    max_length: int = 0
    valid_values: tuple[str, ...] = ()

    def allows(self, value: KnobValue) -> bool:
        if not isinstance(value, str):
            return False
        return value in self.valid_values if self.valid_values else len(value) <= self.max_length

    def __str__(self) -> str:
        return f"one of {list(self.valid_values)}" if self.valid_values else f"at most {self.max_length} characters"


@dataclass(frozen=True)
class Knob:
    knob_id: str
    description: str
    default_value: KnobValue
    constraint: IntConstraint | FloatConstraint | StringConstraint | None = None
    is_deprecated: bool = False

    @property
    def value_type(self) -> KnobValueType:
        kinds = {int: KnobValueType.INT64, float: KnobValueType.FLOAT64, str: KnobValueType.STRING}
        return kinds[type(self._plain(self.default_value))]

    def checked(self, value: Any) -> KnobValue:
        """The value as a plain int, float or str, if the knob allows it. An int does not pass for a float."""
        plain = self._plain(value)
        if self.constraint and not self.constraint.allows(plain):
            raise invalid(f"the knob {self.knob_id!r} cannot be {value!r}: it must be {self.constraint}")
        return plain

    def _plain(self, value: Any) -> KnobValue:
        if isinstance(value, Integral):
            if -(2**63) <= int(value) < 2**63:
                return int(value)
        elif isinstance(value, Real | str):
            return str(value) if isinstance(value, str) else float(value)
        raise invalid(f"the knob {self.knob_id!r} cannot be {value!r}: a knob is a 64-bit int, a float or a string")
