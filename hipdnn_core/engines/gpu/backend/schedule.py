"""From compiled kernels to a plan: lays out their arguments and the workspace."""

import math
from collections.abc import Mapping, Sequence

from ....graph.model import OpGraph
from ....graph.tensor import TensorAttributes
from ....runtime.device import Device
from ...interface import PlanStep
from ..configs.settings import shown_settings, tile_legend
from ..ir.launch import Descriptor
from ..ir.scalars import Number
from ..ir.views import Buffer, View
from .binaries import Binary
from .build import Kernel
from .in_place import in_place_pairs
from .plan import Call, GpuPlan, Schedule, scalar_bits
from .workspace import lay_out


def schedule_kernels(graph: OpGraph, device: Device, kernels: Sequence[Kernel]) -> GpuPlan:
    scratches = [Buffer(kernel.binary.scratch * math.prod(kernel.launch.grid)) for kernel in kernels]
    offsets, size = lay_out([[*_temporaries(kernel), scratch] for kernel, scratch in zip(kernels, scratches)])
    schedule = Schedule([], [], [], [], [], size, [_explained(kernel) for kernel in kernels])
    schedule.in_place = in_place_pairs(graph, kernels)
    binaries: dict[Binary, int] = {}
    for kernel, scratch in zip(kernels, scratches):
        first_slot, descriptors = len(schedule.slots), []
        for argument in kernel.entry.arguments:
            if isinstance(argument, Descriptor):
                descriptors.append(len(schedule.slots))
                _append(schedule, argument.view, offsets)
                schedule.slots += argument.numbers
            else:
                _append(schedule, argument, offsets)
        binary = binaries.setdefault(kernel.binary, len(binaries))
        schedule.calls.append(Call(binary, kernel.launch.grid, first_slot, descriptors))
        if scratch.size:
            schedule.temporaries.append((len(schedule.slots), offsets[scratch]))
        schedule.slots += [0, 0]  # every Triton kernel ends with pointers to its scratch and its profiling memory
    return GpuPlan(graph, device, schedule, list(binaries))


def _temporaries(kernel: Kernel) -> list[Buffer]:
    return [view.buffer for view in kernel.entry.views if view.buffer.uid is None]


def _append(schedule: Schedule, argument: View | Number | TensorAttributes, offsets: Mapping[Buffer, int]) -> None:
    slot, bits = len(schedule.slots), 0
    if isinstance(argument, Number):
        bits = argument.value % 2**64
    elif isinstance(argument, View):
        if argument.buffer.uid is None:
            schedule.temporaries.append((slot, offsets[argument.buffer] + argument.byte_offset))
        else:
            schedule.pointers.append((slot, argument.buffer.uid, argument.byte_offset))
    elif argument.is_runtime:
        schedule.scalars.append((slot, argument.get_uid()))
    else:
        bits = scalar_bits(argument, {})
    schedule.slots.append(bits)


def _explained(kernel: Kernel) -> PlanStep:
    fused = [label for function in kernel.entry.functions for each in function.subexpressions for label in each.labels]
    details = shown_settings(kernel.launch.config) | {
        "programs": math.prod(kernel.launch.grid),
        "shared_memory": kernel.binary.shared_memory,
        "step": kernel.step,
    }
    nodes = tuple(dict.fromkeys([*kernel.nodes, *fused]))
    return PlanStep(kernel.binary.name, nodes, details, tile_legend(type(kernel.launch.config)))
