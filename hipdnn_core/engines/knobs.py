"""An engine's tunable settings."""

from dataclasses import dataclass

KnobValue = int | float | str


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


@dataclass(frozen=True)
class Knob:
    knob_id: str
    description: str
    default_value: KnobValue
    constraint: IntConstraint | None = None
    is_deprecated: bool = False
