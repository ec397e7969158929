"""What a scan reports."""

from dataclasses import dataclass
from enum import StrEnum


class Kind(StrEnum):
    UNSUPPORTED = "unsupported"
    DIFFERS = "differs"
    GUARD = "guard"
    """A check for NVIDIA hardware, which may keep the cuDNN path from being taken."""
    CALL = "call"
    """A C++ name that has a Python counterpart."""
    UNREADABLE = "unreadable"


@dataclass(frozen=True)
class Finding:
    line: int
    kind: Kind
    name: str
    message: str
    advice: str = ""
    cell: int | None = None
    """In a notebook, counting every cell from 1; `line` then counts within the cell."""
