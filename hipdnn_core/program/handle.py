"""A handle: a device, a stream on it, and the engines on offer."""

from ..engines.registry import load_catalog
from ..graph.errors import ErrorCode, GraphError
from ..runtime.device import Device, current_device
from ..runtime.logs import follow_environment


class Handle:
    def __init__(self, device: Device | None = None) -> None:
        follow_environment()
        self.device = device or current_device()
        self.stream = 0
        self.catalog = load_catalog()
        self.engines = self.catalog.engines
        self.is_alive = True

    def destroy(self) -> None:
        """Graphs that were built with the handle stay usable with another."""
        self.is_alive = False

    def check_alive(self) -> None:
        if not self.is_alive:
            raise GraphError(ErrorCode.HANDLE_ERROR, "the handle has been destroyed")
