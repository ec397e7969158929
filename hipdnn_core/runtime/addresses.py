"""Whether a bare address lies where it must, as far as the system can tell. What it cannot tell passes."""

import ctypes
import errno
import os

from . import driver
from .buffers import HOST

_UNKNOWN_TO_THE_DRIVER = 0  # a cudaMemoryType, and a hipMemoryType since ROCm 6
_USES_HOST_PAGE_TABLES = "pageableMemoryAccessUsesHostPageTables"
_MOST_KEPT = 4096
_reachable: set[tuple[int, int]] = set()


def is_reachable(address: int, ordinal: int) -> bool:
    """From the GPU with this ordinal, or from the HOST. Asking takes microseconds, so a yes is remembered."""
    if (address, ordinal) not in _reachable:
        if not (is_host_memory(address) if ordinal == HOST else _is_gpu_memory(address, ordinal)):
            return False
        if len(_reachable) >= _MOST_KEPT:
            _reachable.clear()
        _reachable.add((address, ordinal))
    return True


def is_host_memory(address: int) -> bool:
    """Has the system read the byte, since it reports a bad address where the process itself would crash."""
    reader, writer = os.pipe()
    try:
        os.write(writer, (ctypes.c_char * 1).from_address(address))
    except OSError as error:
        return error.errno != errno.EFAULT
    finally:
        os.close(reader)
        os.close(writer)
    return True


def _is_gpu_memory(address: int, ordinal: int) -> bool:
    """Pinned and managed memory count, as does a peer's, and all memory where the GPU shares the host's."""
    runtime = driver.cuda().runtime
    try:
        found = runtime.pointerGetAttributes(address)
        if found.type != _UNKNOWN_TO_THE_DRIVER or (runtime.is_hip and found.device >= 0):
            return True
        properties = runtime.getDeviceProperties(ordinal)
    except RuntimeError:
        return True
    if properties.get("integrated") or properties.get(_USES_HOST_PAGE_TABLES):
        return True
    return bool(runtime.is_hip) and not is_host_memory(address)  # HIP may not list memory that a caller mapped itself
