"""Whether kernels may be compiled (HIPDNN_NO_COMPILE), and which ones a build had to compile."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ..graph.errors import ErrorCode, GraphError
from . import disk_cache

_misses: ContextVar[dict[str, str]] = ContextVar("misses")


class CompileForbidden(GraphError):
    """Its code is none of those on which callers try another plan or backend, which would hide the miss."""


def is_forbidden() -> bool:
    return (os.environ.get("HIPDNN_NO_COMPILE") or "0").lower() not in ("0", "false", "off", "no")


def report_miss(key: str, kernel: str, note: str = "") -> None:
    """Called before each compile."""
    if is_forbidden():
        message = f"HIPDNN_NO_COMPILE is set, and the cache in {disk_cache.folder()} lacks the kernel {kernel}{note}"
        raise CompileForbidden(ErrorCode.HIPDNN_BACKEND_ERROR, message)
    _misses.get({})[key] = kernel


@contextmanager
def counting_misses() -> Iterator[dict[str, str]]:
    """By key, the names of the kernels that this thread compiles in the block."""
    token = _misses.set({})
    try:
        yield _misses.get()
    finally:
        _misses.reset(token)
