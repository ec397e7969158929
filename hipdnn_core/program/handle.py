"""A handle: a device, a stream on it, and the engines on offer."""

from ..engines.registry import load_engines
from ..graph.errors import ErrorCode, GraphError
from ..runtime.device import Device, current_device


class Handle:
    def __init__(self, device: Device | None = None) -> None:
        self.device = device or current_device()
        self.stream = 0
        self.engines = load_engines()
        self.is_alive = True

    def destroy(self) -> None:
        """Graphs that were built with the handle stay usable with another."""
        self.is_alive = False

    def check_alive(self) -> None:
        if not self.is_alive:
            raise GraphError(ErrorCode.HANDLE_ERROR, "the handle has been destroyed")
