"""The first half of a run: every plan is compiled, in many processes at once, so that timing never waits for one."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, NamedTuple

import cudnn_compat
from hipdnn_core import Device
from hipdnn_core.testing import build_for

from ..trials import Status
from . import libraries
from .record import Cell
from .workloads import Declaration, Workload

Knobs = Mapping[str, int | float | str]

CUDNN_PLANS = 4
_CUDNN_TRIES = 16  # its heuristics list plans that turn out not to build
_WORTH_STORING_MS = 100


@dataclass(frozen=True)
class OurPlan:
    knobs: Knobs = field(default_factory=dict)

    def __str__(self) -> str:
        return ",".join(f"{name}={value}" for name, value in self.knobs.items()) or "default"

    def load(self, workload: Workload) -> list[Declaration]:
        declaration = workload.declared(cudnn_compat, libraries.handle_of(cudnn_compat))
        graph = declaration.graph
        if self.knobs:  # NVIDIA's API has no names for our engine's knobs
            graph.build_operation_graph()
            program = graph._program
            program.plans = [program.plan_with(program.ranked_engines()[0], self.knobs)]
            graph.build_plans()
        else:
            graph.build(libraries.heuristics(cudnn_compat))
        return [declaration]


class _CudnnPart(NamedTuple):
    place: int
    name: str
    build_ms: float
    stored: bytes | None
    """cuDNN has no disk cache, so a plan that was slow to compile travels in its serialized form."""


@dataclass(frozen=True)
class CudnnPlan:
    form: int
    parts: tuple[_CudnnPart, ...]
    """One for each graph of the form."""

    def __str__(self) -> str:
        return " + ".join(part.name for part in self.parts)

    @property
    def is_stored(self) -> bool:
        return any(part.stored for part in self.parts)

    def unstored(self) -> "CudnnPlan":
        return CudnnPlan(self.form, tuple(part._replace(stored=None) for part in self.parts))

    def load(self, workload: Workload) -> list[Declaration]:
        cudnn, declarations = libraries.nvidia(), []
        handle = libraries.handle_of(cudnn)
        for declare, part in zip(workload.forms()[self.form], self.parts):
            declare(declaration := Declaration(cudnn, handle))
            if part.stored:
                declaration.graph = cudnn.pygraph(handle=handle)
                declaration.graph.deserialize(handle, list(part.stored))
            else:
                _list_plans(declaration)
                declaration.graph.build_plan_at_index(part.place)
            declarations.append(declaration)
        return declarations


@dataclass(frozen=True)
class PeerPlan:
    """A peer that is not cuDNN. It tunes itself at its first call, which must have the GPU to itself."""


class Built(NamedTuple):
    cell: Cell
    plan: OurPlan | CudnnPlan | PeerPlan | None = None
    """None if there is nothing to time; the cell says why."""


@dataclass(frozen=True)
class OurBuild:
    name: str
    workload: Workload
    plan: OurPlan
    device: Device
    """Only described, so that the worker needs no GPU context. What it compiles stays in the disk cache."""

    def run(self) -> list[Built]:
        cell = Cell(str(self.plan))
        with libraries.reporting(cell):
            start = perf_counter()
            plan = build_for(self.workload.declared().lowered(), self.device, self.plan.knobs).plan
            cell.build_ms, cell.status = (perf_counter() - start) * 1e3, Status.COMPILED
            cell.steps = [
                " ".join([step.kernel, *(f"{key}={value}" for key, value in step.details.items())])
                for step in plan.explain()
            ]
        return [Built(cell, self.plan if cell.status is Status.COMPILED else None)]


@dataclass(frozen=True)
class CudnnBuild:
    name: str
    workload: Workload

    def run(self) -> list[Built]:
        """The first plans of the first form that cuDNN accepts."""
        refusals = []
        for form, graphs in enumerate(self.workload.forms()):
            refusals.append(Built(refusal := Cell("")))
            with libraries.reporting(refusal):
                plans = [CudnnPlan(form, parts) for parts in zip(*map(_first_plans, graphs))]
                return [
                    Built(Cell(str(plan), Status.COMPILED, build_ms=sum(part.build_ms for part in plan.parts)), plan)
                    for plan in plans
                ]
        return refusals[:1]


def _list_plans(declaration: Declaration) -> None:
    graph = declaration.graph
    graph.validate()
    graph.build_operation_graph()
    graph.create_execution_plans(libraries.heuristics(declaration.cudnn))
    graph.check_support()


def _first_plans(declare: Callable[[Declaration], None]) -> list[_CudnnPart]:
    cudnn = libraries.nvidia()
    handle, start = libraries.handle_of(cudnn), perf_counter()
    declare(declaration := Declaration(cudnn, handle))
    _list_plans(declaration)
    graph, listing = declaration.graph, perf_counter() - start
    parts: list[_CudnnPart] = []
    failure: Exception = RuntimeError("it lists no plan")
    for place in range(min(graph.get_execution_plan_count(), _CUDNN_TRIES)):
        start = perf_counter()
        try:
            graph.build_plan_at_index(place)  # which also makes it the one that `serialize` stores
        except (cudnn.cudnnGraphNotSupportedError, RuntimeError, ValueError) as error:
            failure = error
            continue
        build_ms = (listing + perf_counter() - start) * 1e3
        stored = _serialized(graph) if build_ms > _WORTH_STORING_MS else None
        parts.append(_CudnnPart(place, graph.get_plan_name_at_index(place), build_ms, stored))
        if len(parts) == CUDNN_PLANS:
            break
    if not parts:
        raise failure
    return parts


def _serialized(graph: Any) -> bytes | None:
    with suppress(Exception):  # not every engine can; the plan is then built again
        return bytes(graph.serialize())
    return None
