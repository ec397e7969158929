"""Records work into a caller's CUDA or HIP graph, as one child node. CuPy can capture, but cannot edit a graph."""

import ctypes
import importlib
from collections.abc import Callable
from functools import cache
from typing import Any

from ..graph.errors import invalid, unsupported
from . import driver
from .device import Device, DeviceKind

_NON_BLOCKING = 1
_RELAXED_CAPTURE = 2  # a kernel's first launch loads it, and other threads must stay free to allocate
_CHILD_GRAPH_NODE = 4


def record_gpu_graph(device: Device, gpu_graph: int, queue: Callable[[int], None], replace: bool = False) -> None:
    """Put the work that `queue(stream)` queues into an empty graph or, with `replace`, in place of the earlier work."""
    if device.kind is not DeviceKind.GPU:
        raise unsupported(f"a CUDA or HIP graph needs a GPU, but the handle is on {device}")
    if not 0 < gpu_graph < 2**64:
        raise invalid(f"{gpu_graph} is not the address of a CUDA or HIP graph")
    graph, old, count, kind = ctypes.c_void_p(gpu_graph), ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_int()
    with driver.using(device.ordinal, "recording a graph"):
        _call("GraphGetNodes", graph, None, ctypes.byref(count))
        if not replace and count.value:
            raise invalid(f"the graph to populate must be empty, but has {count.value} node(s)")
        if replace and count.value == 1:
            _call("GraphGetNodes", graph, ctypes.byref(old), ctypes.byref(count))
            _call("GraphNodeGetType", old, ctypes.byref(kind))
        if replace and kind.value != _CHILD_GRAPH_NODE:
            raise invalid(f"the graph to update must hold just what populating it added, but has {count.value} node(s)")
        child = _capture(queue)
        try:
            added = ctypes.byref(ctypes.c_void_p())
            _call("GraphAddChildGraphNode", added, graph, None, ctypes.c_size_t(0), ctypes.c_void_p(child))
        finally:
            driver.cuda().runtime.graphDestroy(child)  # the node holds a copy
        if replace:
            _call("GraphDestroyNode", old)


def _capture(queue: Callable[[int], None]) -> int:
    runtime = driver.cuda().runtime
    stream = runtime.streamCreateWithFlags(_NON_BLOCKING)
    try:
        runtime.streamBeginCapture(stream, _RELAXED_CAPTURE)
        try:
            queue(stream)
        except BaseException:
            runtime.graphDestroy(runtime.streamEndCapture(stream))
            raise
        return int(runtime.streamEndCapture(stream))
    finally:
        runtime.streamDestroy(stream)


def _call(name: str, *arguments: Any) -> None:
    library, prefix = _library()
    if status := getattr(library, prefix + name)(*arguments):
        raise RuntimeError(f"{prefix}{name} returned {status}")


@cache
def _library() -> tuple[ctypes.CDLL, str]:
    """The two vendors' functions differ only in their prefix."""
    if driver.cuda().runtime.is_hip:  # symbols are looked up in the module's dependencies, so in CuPy's own HIP
        return ctypes.CDLL(importlib.import_module("cupy_backends.cuda.api.runtime").__file__), "hip"
    return ctypes.CDLL("libcuda.so.1"), "cu"
