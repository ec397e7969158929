"""A graph with its plans. Every method raises GraphError on failure and then leaves the program as it was."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, replace

from ..engines.interface import Candidate, Engine
from ..engines.knobs import WORKSPACE_LIMIT, KnobValue
from ..graph.errors import ErrorCode, GraphError, invalid, unsupported
from ..graph.model import GraphModel, OpGraph
from ..graph.tensor import TensorAttributes
from ..graph.validation import check_tensor, check_uids, validate
from ..runtime.device import Device
from ..runtime.kernel_cache import KernelCache
from ..runtime.logs import log
from ..wire.engine_config import EngineConfig
from ..wire.files import (
    StoredPlan,
    read_graph_and_plan,
    read_plan,
    write_graph,
    write_graph_and_plan,
    write_graph_json,
    write_plan,
)
from .executable import Executable
from .handle import Handle
from .plans import PlanEntry, PlanFilter, blaming, candidates_of, offered_plans
from .recording import record_graph
from .storage import RISKY_NUMERICS, restored, stored_form


class Program:
    def __init__(self, model: GraphModel | None = None, first_uid: int = 0) -> None:
        self.model = model or GraphModel()
        self.filter = PlanFilter()
        self.kernel_cache: KernelCache | None = None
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

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """If the block fails, the plans and what validation infers of the tensors are as they were before it."""
        before = {part: dict(vars(part)) for part in (self, *self.model.find_tensors())}
        try:
            yield
        except BaseException:
            for part, state in before.items():
                part.__dict__ = state
            raise

    def validate(self) -> None:
        validate(self.model)

    def check_declared(self, tensors: Iterable[TensorAttributes]) -> None:
        """Check the uids of tensors that the caller has made, and all else of those that no node uses."""
        used = set(self.model.find_tensors())
        spare = [TensorAttributes().assign(tensor) for tensor in tensors if tensor not in used]
        check_uids([*used, *spare])
        for tensor in spare:
            tensor.dtype = tensor.dtype or (self.model.intermediate_type if tensor.is_virtual else self.model.io_type)
            check_tensor(tensor)

    def lower(self, handle: Handle, device: Device | None = None, also: Iterable[TensorAttributes] = ()) -> None:
        """Validate, assign uids and fix the graph, for the handle's device unless another is given. Drops all plans."""
        handle.check_alive()
        if not self.model.nodes:
            raise invalid("the graph has no operations")
        self._lowered = validate(self.model, self._first_uid, also), device or handle.device, handle.engines
        self.plans, self.active = [], None
        log.info("lowered the graph %r with %d node(s) for %s", self.graph.name, len(self.graph.nodes), self.device)
        record_graph(self.graph, {})

    def lower_again(self, handle: Handle, device: Device, also: Iterable[TensorAttributes] = ()) -> None:
        """`lower`, but the plans stay if the graph, the device and the engines are the same as before."""
        before, plans = self._lowered, self.plans
        self.lower(handle, device, also)
        if before and plans and (before[0].key(), *before[1:]) == (self.graph.key(), device, handle.engines):
            self.plans = plans

    def reopen(self) -> None:
        """Drop the lowered graph and its plans, after a change to the model."""
        self._lowered = None
        self.plans, self.active = [], None

    def compile(
        self, device: Device, knobs: Mapping[str, KnobValue] | None = None, build_all: bool = False
    ) -> Executable:
        """Lower the graph for a device and build its best plan, or the best engine's plan with these knobs."""
        with self.transaction():
            self.lower(Handle(device))
            if knobs:
                self.use_only(self.plan_with(self.ranked_engine(0), knobs))
            else:
                self.create_plans()
            self.build_plans(build_all)
        return self.executable()

    def engine(self, engine_id: int) -> Engine:
        for engine in self._require_lowered()[2]:
            if engine.id == engine_id:
                return engine
        raise invalid(f"the handle has no engine with the id {engine_id}")

    def ranked_engines(self) -> list[Engine]:
        return list(dict.fromkeys(entry.engine for entry in offered_plans(*self._require_lowered())))

    def ranked_engine(self, rank: int) -> Engine:
        """cuDNN numbers the engines that can run a graph from 0, best first."""
        engines = self.ranked_engines()
        if not 0 <= rank < len(engines):
            raise invalid(f"there is no engine {rank}: the graph has {len(engines)} engine(s)")
        return engines[rank]

    def use_only(self, entry: PlanEntry) -> None:
        """Replace all plans with this one."""
        self.plans, self.active = [entry], None

    def create_plans(self) -> None:
        self.plans, self.active = offered_plans(*self._require_lowered()), None

    def plan_with(self, engine: Engine, knobs: Mapping[str, KnobValue]) -> PlanEntry:
        """An unbuilt plan of the caller's own choosing; the caller puts it in `plans`."""
        known = {knob.knob_id: knob for knob in engine.knobs}
        if unknown := [name for name in knobs if name not in known]:
            raise invalid(f"{engine.name} has no knob {unknown[0]!r}")
        knobs = {name: known[name].checked(value) for name, value in knobs.items()}
        for name in knobs:
            if known[name].is_deprecated:
                log.warning("the knob %r of %s is deprecated", name, engine.name)
        offers = candidates_of(engine, self.graph, self.device)
        with blaming(engine):
            engine.configure(self.graph, self.device, EngineConfig(engine.id, knobs).to_bytes())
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

    def serialize(self) -> bytes:
        """The graph in hipDNN's binary form, with the active plan if there is one and its engine can store it."""
        stored = self._stored_plan()
        return write_graph_and_plan(self.graph, stored) if stored else write_graph(self._finished_graph())

    def serialize_plan(self) -> bytes:
        """The active plan, in hipDNN's envelope."""
        engine = self.executable().engine
        if not (stored := self._stored_plan()):
            raise unsupported(f"{engine.name} cannot serialize its plans")
        return write_plan(self.graph, stored)

    def to_json(self) -> str:
        return write_graph_json(self._finished_graph())

    def deserialize(
        self,
        data: bytes | str,
        handle: Handle | None,
        device: Device | None = None,
        build: bool = True,
        stored_plan_only: bool = False,
    ) -> None:
        """Replace the graph with a stored one, binary or JSON. With a handle, lower it and leave one plan, built.

        That is the stored plan if it can run here, else the best one. A graph stored with no plan gets one only if
        `build` is set. With `stored_plan_only`, having to build is an error.
        """
        self._adopt(*read_graph_and_plan(data), handle, device, build, stored_plan_only)

    def deserialize_plan(self, data: bytes, handle: Handle) -> None:
        self._adopt(*read_plan(data), handle, None, True)

    def _adopt(
        self,
        graph: OpGraph,
        stored: StoredPlan | None,
        handle: Handle | None,
        device: Device | None,
        build: bool,
        stored_plan_only: bool = False,
    ) -> None:
        fresh = Program(GraphModel(*(getattr(graph, item.name) for item in fields(GraphModel))), self._first_uid)
        fresh.kernel_cache = self.kernel_cache
        if handle is not None:
            fresh.lower(handle, device)
            entry = stored and restored(stored, fresh.graph, fresh.device, handle.engines)
            if entry:
                fresh.plans, fresh.active = [entry], entry.built
            elif stored_plan_only:
                raise unsupported(f"the data holds no compiled plan for {fresh.device}")
            elif stored or build:
                if stored:
                    fresh.filter.barred_numerics = {n for n in RISKY_NUMERICS if n not in stored.numerical_notes}
                fresh.create_plans()
                fresh.build_plans()
                fresh.plans, fresh.filter = [entry for entry in fresh.plans if entry.built], PlanFilter()
        elif stored:
            log.warning("the stored plan is dropped, since no handle was given")
        vars(self).update(vars(fresh))

    def _finished_graph(self) -> OpGraph:
        if not self.model.nodes:
            raise invalid("the graph has no operations")
        return self.graph if self.is_lowered else validate(self.model, self._first_uid)

    def _stored_plan(self) -> StoredPlan | None:
        return next((stored_form(entry) for entry in self.plans if entry.built is self.active), None)

    def _build(self, entry: PlanEntry) -> Executable:
        limit = self.filter.workspace_limit
        if entry.built is None and not self.filter.objection(entry):
            if limit is not None and any(knob.knob_id == WORKSPACE_LIMIT for knob in entry.engine.knobs):
                entry.candidate = replace(entry.candidate, knobs={**entry.knobs, WORKSPACE_LIMIT: limit})
            entry.build(self.graph, self.device)
            if self.kernel_cache is not None and entry.built is not None:
                self.kernel_cache._add(entry.built.plan.kernels())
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
