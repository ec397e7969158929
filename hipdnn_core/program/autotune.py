"""Times a program's plans on the caller's own buffers, and ranks them."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from ..engines.knobs import KnobSetting
from ..graph.errors import ErrorCode, GraphError, invalid
from ..runtime import driver
from ..runtime.device import DeviceKind
from .handle import Handle
from .plans import PlanEntry, blaming
from .program import Program


@dataclass
class AutotuneConfig:
    warmup_iterations: int = 1
    timed_iterations: int = 10
    engine_id_filter: Sequence[int] = ()
    """If it is not empty, only these engines' plans are timed."""


@dataclass
class AutotuneResult:
    engine_id: int
    engine_name: str
    knob_settings: list[KnobSetting]
    workspace_size: int = 0
    min_time_ms: float = 0.0
    avg_time_ms: float = 0.0
    rank: int = -1
    """0 for the fastest; -1 for a plan that was not timed."""
    error_message: str = ""

    @property
    def succeeded(self) -> bool:
        return not self.error_message


def autotune(
    program: Program, handle: Handle, buffers: Mapping[int, Any], workspace: Any, config: AutotuneConfig
) -> list[AutotuneResult]:
    """Sort the plans by their best time, and make the fastest the active one. Returns a result for each, in order.

    If some plans are built, only those are timed: the caller has sized the workspace by them.
    """
    if config.warmup_iterations < 0 or config.timed_iterations < 1:
        raise invalid(f"autotune needs at least 0 warm-up and 1 timed iteration: {config}")
    if not any(entry.built for entry in program.plans):
        program.build_plans(build_all=True)
    timed = [(_measure(program, entry, handle, buffers, workspace, config), entry) for entry in program.plans]
    timed.sort(key=lambda pair: (not pair[0].succeeded, pair[0].min_time_ms))
    best, winner = timed[0]
    if not best.succeeded:
        raise GraphError(ErrorCode.HIPDNN_BACKEND_ERROR, f"no plan could be timed. {winner.name}: {best.error_message}")
    for rank, (result, _) in enumerate(timed):
        result.rank = rank if result.succeeded else -1
    program.plans, program.active = [entry for _, entry in timed], winner.built
    return [result for result, _ in timed]


def _measure(
    program: Program,
    entry: PlanEntry,
    handle: Handle,
    buffers: Mapping[int, Any],
    workspace: Any,
    config: AutotuneConfig,
) -> AutotuneResult:
    built, engine = entry.built, entry.engine
    result = AutotuneResult(engine.id, engine.name, [KnobSetting(*item) for item in entry.knobs.items()])
    if objection := program.filter.objection(entry):
        result.error_message = objection
    elif config.engine_id_filter and engine.id not in config.engine_id_filter:
        result.error_message = "its engine is not in engine_id_filter"
    elif built is None:
        result.error_message = "it is not built"
    else:
        result.workspace_size = built.plan.workspace_size
        try:
            with blaming(engine):
                times = _times(lambda: built.run(buffers, workspace, handle.device, handle.stream), handle, config)
            result.min_time_ms, result.avg_time_ms = min(times), fmean(times)
        except GraphError as error:
            result.error_message = error.message
    return result


def _times(run: Callable[[], None], handle: Handle, config: AutotuneConfig) -> list[float]:
    for _ in range(config.warmup_iterations):
        run()
    if handle.device.kind is DeviceKind.GPU:
        return driver.time_calls(handle.device.ordinal, handle.stream, run, config.timed_iterations)
    times = []
    for _ in range(config.timed_iterations):
        start = time.perf_counter()
        run()
        times.append(1000 * (time.perf_counter() - start))
    return times
