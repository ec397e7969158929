"""Memory for a call whose caller has no way to give a workspace."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from . import driver
from .device import Device, DeviceKind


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
