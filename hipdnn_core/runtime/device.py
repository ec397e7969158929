"""Where a graph runs."""

import os
import re
from dataclasses import dataclass
from enum import Enum

from ..graph.errors import ErrorCode, GraphError
from . import driver
from .targets import Target, find_target


class DeviceKind(Enum):
    CPU = "cpu"
    GPU = "gpu"
    INTERPRETER = "interpreter"
    """The GPU kernels, run on host memory by Triton's interpreter. For tests: it is very slow."""


@dataclass(frozen=True)
class Device:
    kind: DeviceKind
    target: Target | None = None
    ordinal: int = -1
    """The GPU's number; -1, as in torch, where buffers are host memory or the GPU is only described."""

    def __str__(self) -> str:
        if self.target is None:
            return "the CPU"
        number = f" {self.ordinal}" if self.ordinal >= 0 else ""
        return f"{'GPU' if self.kind is DeviceKind.GPU else 'the interpreter'}{number} ({self.target.arch})"


CPU = Device(DeviceKind.CPU)


def current_device() -> Device:
    """The current GPU if there is one, else the CPU, unless HIPDNN_DEVICE says otherwise."""
    return find_device(os.environ.get("HIPDNN_DEVICE", ""))


def find_device(name: str) -> Device:
    """The device called `cpu`, `gpu`, `gpu:N` or `interpreter:TARGET`; the empty name takes a GPU if there is one."""
    kind, _, arch = name.partition(":")
    if name == "cpu" or (not name and not driver.has_gpu()):
        return CPU
    if kind == "interpreter":
        return Device(DeviceKind.INTERPRETER, find_target(arch or "gfx942"))
    if not re.fullmatch(r"(gpu(:[0-9]{1,4})?)?", name):
        raise GraphError(ErrorCode.HANDLE_ERROR, f"the device {name!r} is not cpu, gpu, gpu:N or interpreter:TARGET")
    ordinal = int(arch) if arch else driver.current_ordinal()
    return Device(DeviceKind.GPU, driver.describe(ordinal), ordinal)
