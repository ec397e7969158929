"""Handles. One is an int, as in cudnn-frontend 1.23, and has the attributes of 1.35's `Handle`."""

from itertools import count
from operator import index

import hipdnn_core

from .devices import DeviceInfo
from .errors import translated

_live: dict[int, hipdnn_core.Handle] = {}
_numbers = count(1)


class Handle(int):
    """A device and a stream on it, from `create_handle`."""

    @property
    def backend_handle(self) -> int | None:
        """The handle as a plain int; None once it is destroyed."""
        return int(self) if self in _live else None

    @property
    def stream(self) -> int | None:
        return _live[self].stream if self in _live else None

    @property
    def device(self) -> DeviceInfo:
        return DeviceInfo(core_handle(self).device)


def core_handle(handle: int) -> hipdnn_core.Handle:
    try:
        return _live[handle]
    except KeyError:
        raise RuntimeError(f"{handle!r} is not a live handle: it was destroyed, or is not from create_handle") from None


@translated
def create_handle() -> Handle:
    """A handle on the current GPU, or on the CPU where there is none, using the default stream."""
    core, number = hipdnn_core.Handle(), next(_numbers)
    _live[number] = core
    return Handle(number)


def destroy_handle(handle: int) -> None:
    """Release a handle. Its graphs stay usable with another one, and destroying it again does nothing."""
    if handle in _live or not isinstance(handle, Handle):
        core_handle(handle).destroy()
        _live.pop(handle, None)


def set_stream(handle: int, stream: int) -> None:
    """Queue the handle's later work on a stream, given by its address; 0 is the default stream."""
    if not 0 <= (address := index(stream)) < 2**64:
        raise ValueError(f"{stream} is not the address of a stream")
    core_handle(handle).stream = address


def get_stream(handle: int) -> int:
    return core_handle(handle).stream
