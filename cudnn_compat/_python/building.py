"""The steps from a declared graph to built plans, and the list of those plans."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import index as as_int
from typing import Any, NamedTuple, Self

from hipdnn_core import BehaviorNote, Device, Engine, Handle, NumericalNote

from . import knobs as knob_names
from .declaring import Declaring
from .devices import with_compute_units
from .enums import behavior_note, build_plan_policy, heur_mode, knob_type, numerical_note
from .errors import InvalidValueError, cudnnGraphNotSupportedError, translated

_BEHAVIOR = {
    behavior_note.RUNTIME_COMPILATION: BehaviorNote.RUNTIME_COMPILATION,
    behavior_note.SUPPORTS_CUDA_GRAPH_NATIVE_API: BehaviorNote.SUPPORTS_GRAPH_CAPTURE,
    behavior_note.CUBLASLT_DEPENDENCY: BehaviorNote.EXTERNAL_LIBRARY_DEPENDENCY,
}
_NUMERICS = {note: NumericalNote[note.name] for note in numerical_note if note.name in NumericalNote.__members__}


class PlanConfig(NamedTuple):
    """What `create_execution_plan` needs to make a plan again."""

    engine_id: int
    knobs: dict[knob_type, int]


class Building(Declaring):
    _handle: Handle | None
    """The caller's."""
    _described: Device | None
    _sm_count: int | None
    _pinned: int | None = None

    def key(self) -> int:
        """A hash that is equal for equal graphs, in every process. Names do not count; dims that were inferred do."""
        return self._program.model.key()

    @translated
    def validate(self) -> None:
        """Check the graph, and infer the dims, strides and types that were left unset."""
        self._refuse_vectors()
        self._program.validate()

    @translated
    def build_operation_graph(self) -> None:
        """Validate, give uids to the tensors that have none, and fix the graph. Drops any plans."""
        self._refuse_vectors()
        handle = self._planning_handle()
        self._program.lower(handle, self._planned_device(handle), also=self._declared)
        self._pinned = None

    @translated
    def create_execution_plans(self, heuristics: Sequence[heur_mode] | None = None) -> None:
        """List the plans on offer, best first. Every heuristic mode gives the same list."""
        _members(heur_mode, heuristics or ())
        self._program.create_plans()
        self._pinned = None

    @translated
    def check_support(self) -> None:
        """Raise `cudnnGraphNotSupportedError` if the filters bar every plan."""
        self._program.check_support()

    @translated
    def build_plans(self, policy: build_plan_policy = build_plan_policy.HEURISTICS_CHOICE) -> None:
        """Compile the best plan that the filters allow, or ALL of them. `execute` runs the best one."""
        _members(build_plan_policy, [policy])
        with self._undone_on_failure():
            if self._pinned is None or policy is build_plan_policy.ALL:
                self._program.build_plans(build_all=policy is build_plan_policy.ALL)
            if self._pinned is not None:
                self._program.build_plan_at(self._pinned)

    def build(self, heuristics: Sequence[heur_mode] | None = None) -> None:
        """All the steps from `validate` to `build_plans`."""
        with self._undone_on_failure():
            self.build_operation_graph()
            self.create_execution_plans(heuristics)
            self.build_plans()

    @translated
    def build_plan_at_index(self, index: int) -> None:
        """Compile one plan of the list, and make it the one that `execute` runs."""
        self._program.build_plan_at(as_int(index))

    @translated
    def select_plan(self, index: int) -> Self:
        """Make `build_plans` build this plan or fail."""
        entry = self._program.entry(as_int(index))
        self._pinned, self._program.active = as_int(index), entry.built
        return self

    def get_execution_plan_count(self) -> int:
        """How many plans are listed, barred and unbuilt ones included; 0 before `create_execution_plans`."""
        return len(self._program.plans)

    @translated
    def get_plan_name_at_index(self, index: int) -> str:
        return self._program.entry(as_int(index)).name

    @translated
    def get_behavior_notes(self) -> list[behavior_note]:
        """The notes of the plan that `execute` runs."""
        return _behavior_notes(self._program.executable().engine)

    @translated
    def get_behavior_notes_for_plan_at_index(self, index: int) -> list[behavior_note]:
        return _behavior_notes(self._program.entry(as_int(index)).engine)

    def deselect_engines(self, engine_names: Sequence[str]) -> Self:
        """Bar the plans whose name contains one of these. Barred plans keep their place in the list."""
        self._program.filter.barred_names.update(_members(str, engine_names))
        return self

    def deselect_workspace_greater_than(self, workspace_limit: int) -> Self:
        """Bar the plans that need more bytes than this."""
        self._program.filter.workspace_limit = as_int(workspace_limit)
        return self

    def select_behavior_notes(self, notes: Sequence[behavior_note]) -> Self:
        """Bar the plans that lack one of these notes."""
        self._program.filter.needed_behavior.update(_core_notes(behavior_note, _BEHAVIOR, notes))
        return self

    def deselect_behavior_notes(self, notes: Sequence[behavior_note]) -> Self:
        """Bar the plans that have one of these notes."""
        self._program.filter.barred_behavior.update(_core_notes(behavior_note, _BEHAVIOR, notes))
        return self

    def select_numeric_notes(self, notes: Sequence[numerical_note]) -> Self:
        """Bar the plans that lack one of these notes."""
        self._program.filter.needed_numerics.update(_core_notes(numerical_note, _NUMERICS, notes))
        return self

    def deselect_numeric_notes(self, notes: Sequence[numerical_note]) -> Self:
        """Bar the plans that have one of these notes."""
        self._program.filter.barred_numerics.update(_core_notes(numerical_note, _NUMERICS, notes))
        return self

    @translated
    def get_engine_count(self) -> int:
        """How many engines can run the graph. Their ids count from 0, best first."""
        return len(self._program.ranked_engines())

    @translated
    def get_knobs_for_engine(self, engine_id: int) -> list[knob_names.knob]:
        return knob_names.knobs_of(self._engine(engine_id), self._program)

    @translated
    def get_engine_and_knobs_at_index(self, index: int) -> PlanConfig:
        """The arguments with which `create_execution_plan` makes this plan again, for an equal graph and device."""
        entry = self._program.entry(as_int(index))
        settings = knob_names.to_face(entry.engine, self._program, entry.knobs)
        return PlanConfig(self._program.ranked_engines().index(entry.engine), settings)

    @translated
    def create_execution_plan(self, engine_id: int, knobs: Mapping[knob_type, int] | None = None) -> None:
        """Append a plan of one's own choosing to the list."""
        engine = self._engine(engine_id)
        self._program.plans.append(knob_names.plan_with(engine, self._program, knobs or {}))

    @property
    def plans(self) -> list[PlanConfig]:
        return [self.get_engine_and_knobs_at_index(place) for place in range(self.get_execution_plan_count())]

    def backend_plan_entries(self) -> list[PlanConfig]:
        """The same as `plans`: there are no Python engines beside the backend's."""
        return self.plans

    @property
    def selected_engine(self) -> None:
        """None, which in cudnn-frontend means that the backend runs the plan, not a Python engine."""

    def _engine(self, engine_id: int) -> Engine:
        engines = self._program.ranked_engines()
        if not 0 <= as_int(engine_id) < len(engines):
            raise InvalidValueError(f"there is no engine {engine_id}: the graph has {len(engines)} engine(s)")
        return engines[engine_id]

    def _planning_handle(self) -> Handle:
        return Handle(self._described) if self._described or self._handle is None else self._handle

    def _planned_device(self, handle: Handle) -> Device:
        return with_compute_units(handle.device, self._sm_count)

    def _refuse_vectors(self) -> None:
        for each in self._program.model.find_tensors():
            if (count := getattr(each, "_vectors", (1,))[0]) != 1:
                raise cudnnGraphNotSupportedError(f"{each} has vector count {count}; only plain layouts are supported")

    @contextmanager
    def _undone_on_failure(self) -> Iterator[None]:
        program, pinned = copy.copy(self._program), self._pinned
        fields = {each: vars(each).copy() for each in program.model.find_tensors()}
        try:
            yield
        except BaseException:
            self._program, self._pinned = program, pinned
            for each, old in fields.items():
                each.__dict__ = old
            raise


def _members(kind: type, values: Iterable[Any]) -> list[Any]:
    members = [] if isinstance(values, str) else list(values)
    if isinstance(values, str) or not all(isinstance(member, kind) for member in members):
        raise TypeError(f"expected {kind.__name__} values, not {values!r}")
    return members


def _core_notes(kind: type, table: Mapping[Any, Any], notes: Iterable[Any]) -> list[Any]:
    """A note that the core does not know stands for itself, so no plan has it."""
    return [table.get(note, note) for note in _members(kind, notes)]


def _behavior_notes(engine: Engine) -> list[behavior_note]:
    return [note for note, core in _BEHAVIOR.items() if core in engine.behavior_notes]
