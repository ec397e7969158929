"""The plans on offer for a graph, and the filters that bar some of them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from ..engines.interface import BehaviorNote, Candidate, Engine, NumericalNote
from ..engines.knobs import KnobValue
from ..graph.errors import ErrorCode, GraphError, unsupported
from ..graph.model import OpGraph
from ..runtime.device import Device
from ..runtime.forks import delaying_forks
from ..wire.graphs import API_VERSION, required_api_version
from .building import building
from .executable import Executable


def engine_failure(engine: Engine, error: Exception) -> GraphError:
    """What an exception from inside an engine, which may be a third party's, is to callers."""
    if isinstance(error, GraphError):
        return error
    failure = GraphError(ErrorCode.HIPDNN_BACKEND_ERROR, f"{engine.name} failed: {type(error).__name__}: {error}")
    failure.__cause__ = error
    return failure


@contextmanager
def blaming(engine: Engine) -> Iterator[None]:
    """Around every call that has an engine plan, build or load."""
    try:
        with delaying_forks():
            yield
    except GraphError:
        raise
    except Exception as error:
        raise engine_failure(engine, error) from error


@dataclass
class PlanEntry:
    engine: Engine
    candidate: Candidate
    built: Executable | None = None

    @property
    def name(self) -> str:
        return f"{self.engine.name}_{self.candidate.label}" if self.candidate.label else self.engine.name

    @property
    def knobs(self) -> Mapping[str, KnobValue]:
        return self.candidate.knobs

    def build(self, graph: OpGraph, device: Device) -> Executable:
        if self.built is None:
            with building(lambda: graph, self.engine, device, self.knobs, self.name), blaming(self.engine):
                plan = self.engine.build(graph, device, self.knobs)
            self.built = Executable(graph, self.engine, self.knobs, device, plan)
        return self.built


@dataclass
class PlanFilter:
    """Barred plans keep their place in the list."""

    barred_names: set[str] = field(default_factory=set)
    """A plan is barred if its name contains one of these."""
    barred_engine_ids: set[int] = field(default_factory=set)
    needed_behavior: set[BehaviorNote] = field(default_factory=set)
    barred_behavior: set[BehaviorNote] = field(default_factory=set)
    needed_numerics: set[NumericalNote] = field(default_factory=set)
    barred_numerics: set[NumericalNote] = field(default_factory=set)
    workspace_limit: int | None = None

    def objection(self, entry: PlanEntry) -> str | None:
        """Why the plan is barred, if it is. Its workspace is known only once it is built."""
        if entry.engine.id in self.barred_engine_ids or any(name in entry.name for name in self.barred_names):
            return "its engine was deselected"
        behavior, numerics = entry.engine.behavior_notes, entry.candidate.numerical_notes
        if lacking := [*(self.needed_behavior - behavior), *(self.needed_numerics - numerics)]:
            return f"it lacks the selected note {lacking[0].name}"
        if barred := [*(self.barred_behavior & behavior), *(self.barred_numerics & numerics)]:
            return f"it has the deselected note {barred[0].name}"
        size = entry.built.plan.workspace_size if entry.built else 0
        if self.workspace_limit is not None and size > self.workspace_limit:
            return f"its workspace of {size} bytes is over the limit of {self.workspace_limit}"
        return None


def candidates_of(engine: Engine, graph: OpGraph, device: Device) -> Sequence[Candidate]:
    """At least one. An engine that is too old for the graph is not asked."""
    if engine.api_version < API_VERSION and max(engine.api_version, (1, 0, 0)) < required_api_version(graph):
        has, needs = (".".join(map(str, version)) for version in (engine.api_version, required_api_version(graph)))
        raise unsupported(f"it knows engine API {has}, and the graph needs {needs}")
    if not engine.serves(device):
        raise unsupported(f"{engine.name} does not work on {device}")
    with blaming(engine):
        candidates = engine.candidates(graph, device)
    if not candidates:
        raise unsupported("it offers no plan")
    return candidates


def offered_plans(graph: OpGraph, device: Device, engines: Iterable[Engine]) -> list[PlanEntry]:
    """Every engine's candidates, best first. If there are none, the error gives each engine's reason."""
    entries: list[PlanEntry] = []
    reasons = []
    for engine in sorted(engines, key=lambda engine: engine.id != graph.preferred_engine_id):
        try:
            if engine.serves(device):
                entries += [PlanEntry(engine, candidate) for candidate in candidates_of(engine, graph, device)]
        except GraphError as error:
            if error.code != ErrorCode.GRAPH_NOT_SUPPORTED:
                raise
            reasons.append(f"{engine.name}: {error}")
    if not entries:
        raise unsupported(f"no engine supports the graph on {device}. {'; '.join(reasons)}".strip())
    return entries
