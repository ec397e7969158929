"""What a scan reports."""

import sys
from dataclasses import dataclass
from enum import StrEnum

BAD_SOURCE = SyntaxError, ValueError, RuntimeError, MemoryError
"""What parsing raises. RecursionError is a RuntimeError."""


class Kind(StrEnum):
    UNSUPPORTED = "unsupported"
    DIFFERS = "differs"
    GUARD = "guard"
    """A check for NVIDIA hardware, which may keep the cuDNN path from being taken."""
    CALL = "call"
    """A C++ name that has a Python counterpart."""
    UNREADABLE = "unreadable"
    SERVED = "served"
    """A way to cuDNN that reaches this package under `cudnn-compat run`."""


@dataclass(frozen=True)
class Finding:
    line: int
    kind: Kind
    name: str
    message: str
    advice: str = ""
    cell: int | None = None
    """In a notebook, counting every cell from 1; `line` then counts within the cell."""


def mentions_cudnn(data: bytes) -> bool:
    """NULs are left out, so that a file in UTF-16 counts too. `fe` is the usual alias of the C++ namespace."""
    text = data.replace(b"\0", b"").lower()
    return b"cudnn" in text or b"fe::graph::" in text


def unreadable(error: BaseException) -> Finding:
    reason = getattr(error, "strerror", None) or getattr(error, "msg", None) or str(error) or "it is nested too deeply"
    if isinstance(error, SyntaxError):
        reason += f" (to Python {sys.version_info.major}.{sys.version_info.minor})"
    return Finding(getattr(error, "lineno", None) or 1, Kind.UNREADABLE, "", reason)
