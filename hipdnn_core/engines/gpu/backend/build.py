"""From planned steps to compiled kernels: apply the knobs, and shrink configs until they fit the device."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ....graph.errors import ErrorCode, GraphError, unsupported
from ....runtime.device import Device, DeviceKind
from ....runtime.logs import log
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
    choices = [each for each in planned.step.choices() if device.kind is DeviceKind.GPU or not each.is_gluon]
    gluon_failed = False
    for config in configs_to_try(choices, knobs):
        if config.is_gluon and gluon_failed:
            continue
        try:
            kernels = list(_kernels(planned, index, config, target, device))
        except GraphError as error:
            if not config.is_gluon or error.code != ErrorCode.GRAPH_EXECUTION_PLAN_CREATION_FAILED:
                raise
            gluon_failed = True  # it is experimental, and changes with Triton's releases
            log.warning("%s takes the portable kernel, since the Gluon one failed: %s", planned.nodes, error)
            continue
        needs = max((kernel.binary.shared_memory for kernel in kernels), default=0)
        if needs <= target.shared_memory:
            return kernels
    raise unsupported(
        f"the kernel for {planned.nodes} needs {needs} bytes of shared memory, "
        f"and {target.arch} has {target.shared_memory}"
    )


def _kernels(planned: Planned, index: int, config: Config, target: Target, device: Device) -> Iterator[Kernel]:
    for launch in planned.step.launches(config):
        if 0 not in launch.grid:
            options = _compile_options(launch.config, target)
            entry = Entry(launch, options, target.has_buffer_ops, planned.op, *planned.step.mma_types[:1])
            binary = binary_of(entry.source, target) if device.kind is DeviceKind.GPU else interpretable(entry.source)
            _check_grid(launch, binary, target, planned.nodes)
            yield Kernel(launch, entry, binary, planned.nodes, index)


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
