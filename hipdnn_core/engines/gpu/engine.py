"""The engine that runs graphs as fused Triton kernels."""

from collections.abc import Mapping, Sequence

from ...graph.model import OpGraph
from ...graph.types import DataType
from ...ops.declaration import import_families
from ...runtime.device import Device
from ..interface import BehaviorNote, Candidate, Engine, NumericalNote, Plan
from ..knobs import WORKSPACE_LIMIT, IntConstraint, Knob, KnobValue, StringConstraint
from ..support import check_nodes
from .building import build_plan
from .plan import GpuPlan
from .planner import LOWERINGS, Planner
from .tuning import tuned_knobs

_CHOICES_OFFERED = 3
_SIDES = IntConstraint(valid_values=(0, 16, 32, 64, 128, 256))


class GpuEngine(Engine):
    name = "TRITON_ENGINE"
    behavior_notes = frozenset(
        {
            BehaviorNote.RUNTIME_COMPILATION,
            BehaviorNote.SUPPORTS_GRAPH_CAPTURE,
            BehaviorNote.SUPPORTS_EXECUTION_PLAN_SERIALIZATION,
        }
    )
    knobs = (
        Knob("kernel_cfg", "Which of each kernel's tile choices to take, best first", 0, IntConstraint(0, 63)),
        Knob("tile_m", "Rows of a tile; 0 leaves it to the engine", 0, _SIDES),
        Knob("tile_n", "Columns of a tile; 0 leaves it to the engine", 0, _SIDES),
        Knob("tile_k", "Depth of a tile; 0 leaves it to the engine", 0, _SIDES),
        Knob(
            "warps", "Warps of a program; 0 leaves it to the engine", 0, IntConstraint(valid_values=(0, 1, 2, 4, 8, 16))
        ),
        Knob("stages", "Depth of the load pipeline; 0 leaves it to the engine", 0, IntConstraint(0, 8)),
        Knob("splits", "Parts into which a long sum is split; 0 leaves it to the engine", 0, IntConstraint(0, 1024)),
        Knob("variant", "A kernel's form, as `explain` names it", "", StringConstraint(64)),
        Knob("tf32", "1 lets the matrix units round FLOAT operands to TF32", 0, IntConstraint(0, 1)),
        Knob("deterministic", "1 asks for repeatable results, which every plan gives", 0, IntConstraint(0, 1)),
        Knob(
            WORKSPACE_LIMIT,
            "Bytes; over it, optional copies and split sums are dropped",
            2**63 - 1,
            IntConstraint(0, 2**63 - 1),
        ),
    )

    def serves(self, device: Device) -> bool:
        return device.target is not None

    def candidates(self, graph: OpGraph, device: Device) -> Sequence[Candidate]:
        planner = plan_steps(graph, device, {})
        steps = [planned.step for planned in planner.steps if planned.is_needed]
        count = min(max((len(step.choices()) for step in steps), default=1), _CHOICES_OFFERED)
        types = {dtype for step in steps for dtype in step.multiplies}
        notes = {NumericalNote.STRICT_NAN_PROP} | ({NumericalNote.TENSOR_CORE} if types else set())
        offers = [Candidate(f"cfg{n}", {"kernel_cfg": n} if n else {}, frozenset(notes)) for n in range(count)]
        if tuned := tuned_knobs(graph, device):
            offers = [Candidate("tuned", tuned, frozenset(notes)), *(each for each in offers if each.knobs != tuned)]
        if DataType.FLOAT in types and planner.target.has_tf32:
            offers.append(Candidate("tf32", {"tf32": 1}, frozenset({*notes, NumericalNote.DOWN_CONVERT_INPUTS})))
        return offers

    def build(self, graph: OpGraph, device: Device, knobs: Mapping[str, KnobValue]) -> Plan:
        planner = plan_steps(graph, device, knobs)
        plan = build_plan(planner, device, knobs)
        limit = int(knobs.get(WORKSPACE_LIMIT, plan.workspace_size))
        if plan.workspace_size > limit:
            planner = plan_steps(graph, device, knobs, is_frugal=True)
            plan = build_plan(planner, device, knobs)
        if plan.workspace_size > limit and not knobs.get("splits"):
            return build_plan(planner, device, {**knobs, "splits": 1})
        return plan

    def load(self, graph: OpGraph, device: Device, payload: bytes) -> Plan:
        return GpuPlan.from_payload(graph, device, payload)


def plan_steps(graph: OpGraph, device: Device, knobs: Mapping[str, KnobValue], is_frugal: bool = False) -> Planner:
    assert device.target is not None
    check_nodes(graph, LOWERINGS)
    return Planner(graph, device.target, bool(knobs.get("tf32")), is_frugal)


import_families(f"{__package__}.lowerings")
