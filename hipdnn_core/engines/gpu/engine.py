"""The engine that runs graphs as fused Triton kernels."""

import math
import os
from collections.abc import Mapping, Sequence
from functools import cache

from ...graph.model import OpGraph
from ...graph.types import DataType
from ...runtime.device import Device, DeviceKind
from ..interface import BehaviorNote, Candidate, Engine, NumericalNote, Plan
from ..knobs import WORKSPACE_LIMIT, KnobValue
from ..support import check_nodes
from .backend.build import build_kernels
from .backend.knobs import KNOBS
from .backend.plan import GpuPlan
from .backend.schedule import schedule_kernels
from .backend.tuning import has_winners, tuned_knobs
from .fusion.planner import LOWERINGS, Planner
from .ops import import_lowerings

_CHOICES_OFFERED = 3


class GpuEngine(Engine):
    name = "TRITON_ENGINE"
    behavior_notes = frozenset(
        {
            BehaviorNote.RUNTIME_COMPILATION,
            BehaviorNote.SUPPORTS_GRAPH_CAPTURE,
            BehaviorNote.SUPPORTS_EXECUTION_PLAN_SERIALIZATION,
        }
    )
    knobs = KNOBS
    binds_sizes_late = True
    _offered: Planner | None = None
    """What `candidates` planned last, which the build that usually follows takes over."""

    def serves(self, device: Device) -> bool:
        return device.target is not None

    def candidates(self, graph: OpGraph, device: Device) -> Sequence[Candidate]:
        planner = plan_steps(graph, device, {})
        steps = [planned.step for planned in planner.steps]
        count = min(max((len(step.choices()) for step in steps), default=1), _CHOICES_OFFERED)
        types = {dtype for step in steps for dtype in step.mma_types}
        notes = {NumericalNote.STRICT_NAN_PROP} | ({NumericalNote.TENSOR_CORE} if types else set())
        offers = [Candidate(f"cfg{n}", {"kernel_cfg": n} if n else {}, frozenset(notes)) for n in range(count)]
        if tuned := tuned_knobs(graph, device, lambda: planner):
            offers = [Candidate("tuned", tuned, frozenset(notes)), *(each for each in offers if each.knobs != tuned)]
        if DataType.FLOAT in types and planner.target.has_tf32:
            tf32 = Candidate("tf32", {"tf32": 1}, frozenset({*notes, NumericalNote.DOWN_CONVERT_INPUTS}))
            offers.insert(0 if os.environ.get("HIPDNN_ALLOW_TF32") == "1" else len(offers), tf32)
        self._offered = planner
        return offers

    def build(self, graph: OpGraph, device: Device, knobs: Mapping[str, KnobValue]) -> Plan:
        planner, self._offered = self._offered, None
        if planner is None or planner.graph is not graph or planner.target != device.target or knobs.get("tf32"):
            planner = plan_steps(graph, device, knobs)
        plan = build_plan(planner, device, knobs)
        limit = float(knobs.get(WORKSPACE_LIMIT, math.inf))
        if plan.workspace_size > limit:
            # Fewer copies are fewer steps, so settings for single steps no longer apply.
            knobs = {**knobs, "steps": ""}
            planner = plan_steps(graph, device, knobs, minimal_workspace=True)
            plan = build_plan(planner, device, knobs)
        if plan.workspace_size > limit and not knobs.get("splits"):
            return build_plan(planner, device, {**knobs, "splits": 1})
        return plan

    def tuned_knobs(self, graph: OpGraph, device: Device) -> Mapping[str, KnobValue] | None:
        return tuned_knobs(graph, device, lambda: plan_steps(graph, device, {})) if has_winners() else None

    def load(self, graph: OpGraph, device: Device, payload: bytes) -> Plan:
        plan, uncompiled = GpuPlan.from_payload(graph, device, payload), Device(DeviceKind.INTERPRETER, device.target)
        if plan.schedule.in_place is None:
            plan.replanned = cache(lambda: build_plan(plan_steps(graph, uncompiled, {}), uncompiled, {}))
        return plan


def plan_steps(
    graph: OpGraph, device: Device, knobs: Mapping[str, KnobValue], minimal_workspace: bool = False
) -> Planner:
    assert device.target is not None
    check_nodes(graph, LOWERINGS)
    return Planner(graph, device.target, bool(knobs.get("tf32")), minimal_workspace)


def build_plan(planner: Planner, device: Device, knobs: Mapping[str, KnobValue]) -> GpuPlan:
    return schedule_kernels(planner.graph, device, build_kernels(planner, device, knobs))


import_lowerings()
