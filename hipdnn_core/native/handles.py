"""Handles, and where they look for engine plugins."""

import os
from collections.abc import Iterable
from pathlib import Path
from weakref import WeakSet

from ..engines.registry import PluginLoadingMode, set_plugin_paths
from ..graph.errors import ErrorCode, GraphError, invalid
from ..program.handle import Handle
from ..runtime.device import find_device
from .results import returns_error

_created: WeakSet[Handle] = WeakSet()


def create_handle(stream: int = 0, device: str | None = None) -> Handle:
    """A handle on the current GPU, or on the CPU where there is none. `device` takes the values of HIPDNN_DEVICE."""
    handle = Handle(None if device is None else find_device(device))
    handle.set_stream(stream)
    _created.add(handle)
    return handle


def live(handle: Handle | None) -> Handle:
    if not isinstance(handle, Handle):
        raise invalid(f"this call needs a handle from create_handle, not {handle!r}")
    handle.check_alive()
    return handle


@returns_error
def set_engine_plugin_paths(
    paths: Iterable[str | os.PathLike[str]], mode: PluginLoadingMode = PluginLoadingMode.ADDITIVE
) -> None:
    """Name the files, packages or folders from which later handles load engines. ABSOLUTE leaves out all others."""
    if isinstance(paths, str | os.PathLike):
        raise invalid(f"the plugin paths are a list, not the one path {paths!r}")
    if any(handle.is_alive for handle in _created):
        raise GraphError(
            ErrorCode.HIPDNN_BACKEND_ERROR, "changing the plugin paths is not supported while a handle lives"
        )
    set_plugin_paths(paths, PluginLoadingMode(mode))


@returns_error
def get_loaded_engine_plugin_paths(handle: Handle, paths: list[Path]) -> None:
    """Fill `paths` with the files of the plugins that loaded. `handle.catalog.failures` has the others."""
    paths[:] = [plugin.path for plugin in live(handle).catalog.plugins]
