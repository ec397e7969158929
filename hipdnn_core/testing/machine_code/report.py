"""A kernel's resources and loops, from a built plan, a code object or assembly."""

import math
from collections import Counter
from dataclasses import dataclass, replace

from ...engines.gpu.backend.plan import GpuPlan
from ...engines.interface import Plan
from ...graph.errors import invalid, unsupported
from .chips import CACHE_HIT_LATENCY, SIMDS, Chip, chip_of
from .instructions import Unit
from .listing import Listing
from .loops import ControlFlow, Trip, has_conditional_barrier
from .replay import ComputeUnit

_NAMES_SHOWN = 6


@dataclass(frozen=True)
class LoopReport:
    """One trip of one wave. The shares are a model's, for comparing kernels: they predict no time."""

    instructions: dict[str, Counter[str]]
    """By unit (matrix, vector, lds, memory, barrier, wait, scalar), how often each instruction occurs."""
    unit_cycles: dict[str, float]
    """By unit. Those of LDS and memory count four times, since four SIMDs share them."""
    cycles: float
    """What a SIMD spends on the trip when the compute unit's waves are replayed."""
    ceiling: float
    """The matrix units' busy share if everything overlapped."""
    replay: float
    """Their busy share in the replay."""
    throughput: float
    """The replay's multiply-adds as a share of the chip's 16-bit peak. Narrower types can pass 1."""

    @property
    def barriers(self) -> int:
        return self.instructions[Unit.BARRIER].total()

    def __str__(self) -> str:
        lines = [
            f"replay {self.replay:.1%} of a ceiling of {self.ceiling:.0%}, {self.barriers} barriers, "
            f"{self.cycles:.0f} cycles a trip, {self.throughput:.2f} of the 16-bit peak"
        ]
        for unit, names in self.instructions.items():
            if names and unit != Unit.BARRIER:
                common = ", ".join(f"{count} {name}" for name, count in names.most_common(_NAMES_SHOWN))
                lines.append(f"  {unit:7}{names.total():5} in {self.unit_cycles[unit]:5.0f} cycles: {common}")
        return "\n".join(lines)


@dataclass(frozen=True)
class KernelReport:
    name: str
    arch: str
    registers: int
    """Vector registers in use, with the accumulators."""
    spills: int
    """Vector registers that are spilled to memory."""
    lds: int
    waves: int
    """Of one program."""
    waves_per_simd: float
    """The occupancy that registers and LDS allow."""
    is_ping_pong: bool
    loops: tuple[LoopReport, ...]
    """The innermost loops, hottest first: by matrix cycles, then by loads. Without a loop, all the code is one."""
    assembly: str
    programs: int | None = None
    """Of its launch in a plan."""

    def __str__(self) -> str:
        launch = f"{self.programs} programs of " if self.programs else ""
        return (
            f"{self.name} on {self.arch}: {launch}{self.waves} waves, {self.registers} registers, "
            f"{self.spills} spills, {self.lds / 1024:g} KiB of LDS, {self.waves_per_simd:g} waves a SIMD"
            + ", ping-pong"
            * self.is_ping_pong
        )


def report_plan(plan: Plan, *, latency: int = CACHE_HIT_LATENCY, resident: int | None = None) -> list[KernelReport]:
    """A report for each launch of a plan that the Triton engine built for an AMD target."""
    if not isinstance(plan, GpuPlan):
        raise unsupported("only a plan of the Triton engine has machine code to report on")
    kernels = [
        report_kernel(binary.code, binary.shared_memory, latency=latency, resident=resident) for binary in plan.binaries
    ]
    return [replace(kernels[call.binary], programs=math.prod(call.grid)) for call in plan.schedule.calls]


def report_kernel(
    code: bytes | str, lds: int, *, latency: int = CACHE_HIT_LATENCY, resident: int | None = None
) -> KernelReport:
    """Report on an AMD code object, or on its assembly.

    `lds` is the bytes of dynamic LDS, which neither holds: Triton's `metadata.shared`. `latency` is the cycles of a
    global load. `resident` caps the programs on a compute unit, for a grid that does not fill the card.
    """
    if lds < 0 or latency < 0 or (resident is not None and resident < 1):
        raise invalid(f"lds ({lds}) and latency ({latency}) must be 0 or more, and resident ({resident}) 1 or more")
    listing = Listing(code)
    chip = chip_of(listing.arch)
    lanes = listing.number("wavefront_size")
    waves = listing.number("max_flat_workgroup_size") // lanes
    lds += listing.number("group_segment_fixed_size")
    programs = _programs_that_fit(chip, listing.number("amdhsa_next_free_vgpr"), lds, waves)
    programs = min(programs, resident or programs)
    lines = listing.lines()
    may_lag = has_conditional_barrier(lines)
    flow = ControlFlow(lines, chip, lanes)
    loops = []
    for trip in sorted(flow.trips() or [flow.everything()], key=_coldness):
        lags = may_lag and any(each.name == "s_setprio" for each in trip)
        cycles = ComputeUnit(chip, programs, waves, lags, latency).cycles_per_trip(trip)
        loops.append(_loop_report(trip, chip, cycles))
    return KernelReport(
        name=listing.name,
        arch=listing.arch,
        registers=listing.number("vgpr_count"),
        spills=listing.number("vgpr_spill_count", 0),
        lds=lds,
        waves=waves,
        waves_per_simd=programs * waves / SIMDS,
        is_ping_pong=may_lag,
        loops=tuple(loops),
        assembly=listing.text,
    )


def _programs_that_fit(chip: Chip, registers: int, lds: int, waves: int) -> int:
    """`registers` are those reserved, which `waves_per_eu` can raise above those in use."""
    allocated = math.ceil(max(registers, 1) / chip.register_granule) * chip.register_granule
    waves_per_simd = min(chip.registers // allocated, chip.most_waves)
    return max(min(waves_per_simd * SIMDS // waves, chip.lds_bytes // max(lds, 1)), 1)


def _unit_cycles(trip: Trip, unit: Unit) -> float:
    sharers = SIMDS if unit in (Unit.LDS, Unit.MEMORY) else 1
    return sharers * sum(each.cycles for each in trip if each.unit is unit)


def _coldness(trip: Trip) -> tuple[float, float, int]:
    return -_unit_cycles(trip, Unit.MATRIX), -_unit_cycles(trip, Unit.MEMORY), len(trip)


def _loop_report(trip: Trip, chip: Chip, cycles: float) -> LoopReport:
    busy = {unit.value: _unit_cycles(trip, unit) for unit in Unit}
    products = [each for each in trip if each.unit is Unit.MATRIX]
    matrix_unit = sum(each.cycles for each in trip if each.needs_matrix_unit)
    issue_port = busy[Unit.VECTOR] + sum(chip.matrix_issue_cycles or each.cycles for each in products)
    return LoopReport(
        instructions={unit.value: Counter(each.name for each in trip if each.unit is unit) for unit in Unit},
        unit_cycles=busy,
        cycles=cycles,
        ceiling=busy[Unit.MATRIX] / max(matrix_unit, issue_port, busy[Unit.LDS], busy[Unit.MEMORY], 1),
        replay=busy[Unit.MATRIX] / cycles,
        throughput=sum(each.multiply_adds for each in products) / cycles / chip.matrix_rate,
    )
