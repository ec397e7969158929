"""Memory for a call whose caller has no way to give a workspace."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from . import driver
from .device import Device, DeviceKind

_thread = threading.local()


@contextmanager
def scratch_memory(device: Device, size: int) -> Iterator[int]:
    """The address of that many bytes. On a GPU, leaving waits for the work that may still use them."""
    if device.kind is not DeviceKind.GPU or not size:
        on_host = np.empty(size, np.uint8)
        yield on_host.ctypes.data
        return
    with driver.using(device.ordinal, "allocating a workspace"):
        memory = driver.cuda().Memory(size)
    try:
        yield memory.ptr
    finally:
        with driver.using(device.ordinal, "freeing a workspace"):
            driver.cuda().runtime.deviceSynchronize()


@contextmanager
def stream_memory(device: Device, stream: int, size: int) -> Iterator[int]:
    """The address of that many bytes, for work that the block queues on the stream. Nothing waits unless it grows.

    Each thread keeps one allocation for each stream, which the order of that stream makes safe to use again.
    """
    if device.kind is not DeviceKind.GPU:
        with scratch_memory(device, size) as address:
            yield address
        return
    kept, key = vars(_thread).setdefault("memory", {}), (device.ordinal, stream)
    if key not in kept or kept[key].size < size:
        with driver.using(device.ordinal, f"allocating {size} bytes for copies of inputs"):
            driver.cuda().runtime.deviceSynchronize()
            kept.pop(key, None)
            kept[key] = driver.cuda().Memory(size)
    yield kept[key].ptr


def copy_memory(device: Device, stream: int, to: int, source: int, size: int) -> None:
    if device.kind is not DeviceKind.GPU:
        ctypes.memmove(to, source, size)
        return
    with driver.using(device.ordinal, "copying an input"):
        driver.cuda().runtime.memcpyAsync(to, source, size, driver.cuda().runtime.memcpyDefault, stream)


def is_capturing(device: Device, stream: int) -> bool:
    if device.kind is not DeviceKind.GPU or not stream:
        return False
    with driver.using(device.ordinal, "asking whether a stream is being captured"):
        return bool(driver.cuda().runtime.streamIsCapturing(stream))
