"""Runs a plan on buffers in which all that is not data is poison: gaps, margins, outputs and the workspace."""

from collections.abc import Callable, Mapping

import numpy as np

from ..engines.knobs import KnobValue
from ..graph.layout import reach
from ..graph.model import OpGraph
from ..graph.tensor import TensorAttributes
from ..graph.types import DataType
from ..program.executable import Executable
from ..program.handle import Handle
from ..program.program import Program
from ..runtime import driver, host_memory
from ..runtime.device import Device, DeviceKind
from .comparison import Mismatch

POISON = 0xFF
"""A NaN in the floating-point types."""
_MARGIN = 256

Launcher = Callable[[dict[int, int], int], None]
"""Takes addresses by uid, and the workspace's address."""


class _Arena:
    """One tensor's memory, on the host and, for a GPU, there too."""

    def __init__(self, before: int, size: int, skew: int) -> None:
        memory = np.full(before + size + skew + 4 * _MARGIN, POISON, np.uint8)
        self.memory = memory[-memory.ctypes.data % _MARGIN :]
        self.start = -(-before // _MARGIN) * _MARGIN + _MARGIN + skew
        self.host_address = self.memory.ctypes.data + self.start
        self._ordinal = -1

    def place(self, ordinal: int) -> int:
        self._ordinal = ordinal
        if ordinal < 0:
            return self.host_address
        self._on_device = driver.upload(ordinal, self.memory)
        return int(self._on_device.ptr) + self.start

    def fetch(self) -> None:
        if self._ordinal >= 0:
            driver.download(self._ordinal, self._on_device.ptr, self.memory)


def run_guarded(
    graph: OpGraph,
    inputs: Mapping[int, np.ndarray],
    device: Device,
    workspace_size: int,
    launch: Launcher,
    skew: int = 0,
) -> dict[int, np.ndarray]:
    """Lay out `inputs` (by uid), launch, and return the outputs. Raises Mismatch for a write anywhere else.

    A ragged tensor is given and returned flat, as it lies in memory; what was not written of it stays poison.
    Each buffer starts `skew` elements past an aligned address.
    """
    ordinal = device.ordinal if device.kind is DeviceKind.GPU else -1
    arenas: dict[TensorAttributes, _Arena] = {}
    for tensor in (*(graph.tensors[uid] for uid in inputs if uid in graph.tensors), *graph.outputs):
        values = inputs.get(tensor.get_uid())
        dims, strides = _layout(tensor, values)
        width = tensor.dtype.numpy.itemsize
        low, high = reach(dims, strides)
        arenas[tensor] = arena = _Arena(-low * width, high * width, skew * width)
        if values is not None:
            typed = np.asarray(values).astype(tensor.dtype.numpy).reshape(dims)
            host_memory.write(arena.host_address, tensor.dtype, strides, typed, tensor.bits)
    before = {tensor: arena.memory.copy() for tensor, arena in arenas.items()}
    workspace = _Arena(0, workspace_size, skew)
    addresses = {t.get_uid(): arena.place(-1 if t.is_scalar else ordinal) for t, arena in arenas.items()}
    launch(addresses, workspace.place(ordinal))

    workspace.fetch()
    workspace.memory[workspace.start : workspace.start + workspace_size] = POISON
    if (workspace.memory != POISON).any():
        raise Mismatch(f"memory outside the workspace of {workspace_size} bytes was written")
    outputs = {}
    for tensor, arena in arenas.items():
        arena.fetch()
        if tensor in graph.producers:
            dims, strides = _layout(tensor, None)
            outputs[tensor.get_uid()] = host_memory.read(
                arena.host_address, tensor.dtype, dims, strides, tensor.bits
            ).copy()
            original = host_memory.read(
                before[tensor].ctypes.data + arena.start, tensor.dtype, dims, strides, tensor.bits
            )
            host_memory.write(arena.host_address, tensor.dtype, strides, original, tensor.bits)
            if tensor.dtype == DataType.BOOLEAN and (outputs[tensor.get_uid()].view(np.uint8) == POISON).any():
                raise Mismatch(f"{tensor} was not written in full")
        if not np.array_equal(arena.memory, before[tensor]):
            raise Mismatch(f"memory that is not an output was written, in or around {tensor}")
    return outputs


def _layout(tensor: TensorAttributes, values: np.ndarray | None) -> tuple[tuple[int, ...], tuple[int, ...]]:
    if tensor.ragged_offset is None:
        return tensor.dims, tensor.strides
    longest = tensor.dims[0] * reach(tensor.dims[1:], tensor.strides[1:])[1]
    return (max(longest, reach(tensor.dims, tensor.strides)[1]) if values is None else values.size,), (1,)


def run_plan(executable: Executable, inputs: Mapping[int, np.ndarray], skew: int = 0) -> dict[int, np.ndarray]:
    """`run_guarded` for a plan of ours, on the device that it was built for."""

    def launch(addresses: dict[int, int], workspace: int) -> None:
        executable.run(addresses, workspace, executable.device, 0)

    return run_guarded(executable.graph, inputs, executable.device, executable.plan.workspace_size, launch, skew)


def build_for(graph: OpGraph, device: Device, knobs: Mapping[str, KnobValue] | None = None) -> Executable:
    """The default plan of a graph for a device, or the best engine's plan with these knobs."""
    program = Program(graph.copy()[0])
    program.lower(Handle(device))
    if knobs:
        program.plans = [program.plan_with(program.ranked_engines()[0], knobs)]
    else:
        program.create_plans()
    program.build_plans()
    return program.executable()
