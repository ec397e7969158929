"""Handles are numbers, as in cuDNN."""

from itertools import count

import hipdnn_core

from .errors import translated

_handles: dict[int, hipdnn_core.Handle] = {}
_numbers = count(1)


def core_handle(handle: int) -> hipdnn_core.Handle:
    try:
        return _handles[handle]
    except KeyError:
        raise RuntimeError(f"{handle!r} is not a live handle: it was destroyed, or is not from create_handle") from None


@translated
def create_handle() -> int:
    """A handle on the current GPU, or on the CPU where there is none, using the default stream."""
    handle, number = hipdnn_core.Handle(), next(_numbers)
    _handles[number] = handle
    return number


def destroy_handle(handle: int) -> None:
    core_handle(handle).destroy()
    del _handles[handle]


def set_stream(handle: int, stream: int) -> None:
    core_handle(handle).stream = int(stream)


def get_stream(handle: int) -> int:
    return core_handle(handle).stream
