"""Graphs that are named on the command line."""

from dataclasses import dataclass
from pathlib import Path

from hipdnn_core import GraphError, Handle, OpGraph, Program, find_device, read_graph
from hipdnn_core.internal import read_graph_file
from hipdnn_core.testing import verify_plan

from .trials import Outcome, Status, check_plans, outcome_of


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
        program, compared = Program(), []
        program.deserialize(read_graph_file(trial.path), Handle(find_device(trial.place)))
        if trial.all_plans:
            program.create_plans()
            program.build_plans(build_all=True)
        check_plans(program, lambda plan: compared.append(verify_plan(plan, skew=trial.skew)))
        return Outcome(Status.MATCHED if any(compared) else Status.RAN)

    return outcome_of(work)
