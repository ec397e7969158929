"""Records work into a caller's CUDA or HIP graph. CuPy can capture, but cannot edit a graph.

On CUDA the work is one child node. On HIP our kernels are a chain of kernel nodes, because in some releases
`hipGraphExecUpdate` keeps a child node's old buffers and reports success.
"""

import ctypes
import importlib
from collections.abc import Callable
from ctypes import byref, c_int, c_size_t, c_uint, c_void_p
from functools import cache
from typing import Any

from ..graph.errors import invalid, unsupported
from . import driver
from .device import Device, DeviceKind

_NON_BLOCKING = 1
_RELAXED_CAPTURE = 2  # a kernel's first launch loads it, and other threads must stay free to allocate
_KERNEL_NODE = 0
_CHILD_GRAPH_NODE = 4


class _HipKernelNodeParams(ctypes.Structure):
    _fields_ = (
        ("block", c_uint * 3),
        ("extra", c_void_p),
        ("function", c_void_p),
        ("grid", c_uint * 3),
        ("arguments", c_void_p),
        ("lds", c_uint),
    )


def record_gpu_graph(device: Device, gpu_graph: int, queue: Callable[[int], None], replace: bool = False) -> None:
    """Put the work that `queue(stream)` queues into an empty graph or, with `replace`, in place of the earlier work."""
    if device.kind is not DeviceKind.GPU:
        raise unsupported(f"a CUDA or HIP graph needs a GPU, but the handle is on {device}")
    if not 0 < gpu_graph < 2**64:
        raise invalid(f"{gpu_graph} is not the address of a CUDA or HIP graph")
    graph = c_void_p(gpu_graph)
    with driver.using(device.ordinal, "recording a graph"):
        old = _nodes(graph)
        if old and not replace:
            raise invalid(f"the graph to populate must be empty, but has {len(old)} node(s)")
        if replace and not (_is_one_child(old) or _are_our_hip_kernels(old)):
            raise invalid(f"the graph to update must hold just what populating it added, but has {len(old)} node(s)")
        captured = _capture(queue)
        try:
            _add_copy(graph, c_void_p(captured))
        finally:
            driver.cuda().runtime.graphDestroy(captured)
        _destroy(old)


def is_capturing(device: Device, stream: int) -> bool:
    """Whether work that is queued on the stream now goes into a graph, so that nothing may wait for it."""
    if device.ordinal < 0:
        return False
    status = c_int()
    with driver.using(device.ordinal, "asking about a capture"):
        try:
            _call("StreamIsCapturing", c_void_p(stream), byref(status))
        except RuntimeError:  # the default stream answers so while another one is being captured
            return True
    return status.value != 0


def _add_copy(graph: c_void_p, captured: c_void_p) -> None:
    nodes = _nodes(captured)
    if not _are_our_hip_kernels(nodes):
        _call("GraphAddChildGraphNode", byref(c_void_p()), graph, None, c_size_t(0), captured)
        return
    chain: list[c_void_p] = []
    try:
        for node in nodes:  # HIP lists the nodes of one stream in their order
            added = c_void_p()
            after = (byref(chain[-1]), c_size_t(1)) if chain else (None, c_size_t(0))
            _call("GraphAddKernelNode", byref(added), graph, *after, byref(_hip_launch_of(node)))
            chain.append(added)
    except RuntimeError:
        _destroy(chain)
        raise


def _nodes(graph: c_void_p) -> list[c_void_p]:
    count = c_size_t()
    _call("GraphGetNodes", graph, None, byref(count))
    nodes = (c_void_p * count.value)()
    if count.value:
        _call("GraphGetNodes", graph, nodes, byref(count))
    return list(map(c_void_p, nodes))


def _destroy(nodes: list[c_void_p]) -> None:
    for node in reversed(nodes):
        _call("GraphDestroyNode", node)


def _kind(node: c_void_p) -> int:
    kind = c_int()
    _call("GraphNodeGetType", node, byref(kind))
    return kind.value


def _is_one_child(nodes: list[c_void_p]) -> bool:
    return list(map(_kind, nodes)) == [_CHILD_GRAPH_NODE]


def _are_our_hip_kernels(nodes: list[c_void_p]) -> bool:
    if not driver.cuda().runtime.is_hip or set(map(_kind, nodes)) != {_KERNEL_NODE}:
        return False
    return {_hip_launch_of(node).function for node in nodes} <= driver.loaded_functions()


def _hip_launch_of(node: c_void_p) -> _HipKernelNodeParams:
    launch = _HipKernelNodeParams()
    _call("GraphKernelNodeGetParams", node, byref(launch))
    return launch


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
        if prefix == "hip":
            library.hipGetLastError()  # or torch would find the error after its next kernel
        raise RuntimeError(f"{prefix}{name} returned {status}")


@cache
def _library() -> tuple[ctypes.CDLL, str]:
    """The two vendors' functions differ only in their prefix."""
    if driver.cuda().runtime.is_hip:  # symbols are looked up in the module's dependencies, so in CuPy's own HIP
        return ctypes.CDLL(importlib.import_module("cupy_backends.cuda.api.runtime").__file__), "hip"
    return ctypes.CDLL("libcuda.so.1"), "cu"
