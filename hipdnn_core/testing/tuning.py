"""Searches for the fastest knobs of the GPU engine, by timing a graph on seeded inputs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import median

import numpy as np

from ..checking.comparison import Mismatch
from ..engines.gpu.backend.knobs import with_step_knob
from ..engines.gpu.backend.tuning import keep_tuned_knobs, refinements
from ..engines.gpu.engine import GpuEngine, plan_steps
from ..engines.knobs import KnobValue
from ..graph.errors import ErrorCode, GraphError, invalid
from ..graph.model import OpGraph
from ..program.executable import Executable
from ..runtime import disk_cache, driver
from ..runtime.device import Device, DeviceKind
from .execution import run_guarded
from .inputs import global_test_seed, seeded_inputs
from .verification import compare_outputs

_REPEATS = 25
_WORTH_KEEPING = 0.98
"""A smaller gain may be noise."""
_UNBUILDABLE = (ErrorCode.GRAPH_NOT_SUPPORTED, ErrorCode.GRAPH_EXECUTION_PLAN_CREATION_FAILED)


@dataclass(frozen=True)
class Timing:
    knobs: Mapping[str, KnobValue]
    microseconds: float = float("inf")
    objection: str = ""
    """Why the plan cannot be used."""


def tune_graph(graph: OpGraph, device: Device, report: Callable[[Timing], object] = lambda _: None) -> Timing:
    """Step by step, time each config and then other launch settings for the best. Keep the winner as the first plan.

    `report` gets each distinct plan's timing, the default's first. A plan whose results differ from its is left out.
    """
    if device.kind is not DeviceKind.GPU or device.ordinal < 0 or device.target is None:
        raise invalid(f"tuning needs a GPU to time on, and the device is {device}")
    search = _Search(graph, device, report)
    planner = plan_steps(graph, device, {})
    for index, planned in enumerate(planner.steps):
        options = {"kernel_cfg": range(1, len(planned.step.choices())), **refinements(planned.step, device.target)}
        for knob, values in options.items():
            before = search.best.knobs
            for value in values:
                search.attempt(with_step_knob(before, index, knob, value))
    if not keep_tuned_knobs(planner, device, search.best.knobs):
        raise OSError(f"the result cannot be kept, since {disk_cache.folder()} cannot be written")
    return search.best


def time_plan(built: Executable, inputs: Mapping[int, np.ndarray]) -> tuple[float, dict[int, np.ndarray]]:
    """The median device time in microseconds, from cold caches, and the outputs."""
    device, times = built.device, list[float]()

    def launch(addresses: dict[int, int], workspace: int) -> None:
        times.extend(driver.time_calls(device.ordinal, 0, lambda: built.run(addresses, workspace, device, 0), _REPEATS))

    outputs = run_guarded(built.graph, inputs, device, built.plan.workspace_size, launch)
    return 1000 * median(times), outputs


class _Search:
    def __init__(self, graph: OpGraph, device: Device, report: Callable[[Timing], object]) -> None:
        self.graph, self.device, self.report = graph, device, report
        self.inputs = seeded_inputs(graph, global_test_seed())
        default = self._build({})
        self.seen = [default.plan.explain()]
        microseconds, self.outputs = time_plan(default, self.inputs)
        self.best = Timing({}, microseconds)
        report(self.best)

    def attempt(self, knobs: Mapping[str, KnobValue]) -> None:
        try:
            built = self._build(knobs)
            if built.plan.explain() in self.seen:
                return
            self.seen.append(built.plan.explain())
            microseconds, outputs = time_plan(built, self.inputs)
            compare_outputs(self.graph, outputs, self.outputs)
            timing = Timing(knobs, microseconds)
        except Mismatch as error:
            timing = Timing(knobs, objection=f"its results differ from the default plan's: {error}")
        except GraphError as error:
            if error.code not in _UNBUILDABLE:
                raise
            timing = Timing(knobs, objection=error.message)
        self.report(timing)
        if timing.microseconds < _WORTH_KEEPING * self.best.microseconds:
            self.best = timing

    def _build(self, knobs: Mapping[str, KnobValue]) -> Executable:
        engine = GpuEngine()
        return Executable(self.graph, engine, knobs, self.device, engine.build(self.graph, self.device, knobs))
