"""A handle: a device, a stream on it, and the engines on offer."""

from operator import index
from typing import Self

from ..engines.registry import load_catalog
from ..graph.errors import ErrorCode, GraphError, invalid
from ..graph.shared import Shared
from ..runtime.device import Device, current_device
from ..runtime.logs import follow_environment


class Handle(Shared):
    def __init__(self, device: Device | None = None) -> None:
        follow_environment()
        self.device = device or current_device()
        self.stream = 0
        self.catalog = load_catalog()
        self.engines = self.catalog.engines
        self.is_alive = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.destroy()

    def set_stream(self, stream: int | None) -> None:
        """Queue later work on the stream at this address; 0 or None is the default stream."""
        if not 0 <= (address := index(stream or 0)) < 2**64:
            raise invalid(f"{stream} is not the address of a stream")
        self.stream = address

    def get_stream(self) -> int:
        return self.stream

    def destroy(self) -> None:
        """Graphs that were built with the handle stay usable with another."""
        self.is_alive = False

    def check_alive(self) -> None:
        if not self.is_alive:
            raise GraphError(ErrorCode.HANDLE_ERROR, "the handle has been destroyed")
