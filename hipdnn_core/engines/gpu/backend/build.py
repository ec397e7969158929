"""From planned steps to compiled kernels: apply the knobs, and shrink configs until they fit the device."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ....graph.errors import unsupported
from ....runtime.device import Device, DeviceKind
from ....runtime.targets import Target
from ...knobs import KnobValue
from ..codegen.entry import Entry
from ..configs.settings import configs_to_try
from ..fusion.planner import Planner
from ..fusion.steps import Planned
from ..fusion.verifier import verify_launches
from ..ir.launch import Config, Launch
from .binaries import Binary, binary_of, interpretable
from .knobs import knobs_by_step

_MOST_OUTER_PROGRAMS = 65535


@dataclass
class Kernel:
    launch: Launch
    entry: Entry
    binary: Binary
    nodes: Sequence[str]
    step: int


def build_kernels(planner: Planner, device: Device, knobs: Mapping[str, KnobValue]) -> list[Kernel]:
    kernels = []
    for index, own_knobs in enumerate(knobs_by_step(knobs, len(planner.steps))):
        kernels += _fitting_kernels(planner.steps[index], index, planner.target, device, own_knobs)
    verify_launches(planner.graph, [kernel.entry for kernel in kernels])
    return kernels


def _fitting_kernels(
    planned: Planned, index: int, target: Target, device: Device, knobs: Mapping[str, KnobValue]
) -> list[Kernel]:
    for config in configs_to_try(planned.step.choices(), knobs, getattr(planned.step, "tunable", None)):
        kernels = []
        for launch in planned.step.launches(config):
            if 0 not in launch.grid:
                options = _compile_options(launch.config, target)
                entry = Entry(launch, options, target.has_buffer_ops, planned.op, *planned.step.mma_types[:1])
                on_gpu = device.kind is DeviceKind.GPU
                binary = binary_of(entry.source, target) if on_gpu else interpretable(entry.source)
                _check_grid(launch, binary, target, planned.nodes)
                kernels.append(Kernel(launch, entry, binary, planned.nodes, index))
        needs = max((kernel.binary.shared_memory for kernel in kernels), default=0)
        if needs <= target.shared_memory:
            return kernels
    raise unsupported(
        f"the kernel for {planned.nodes} needs {needs} bytes of shared memory, "
        f"and {target.arch} has {target.shared_memory}"
    )


def _compile_options(config: Config, target: Target) -> tuple[tuple[str, int], ...]:
    options = {"num_warps": config.warps, "num_stages": config.stages}
    if target.is_amd:
        options |= {"waves_per_eu": config.waves_per_eu, "matrix_instr_nonkdim": config.mfma_size}
    else:
        options |= {"maxnreg": config.max_registers}
    return tuple((name, int(value)) for name, value in options.items() if value)


def _check_grid(launch: Launch, binary: Binary, target: Target, nodes: Sequence[str]) -> None:
    """HIP counts a grid's threads in 32 bits, and CUDA its programs in 31."""
    first, *outer = launch.grid
    is_too_long = first * binary.threads >= 2**32 if target.is_amd else first >= 2**31
    if is_too_long or max(outer) > _MOST_OUTER_PROGRAMS:
        raise unsupported(f"{launch.kernel} for {nodes} needs the grid {launch.grid}, which is too large")
