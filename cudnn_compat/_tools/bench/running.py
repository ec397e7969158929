"""A run: build everything at once, then time one plan at a time. A crash or a hang costs only its own cell."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import methodcaller

from hipdnn_core import DataType, Device

from ..progress import note, with_progress
from ..trials import Status
from ..workers import Lost, run_in_workers
from .building import Built, CudnnBuild, Knobs, OurBuild, OurPlan, PeerPlan
from .measuring import Measurement
from .record import BANDWIDTH, Cell, Record, Row
from .workloads import LISTED, Workload, group_of
from .workloads.matmul import Fp8Matmul, Matmul
from .workloads.memory import Copy

CEILINGS: Sequence[Workload] = Copy(1 << 29), Matmul(8192, 8192, 8192), Fp8Matmul(8192, 8192, 8192)
"""What PyTorch reaches on these is taken for the most that the card can do."""
_TILE_CHOICE = "kernel_cfg"
_PEER_TUNING_SECONDS = 600
_TF32 = OurPlan({"tf32": 1})


@dataclass(frozen=True)
class Settings:
    device: Device
    with_cudnn: bool
    with_torch: bool
    tile_choices: int
    knobs: Sequence[Knobs]
    profile: bool
    jobs: int
    timeout: float
    with_fla: bool = False


def run_workloads(workloads: Mapping[str, Workload], settings: Settings, record: Record) -> Iterator[Row]:
    """Add a row for each workload to the record, and yield it as soon as it is complete."""
    start = time.monotonic()
    ours, theirs = _build_all(workloads, settings)
    note(f"built in {time.monotonic() - start:.0f} s; timing")
    ordinal = settings.device.ordinal
    arithmetic = {workload.arithmetic for workload in workloads.values()}
    ceilings = [each for each in CEILINGS if isinstance(each, Copy) or each.arithmetic in arithmetic]
    tasks = [Measurement(workload, None, Cell("eager"), ordinal) for workload in ceilings]
    rows = []
    for name, workload in workloads.items():
        eager = [Cell("eager")] * (settings.with_torch or (settings.with_cudnn and _is_float(workload)))
        timed = [*((cell, None) for cell in eager), *(each for each in theirs[name] + ours[name] if each.plan)]
        tasks += [Measurement(workload, plan, cell, ordinal, settings.profile and bool(plan)) for cell, plan in timed]
        row = Row(
            *(name, str(workload), workload.family, name in LISTED),
            *(workload.flops, workload.bytes, workload.arithmetic.name),
            *([each.cell for each in ours[name]], [each.cell for each in theirs[name]], eager),
            group=group_of(name),
            peer_name=workload.peer,
        )
        rows.append((row, len(timed)))

    is_tuning = any(isinstance(task.plan, PeerPlan) for task in tasks)
    cells = _measure_all(tasks, settings.timeout + is_tuning * _PEER_TUNING_SECONDS)
    for workload, cell in zip(ceilings, cells):
        key, amount = (workload.arithmetic.name, workload.flops) if workload.flops else (BANDWIDTH, workload.bytes)
        if cell.device_us:
            record.ceilings[key] = amount / cell.device_us * 1e6
        else:
            note(f"the ceiling for {key} was not measured: {cell.reason}")
    for row, count in rows:
        for _ in range(count):
            next(cells)
        record.rows.append(row)
        yield row
    note(f"the run took {time.monotonic() - start:.0f} s")


def _is_float(workload: Workload) -> bool:
    return workload.arithmetic is DataType.FLOAT


def _measure_all(tasks: Sequence[Measurement], timeout: float) -> Iterator[Cell]:
    """Fill in each task's own cell, in order, and yield it."""
    for task, result in run_in_workers(methodcaller("run"), tasks, 1, timeout, lambda done: done.spoils_worker):
        if isinstance(result, Lost):
            task.cell.status, task.cell.reason = Status.FAILED, result.reason
        else:
            vars(task.cell).update(vars(result.cell))
        yield task.cell


def _build_all(
    workloads: Mapping[str, Workload], settings: Settings
) -> tuple[dict[str, list[Built]], dict[str, list[Built]]]:
    """Our plans and cuDNN's, by workload."""
    choices = [OurPlan({_TILE_CHOICE: number}) for number in range(settings.tile_choices)]
    plans = [OurPlan(), *map(OurPlan, settings.knobs), *choices]
    described = replace(settings.device, ordinal=-1)
    has_tf32 = settings.device.target is not None and settings.device.target.has_tf32
    # cuDNN's builds are the longest, so they start first.
    tasks: list[OurBuild | CudnnBuild] = [
        CudnnBuild(name, each) for name, each in workloads.items() if settings.with_cudnn and each.peer == "cuDNN"
    ]
    tasks += [
        OurBuild(name, each, _TF32, described) for name, each in workloads.items() if has_tf32 and _is_float(each)
    ]
    # Plan by plan, so that a choice which repeats an earlier one is likely to find it in the cache.
    tasks += [OurBuild(name, workload, plan, described) for plan in plans for name, workload in workloads.items()]
    note(f"building plans for {len(workloads)} workload(s) in {min(settings.jobs, len(tasks))} process(es)")
    results = {}
    finished = run_in_workers(methodcaller("run"), tasks, settings.jobs, settings.timeout, lambda _: False)
    for task, result in with_progress(finished, len(tasks), "builds"):
        label = str(task.plan) if isinstance(task, OurBuild) else ""
        results[id(task)] = [Built(Cell(label, Status.FAILED, result.reason))] if isinstance(result, Lost) else result

    ours: dict[str, list[Built]] = {name: [] for name in workloads}
    theirs = {
        name: [Built(Cell(each.peer), PeerPlan())] * (settings.with_fla and each.peer == "fla-core")
        for name, each in workloads.items()
    }
    for task in tasks:
        found = results[id(task)]
        if isinstance(task, CudnnBuild):
            theirs[task.name] = found
        elif task.plan not in choices or _summary(found[0]) not in map(_summary, ours[task.name]):
            ours[task.name] += found
    return ours, theirs


def _summary(built: Built) -> tuple[list[str], str]:
    return built.cell.steps, built.cell.reason
