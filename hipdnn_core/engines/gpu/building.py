"""From planned steps to a plan: choose tiles, compile, and lay out arguments and workspace."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace

from ...graph.errors import unsupported
from ...graph.tensor import TensorAttributes
from ...runtime.device import Device, DeviceKind
from ...runtime.targets import Target
from ..interface import PlanStep
from ..knobs import KnobValue
from .binaries import Binary, binary_of
from .launch import Described, Launch, Number, Tiles
from .memory import Buffer, View
from .plan import Call, GpuPlan, Schedule, interpretable, scalar_bits
from .planner import Planned, Planner
from .source import Entry
from .steps import Step
from .workspace import lay_out

TILE_KNOBS = {
    "tile_m": "m",
    "tile_n": "n",
    "tile_k": "k",
    "warps": "warps",
    "stages": "stages",
    "splits": "splits",
    "variant": "variant",
}
_SMALLEST_TILE = 16


@dataclass
class Kernel:
    launch: Launch
    entry: Entry
    binary: Binary
    grid: tuple[int, ...]
    nodes: Sequence[str]


def build_plan(planner: Planner, device: Device, knobs: Mapping[str, KnobValue]) -> GpuPlan:
    kernels = build_kernels(planner, device, knobs)
    scratches = [Buffer(kernel.binary.scratch * math.prod(kernel.grid)) for kernel in kernels]
    uses = [[*_temporaries(kernel), scratch] for kernel, scratch in zip(kernels, scratches)]
    offsets, size = lay_out(uses)
    schedule = Schedule([], [], [], [], [], size, [_described(kernel) for kernel in kernels])
    places: dict[Binary, int] = {}
    for kernel, scratch in zip(kernels, scratches):
        first_slot, descriptors = len(schedule.slots), []
        for argument in kernel.entry.arguments:
            if isinstance(argument, Described):
                descriptors.append(len(schedule.slots))
                _append(schedule, argument.view, offsets)
                schedule.slots += argument.numbers
            else:
                _append(schedule, argument, offsets)
        schedule.calls.append(Call(places.setdefault(kernel.binary, len(places)), kernel.grid, first_slot, descriptors))
        if scratch.size:
            schedule.temporaries.append((len(schedule.slots), offsets[scratch]))
        schedule.slots += [0, 0]  # every Triton kernel ends with pointers to its scratch and its profiling memory
    return GpuPlan(planner.graph, device, schedule, list(places))


def _temporaries(kernel: Kernel) -> list[Buffer]:
    views = [each.view if isinstance(each, Described) else each for each in kernel.entry.arguments]
    return [view.buffer for view in views if isinstance(view, View) and view.buffer.uid is None]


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


def build_kernels(planner: Planner, device: Device, knobs: Mapping[str, KnobValue]) -> list[Kernel]:
    needed = [planned for planned in planner.steps if planned.is_needed]
    return [kernel for planned in needed for kernel in _fitting_kernels(planned, planner.target, device, knobs)]


def _fitting_kernels(planned: Planned, target: Target, device: Device, knobs: Mapping[str, KnobValue]) -> list[Kernel]:
    for tiles in _tiles_to_try(planned.step, knobs):
        kernels = []
        for launch in planned.step.launches(tiles):
            grid = (*(launch.programs if isinstance(launch.programs, tuple) else [launch.programs]), 1, 1)[:3]
            if 0 not in grid:
                entry = Entry(launch, target)
                on_gpu = device.kind is DeviceKind.GPU
                binary = binary_of(entry.source, target) if on_gpu else interpretable(entry.source)
                if grid[0] * (binary.threads if target.is_amd else 2) >= 2**32 or max(grid[1:]) > 65535:
                    raise unsupported(f"{launch.kernel} for {planned.nodes} needs the grid {grid}, which is too large")
                kernels.append(Kernel(launch, entry, binary, grid, planned.nodes))
        needs = max((kernel.binary.shared_memory for kernel in kernels), default=0)
        if needs <= target.shared_memory:
            return kernels
    raise unsupported(
        f"the kernel for {planned.nodes} needs {needs} bytes of shared memory, "
        f"and {target.arch} has {target.shared_memory}"
    )


def _tiles_to_try(step: Step, knobs: Mapping[str, KnobValue]) -> Iterator[Tiles]:
    """The choice that the knobs ask for, then smaller forms of it, then the other choices. What knobs set stays."""
    choices, tunable = step.choices(), step.tunable.split()
    pinned = {name: knobs[knob] for knob, name in TILE_KNOBS.items() if knobs.get(knob) and name in tunable}
    first = min(int(knobs.get("kernel_cfg", 0)), len(choices) - 1)
    for choice in (*choices[first:], *choices[:first]):
        tiles: Tiles | None = replace(choice, **pinned)  # type: ignore[arg-type]
        while tiles:
            yield tiles
            tiles = _smaller(tiles, [name for name in tunable if name not in pinned])


def _smaller(tiles: Tiles, free: Sequence[str]) -> Tiles | None:
    if "stages" in free and tiles.stages > 2:
        return replace(tiles, stages=tiles.stages - 1)
    sizes = {name: getattr(tiles, name) for name in "knm" if name in free and getattr(tiles, name) > _SMALLEST_TILE}
    if sizes:
        name = max(sizes, key=lambda name: sizes[name] * (4 if name == "k" and sizes[name] > 32 else 1))
        return replace(tiles, **{name: sizes[name] // 2})
    return replace(tiles, stages=1) if "stages" in free and tiles.stages > 1 else None


def _described(kernel: Kernel) -> PlanStep:
    fused = [node for function in kernel.entry.functions for part in function.parts for node in part.nodes]
    unset = asdict(Tiles())
    tiles = {
        name: value for name, value in vars(kernel.launch.tiles).items() if value != unset[name] or name == "warps"
    }
    details = {**tiles, "programs": math.prod(kernel.grid), "shared_memory": kernel.binary.shared_memory}
    return PlanStep(kernel.binary.name, tuple(dict.fromkeys([*kernel.nodes, *fused])), details)
