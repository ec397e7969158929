"""Graphs that are named on the command line."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from hipdnn_core import ErrorCode, GraphError, Handle, OpGraph, Program, find_device, read_graph
from hipdnn_core.internal import read_graph_file
from hipdnn_core.testing import verify_plan
from hipdnn_core.testing.replaying import is_saved_call, replay_call

from .trials import Outcome, Status, check_plans, outcome_of


def graph_paths(paths: Iterable[Path]) -> list[Path]:
    """Each folder stands for the JSON files in it."""
    found = []
    for path in paths:
        if not (files := sorted(path.glob("*.json")) if path.is_dir() else [path]):
            message = f"{path} holds no graph: run the program with HIPDNN_LOG_GRAPH_DIR set to that folder"
            raise GraphError(ErrorCode.INVALID_VALUE, message)
        found += files
    return found


def load_graph(path: Path) -> OpGraph:
    try:
        return read_graph(read_graph_file(path))
    except GraphError as error:
        raise GraphError(error.code, f"{path}: {error}") from error


@dataclass(frozen=True)
class FileTrial:
    path: Path
    place: str
    all_plans: bool
    skew: int

    def __str__(self) -> str:
        return str(self.path)


def attempt_file(trial: FileTrial) -> Outcome:
    """Verify the plan that the file holds, if it has one for this device, and else the default plan."""

    def work() -> Outcome:
        if is_saved_call(trial.path):
            return _replayed(trial)
        program, compared = Program(), []
        program.deserialize(read_graph_file(trial.path), Handle(find_device(trial.place)))
        if trial.all_plans:
            program.create_plans()
            program.build_plans(build_all=True)
        check_plans(program, lambda plan: compared.append(verify_plan(plan, skew=trial.skew)))
        return Outcome(Status.MATCHED if any(compared) else Status.RAN)

    return outcome_of(work)


def _replayed(trial: FileTrial) -> Outcome:
    if trial.all_plans or trial.skew:
        raise GraphError(ErrorCode.INVALID_VALUE, "a saved call is replayed as it was: drop --all-plans and --skew")
    return Outcome(Status.MATCHED, replay_call(trial.path, find_device(trial.place)))
