"""Runs graphs on torch tensors, on the tensors' device and torch's current stream. Importing this imports torch."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from threading import Lock
from typing import Any

import torch
from torch import Tensor

from hipdnn_core import Device, DeviceKind, Executable, Handle, current_device, find_device

from .errors import translated
from .pygraph import pygraph
from .tensors import tensor

MAX_GRAPHS = 256


def device_and_stream(place: torch.device) -> tuple[Device, int]:
    if place.type == "cuda":
        return find_device(f"gpu:{place.index}"), torch.cuda.current_stream(place).cuda_stream
    if place.type != "cpu":
        raise ValueError(f"tensors must be on a GPU or on the CPU, not on {place}")
    device = current_device()
    return find_device("cpu") if device.kind is DeviceKind.GPU else device, 0


def wide_type(array: Tensor) -> torch.dtype:
    """The type in which to compute with an array."""
    return torch.float64 if array.dtype == torch.float64 else torch.float32


class GraphCache(dict[Hashable, Executable]):
    """The built graphs of one operator, by the layout of its tensors; the oldest make room for new ones.

    `declare(graph, **inputs, **options)` gets a graph tensor for each input that is not None and returns the outputs.
    """

    def __init__(self, declare: Callable[..., Sequence[tensor | None]]) -> None:
        self._declare, self._lock = declare, Lock()

    @translated
    def run(self, inputs: Mapping[str, Tensor | None], outputs: Sequence[Tensor], **options: Hashable) -> None:
        given = {name: array for name, array in inputs.items() if array is not None}
        arrays = *given.values(), *outputs
        device, stream = device_and_stream(arrays[0].device)
        key = device, *given, *options.items(), *((array.shape, array.stride(), array.dtype) for array in arrays)
        executable = self.get(key)
        if executable is None:
            executable = self._build(device, given, outputs, options)
            with self._lock:
                if len(self) >= MAX_GRAPHS:
                    del self[next(iter(self))]
                self[key] = executable
        workspace = arrays[0].new_empty(executable.plan.workspace_size, dtype=torch.uint8)
        executable.run(dict(enumerate(arrays)), workspace, device, stream)

    def _build(
        self, device: Device, inputs: Mapping[str, Tensor], outputs: Sequence[Tensor], options: Mapping[str, Any]
    ) -> Executable:
        wide = wide_type(outputs[0])
        graph = pygraph(intermediate_data_type=wide, compute_data_type=wide)
        declared = {
            name: graph.tensor(array.shape, array.stride(), array.dtype, name=name, uid=uid)
            for uid, (name, array) in enumerate(inputs.items())
        }
        results = [result for result in self._declare(graph, **declared, **options) if result is not None]
        for uid, (result, array) in enumerate(zip(results, outputs, strict=True), len(inputs)):
            result.set_output(True).set_uid(uid).set_data_type(array.dtype)
            result.set_dim(array.shape).set_stride(array.stride())
        program = graph._program
        program.lower(Handle(device))
        program.create_plans()
        program.build_plans()
        return program.executable()
