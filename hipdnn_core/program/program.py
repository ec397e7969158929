"""A graph with its plans. Every method raises GraphError on failure and then leaves the program as it was."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from ..engines.interface import Candidate, Engine
from ..engines.knobs import KnobValue
from ..graph.errors import ErrorCode, GraphError, invalid, unsupported
from ..graph.model import GraphModel, OpGraph
from ..graph.tensor import TensorAttributes
from ..graph.validation import validate
from ..runtime.device import Device
from .executable import WORKSPACE_LIMIT, Executable
from .handle import Handle
from .plans import PlanEntry, PlanFilter, offered_plans


class Program:
    def __init__(self, model: GraphModel | None = None, first_uid: int = 0) -> None:
        self.model = model or GraphModel()
        self.filter = PlanFilter()
        self.plans: list[PlanEntry] = []
        self.active: Executable | None = None
        self._first_uid = first_uid
        self._lowered: tuple[OpGraph, Device, tuple[Engine, ...]] | None = None

    @property
    def is_lowered(self) -> bool:
        return self._lowered is not None

    @property
    def graph(self) -> OpGraph:
        """The graph as it was when it was lowered."""
        return self._require_lowered()[0]

    @property
    def device(self) -> Device:
        return self._require_lowered()[1]

    def validate(self) -> None:
        validate(self.model)

    def lower(self, handle: Handle, device: Device | None = None, also: Iterable[TensorAttributes] = ()) -> None:
        """Validate, assign uids and fix the graph, for the handle's device unless another is described. Drops all plans."""
        handle.check_alive()
        if not self.model.nodes:
            raise invalid("the graph has no operations")
        self._lowered = validate(self.model, self._first_uid, also), device or handle.device, handle.engines
        self.plans, self.active = [], None

    def ranked_engines(self) -> list[Engine]:
        return list(dict.fromkeys(entry.engine for entry in offered_plans(*self._require_lowered())))

    def create_plans(self) -> None:
        self.plans, self.active = offered_plans(*self._require_lowered()), None

    def plan_with(self, engine: Engine, knobs: Mapping[str, KnobValue]) -> PlanEntry:
        """An unbuilt plan of the caller's own choosing; the caller puts it in `plans`."""
        known = {knob.knob_id: knob for knob in engine.knobs}
        for name, value in knobs.items():
            if name not in known:
                raise invalid(f"{engine.name} has no knob {name!r}")
            if (constraint := known[name].constraint) and not constraint.allows(value):
                raise invalid(f"the knob {name!r} of {engine.name} cannot be {value!r}: it must meet {constraint}")
        offers = engine.candidates(self.graph, self.device)
        alike = [offer for offer in offers if offer.knobs.items() <= knobs.items()] or offers
        notes = max(alike, key=lambda offer: len(offer.knobs)).numerical_notes
        label = "_".join(f"{name}={value}" for name, value in knobs.items())
        return PlanEntry(engine, Candidate(label, dict(knobs), notes))

    def check_support(self) -> None:
        objections = [self.filter.objection(entry) for entry in self._require_plans()]
        if all(objections):
            raise unsupported(f"the filters bar every plan. {self.plans[0].name}: {objections[0]}")

    def build_plans(self, build_all: bool = False) -> None:
        """Build the best plan that the filters allow, or all of them, and make the best one active."""
        built, reasons = [], []
        for entry in self._require_plans():
            try:
                built.append(self._build(entry))
            except GraphError as error:
                if error.code not in (ErrorCode.GRAPH_NOT_SUPPORTED, ErrorCode.GRAPH_EXECUTION_PLAN_CREATION_FAILED):
                    raise
                reasons.append(error)
            if built and not build_all:
                break
        if not built:
            raise GraphError(reasons[0].code, f"no plan could be built. {reasons[0]}")
        self.active = built[0]

    def build_plan_at(self, index: int) -> None:
        self.active = self._build(self.entry(index))

    def entry(self, index: int) -> PlanEntry:
        if not 0 <= index < len(self.plans):
            raise invalid(f"the plan index is invalid: {index} is out of bounds for {len(self.plans)} plan(s)")
        return self.plans[index]

    def executable(self, index: int | None = None) -> Executable:
        """The active plan, or the one at an index, which is built now if it has not been."""
        if index is not None:
            return self._build(self.entry(index))
        if self.active is None:
            raise invalid("the graph has no compiled execution plan: build it first")
        return self.active

    def _build(self, entry: PlanEntry) -> Executable:
        limit = self.filter.workspace_limit
        if entry.built is None and not self.filter.objection(entry):
            if limit is not None and any(knob.knob_id == WORKSPACE_LIMIT for knob in entry.engine.knobs):
                entry.candidate = replace(entry.candidate, knobs={**entry.knobs, WORKSPACE_LIMIT: limit})
            entry.build(self.graph, self.device)
        if (objection := self.filter.objection(entry)) or entry.built is None:
            raise unsupported(f"the plan {entry.name} is barred: {objection}")
        return entry.built

    def _require_lowered(self) -> tuple[OpGraph, Device, tuple[Engine, ...]]:
        if self._lowered is None:
            raise invalid("the operation graph has not been built: call build_operation_graph first")
        return self._lowered

    def _require_plans(self) -> list[PlanEntry]:
        if not self.plans:
            raise invalid("the graph has no execution plans: call create_execution_plans first")
        return self.plans
