"""The GPU driver, through CuPy. Nothing here makes CuPy compile a kernel of its own."""

import ctypes
import hashlib
import os
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from ..graph.errors import ErrorCode, GraphError
from . import import_hook, rocm
from .targets import Target, find_target

_GPU_DEVICE_FILES = ("/dev/kfd", "/dev/nvidiactl")
_AMD_DRIVER = "/sys/class/kfd"  # a container sees this even if it was not given the device
_MAX_DYNAMIC_SHARED_SIZE = 8  # a CUfunction_attribute
_LARGEST_CACHE = 256 << 20  # the Infinity Cache of an MI300
_NO_ATOMICS = (
    ". HIP answers so to a kernel that asks for a hostcall buffer where PCIe atomics are off, as in some virtual "
    "machines: build the plan again with TRITON_HIP_USE_ASYNC_COPY=0"
)
_thread = threading.local()
_loading = threading.Lock()
_functions: dict[tuple[int, str, bytes], tuple[Any, int]] = {}
"""The module and the handle of each kernel, by GPU, name and the digest of its code."""

import_hook.install()


@cache
def cuda() -> ModuleType:
    """`cupy.cuda`, which drives ROCm too."""
    try:
        import cupy
    except ImportError as error:
        if trouble := rocm.load_libraries():
            advice = f"To mend that, {trouble.fix}. Or set HIPDNN_DEVICE=cpu to run on the CPU"
            raise GraphError(ErrorCode.HANDLE_ERROR, f"{trouble.cause}. {advice}") from error
        raise GraphError(
            ErrorCode.HANDLE_ERROR,
            "running on a GPU needs CuPy: install the `rocm` or `cuda` extra of cudnn-compat, "
            f"or set HIPDNN_DEVICE=cpu to run on the CPU. Importing it failed with: {str(error).strip()}",
        ) from error
    return cupy.cuda


def failure(doing: str, error: Exception) -> GraphError:
    hint = _NO_ATOMICS if "hipErrorIllegalState" in str(error) and doing.startswith("launching") else ""
    return GraphError(ErrorCode.HIPDNN_BACKEND_ERROR, f"the GPU driver failed while {doing}: {error}{hint}")


@contextmanager
def reporting(doing: str) -> Iterator[None]:
    """CuPy's driver and runtime errors are both RuntimeErrors."""
    try:
        yield
    except RuntimeError as error:
        raise failure(doing, error) from error


@cache
def has_gpu() -> bool:
    """Warns, once, if the machine has one that the driver will not open."""
    has_device_file = any(map(os.path.exists, _GPU_DEVICE_FILES))
    try:
        if cuda().runtime.getDeviceCount():
            return True
        reason = "it lists none"
    except GraphError:
        return has_device_file  # using that GPU then says what CuPy lacks
    except RuntimeError as error:
        reason = str(error)
    if has_device_file or (cuda().runtime.is_hip and os.path.exists(_AMD_DRIVER)):
        warnings.warn(
            f"this machine has a GPU, but the driver cannot open it ({reason}), so graphs run on the CPU, and take "
            "host memory. `cudnn-compat doctor` looks for the cause; HIPDNN_DEVICE=cpu says that the CPU is meant",
            RuntimeWarning,
            stacklevel=2,
        )
    return False


def current_ordinal() -> int:
    with reporting("looking for the current GPU"):
        return int(cuda().runtime.getDevice())


@cache
def describe(ordinal: int) -> Target:
    with reporting(f"describing GPU {ordinal}"):
        properties = cuda().runtime.getDeviceProperties(ordinal)
    if cuda().runtime.is_hip:
        arch, shared = properties["gcnArchName"].decode(), properties["sharedMemPerBlock"]
    else:
        arch, shared = f"sm_{properties['major']}{properties['minor']}", properties["sharedMemPerBlockOptin"]
    return find_target(arch).sized(properties["multiProcessorCount"], shared)


def device_name(ordinal: int) -> str:
    return str(cuda().runtime.getDeviceProperties(ordinal)["name"].decode())


def describe_driver() -> dict[str, Any]:
    """The platform, its versions and its GPUs, for reports. Raises GraphError where CuPy or the driver fails."""
    runtime = cuda().runtime
    with reporting("listing the GPUs"):
        return {
            "platform": "ROCm" if runtime.is_hip else "CUDA",
            "runtime_version": runtime.runtimeGetVersion(),
            "driver_version": runtime.driverGetVersion(),
            "gpus": [{"name": device_name(n), **asdict(describe(n))} for n in range(runtime.getDeviceCount())],
        }


def switch_to(ordinal: int) -> int:
    """Make a GPU current on this thread, and return the one that was."""
    runtime = cuda().runtime
    previous: int = runtime.getDevice()
    if previous != ordinal or not hasattr(_thread, "has_context"):
        runtime.setDevice(ordinal)  # a new thread has no context until this is called
        _thread.has_context = True
    return previous


@contextmanager
def using(ordinal: int, doing: str) -> Iterator[None]:
    with reporting(doing):
        previous = switch_to(ordinal)
        try:
            yield
        finally:
            switch_to(previous)


class Function:
    """A kernel that is loaded on one GPU, once, for the life of the process.

    A captured graph may launch it after its plan is gone, and HIP ends every capture in progress when code is unloaded.
    """

    def __init__(self, ordinal: int, code: bytes, name: str, shared_memory: int) -> None:
        key = ordinal, name, hashlib.sha256(code).digest()
        with _loading, using(ordinal, f"loading the kernel {name}"):
            if key not in _functions:
                module = cuda().Module()
                module.load(code)
                _functions[key] = module, module.get_function(name).ptr
            self.pointer: int = _functions[key][1]
            if not cuda().runtime.is_hip:
                cuda().driver.funcSetAttribute(self.pointer, _MAX_DYNAMIC_SHARED_SIZE, shared_memory)


def loaded_functions() -> set[int]:
    with _loading:
        return {pointer for _, pointer in _functions.values()}


class Arguments:
    """A kernel's arguments in 8-byte slots, and the table of their addresses that the driver reads."""

    def __init__(self, values: list[int]) -> None:
        self.slots = (ctypes.c_uint64 * len(values))(*values)
        first = ctypes.addressof(self.slots)
        self._table = (ctypes.c_uint64 * len(values))(*range(first, first + 8 * len(values), 8))
        self.address = ctypes.addressof(self._table)

    def redirect(self, slot: int, address: int) -> None:
        """Have the driver read an argument that is wider than a slot from elsewhere."""
        self._table[slot] = address


def launcher() -> Callable[..., None]:
    """Takes function, grid x y z, block x y z, shared bytes, stream, `Arguments.address` and 0.

    Calling a CuPy function object instead would convert every argument at every launch.
    """
    return cuda().driver.launchKernel


def upload(ordinal: int, data: np.ndarray) -> Any:
    """Device memory holding a copy of a contiguous array. Its address is `.ptr`; dropping it frees it."""
    with using(ordinal, "copying to the GPU"):
        memory = cuda().Memory(max(data.nbytes, 1))
        cuda().runtime.memcpy(memory.ptr, data.ctypes.data, data.nbytes, cuda().runtime.memcpyHostToDevice)
        cuda().runtime.deviceSynchronize()
    return memory


def download(ordinal: int, address: int, into: np.ndarray) -> None:
    """Wait for the GPU, then fill a contiguous array from its memory."""
    with using(ordinal, "copying from the GPU"):
        cuda().runtime.deviceSynchronize()
        cuda().runtime.memcpy(into.ctypes.data, address, into.nbytes, cuda().runtime.memcpyDeviceToHost)


def time_calls(ordinal: int, stream: int, call: Callable[[], object], repeats: int) -> list[float]:
    """The device time, in milliseconds, of the work that each call queues on `stream`, starting from cold caches."""
    runtime = cuda().runtime
    with using(ordinal, "timing"):
        # Filling this empties the caches, and keeps the GPU busy while the host queues the work.
        filler = cuda().Memory(_LARGEST_CACHE)
        spans = [(cuda().Event(), cuda().Event()) for _ in range(repeats)]
        for start, end in spans:
            runtime.memsetAsync(filler.ptr, 0, filler.size, stream)
            runtime.eventRecord(start.ptr, stream)
            call()
            runtime.eventRecord(end.ptr, stream)
        runtime.streamSynchronize(stream)
        return [runtime.eventElapsedTime(start.ptr, end.ptr) for start, end in spans]
