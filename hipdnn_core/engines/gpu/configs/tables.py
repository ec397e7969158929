"""Tuning tables: the numbers that a kernel's rules take from the target."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from ....runtime.targets import Target

_SERVED: dict[type, dict[str, Any]] = {}


class Measured(NamedTuple):
    card: str


class Borrowed(NamedTuple):
    """Never timed on the targets that it serves."""

    source: str


@dataclass(frozen=True, kw_only=True)
class Table:
    origin: Measured | Borrowed

    @classmethod
    def of(cls, target: Target) -> Self:
        """The table for the target's chip, else for its family, else the generic one."""
        tables = _SERVED[cls]
        chips = [scope for scope in tables if target.arch.startswith(scope)]
        return tables[max(chips, key=len, default=target.family if target.family in tables else "generic")]


def serve(scope: str, table: Table) -> None:
    """`scope` is a family or, to override that, the start of some chips' names, such as gfx950 or gfx11."""
    _SERVED.setdefault(type(table), {})[scope] = table
