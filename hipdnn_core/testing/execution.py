"""Runs a plan on buffers in which all that is not data is poison: gaps, margins, outputs and the workspace."""

from collections.abc import Callable, Mapping

import numpy as np

from ..checking.comparison import Mismatch
from ..engines.knobs import KnobValue
from ..engines.reference.engine import ReferenceEngine
from ..graph.model import OpGraph
from ..graph.tensor import TensorAttributes
from ..graph.types import DataType
from ..program.executable import Executable
from ..program.plans import offered_plans
from ..program.program import Program
from ..runtime.device import CPU, Device, DeviceKind
from .memory import POISON, Arena, TensorArena

Launcher = Callable[[dict[int, int], int], None]
"""Takes addresses by uid, and the workspace's address."""


def run_guarded(
    graph: OpGraph,
    inputs: Mapping[int, np.ndarray],
    device: Device,
    workspace_size: int,
    launch: Launcher,
    skew: int = 0,
    poison: int = POISON,
) -> dict[int, np.ndarray]:
    """Lay out `inputs` (by uid), launch, and return the outputs. Raises Mismatch for a write anywhere else.

    A ragged tensor is given and returned flat, as it lies in memory. What was not written of an output is bytes of
    `poison`. Each buffer starts `skew` elements past an aligned address.
    """
    ordinal = device.ordinal if device.kind is DeviceKind.GPU else -1
    arenas: dict[TensorAttributes, TensorArena] = {}
    for uid in inputs.keys() & graph.tensors.keys():
        arenas[graph.tensors[uid]] = arena = TensorArena(graph.tensors[uid], skew, length=np.size(inputs[uid]))
        arena.write(inputs[uid])
    arenas |= {tensor: TensorArena(tensor, skew, poison) for tensor in graph.outputs if tensor not in arenas}
    before = {tensor: arena.memory.copy() for tensor, arena in arenas.items()}
    unwritten = {tensor: arenas[tensor].read() for tensor in graph.outputs}
    workspace = Arena(workspace_size, skew=skew)
    launch({tensor.get_uid(): arena.place(ordinal) for tensor, arena in arenas.items()}, workspace.place(ordinal))

    workspace.fetch()
    workspace.memory[workspace.start : workspace.start + workspace_size] = POISON
    if (workspace.memory != POISON).any():
        raise Mismatch(f"memory outside the workspace of {workspace_size} bytes was written")
    outputs = {}
    for tensor, arena in arenas.items():
        arena.fetch()
        if tensor in unwritten:
            outputs[tensor.get_uid()] = arena.read()
            arena.write(unwritten[tensor])
            if tensor.dtype == DataType.BOOLEAN and (outputs[tensor.get_uid()].view(np.uint8) == POISON).any():
                raise Mismatch(f"{tensor} was not written in full")
        if not np.array_equal(arena.memory, before[tensor]):
            raise Mismatch(f"memory that is not an output was written, in or around {tensor}")
    return outputs


def run_plan(
    executable: Executable, inputs: Mapping[int, np.ndarray], skew: int = 0, poison: int = POISON
) -> dict[int, np.ndarray]:
    """`run_guarded` for a plan of ours, on the device that it was built for."""

    def launch(addresses: dict[int, int], workspace: int) -> None:
        executable.run(addresses, workspace, executable.device, 0)

    size = executable.plan.workspace_size
    return run_guarded(executable.graph, inputs, executable.device, size, launch, skew, poison)


def build_for(graph: OpGraph, device: Device, knobs: Mapping[str, KnobValue] | None = None) -> Executable:
    """The default plan of a graph for a device, or the best engine's plan with these knobs."""
    return Program(graph.copy()[0]).compile(device, knobs)


def build_reference(graph: OpGraph) -> Executable:
    """The reference engine's plan, whatever plugins are loaded."""
    return offered_plans(graph, CPU, [ReferenceEngine()])[0].build(graph, CPU)
