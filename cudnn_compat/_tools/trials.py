"""One row of the case table, in one type and layout, tried in one place. `verify` and `matrix` are made of these."""

import argparse
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from fnmatch import fnmatchcase
from typing import TypeVar
from zlib import crc32

from hipdnn_core import (
    DataType,
    Device,
    DeviceKind,
    ErrorCode,
    GraphError,
    find_device,
    find_target,
)
from hipdnn_core.internal import Executable, Program
from hipdnn_core.testing import Mismatch, build_for, build_reference, run_plan
from hipdnn_core.testing.cases import CASES, LAYOUTS, Builder

from .progress import with_progress
from .workers import Lost, default_jobs, run_in_workers

Task = TypeVar("Task")

COMPILE_ONLY = "compile:"
"""Before a target's name, the place where a row is built and not run."""
_LONGEST_REASON = 400


class Status(StrEnum):
    """From the best to the worst."""

    MATCHED = "matched"
    EMULATED = "matched (emulator)"
    """How `matrix` shows a match in the AMD emulator, in a card's column."""
    RAN = "ran"
    """On the reference engine, so with nothing to compare against."""
    COMPILED = "compiled"
    NOT_TRIED = "not tried"
    REFUSED = "refused"
    WRONG = "wrong"
    FAILED = "failed"

    @property
    def is_good(self) -> bool:
        return self in (Status.MATCHED, Status.EMULATED, Status.RAN, Status.COMPILED)


@dataclass(frozen=True)
class Outcome:
    status: Status
    reason: str = ""
    trace: str = ""
    seconds: float = 0

    @property
    def brief_reason(self) -> str:
        """One line. A compiler's message starts with the source and ends with the complaint."""
        line, half = " ".join(self.reason.split()), _LONGEST_REASON // 2
        return line if len(line) <= _LONGEST_REASON else f"{line[:half]} ... {line[-half:]}"


@dataclass(frozen=True)
class Trial:
    row: str
    dtype: DataType
    layout: str
    place: str
    """The name of a device, or COMPILE_ONLY and a target."""
    all_plans: bool = False
    skew: int = 0

    def __str__(self) -> str:
        return f"{self.row} {self.dtype.name} {self.layout}"

    def declare(self) -> Builder:
        return CASES[self.row].on(self.dtype, self.layout)


def add_selection_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-k", "--only", action="append", metavar="ROW", help="rows whose name contains this text or matches this glob"
    )
    types = sorted({dtype.name for case in CASES.values() for dtype in case.types})
    parser.add_argument("--type", action="append", type=str.upper, choices=types, metavar="TYPE", help="such as HALF")
    parser.add_argument("--layout", action="append", choices=LAYOUTS)
    parser.add_argument("--quick", action="store_true", help="one layout for each type of a row, in rotation")
    parser.add_argument("--sample", action="store_true", help="one type and layout for each row, in rotation")
    parser.add_argument("-j", "--jobs", type=positive, default=default_jobs(), help="worker processes (%(default)s)")
    parser.add_argument("--timeout", type=positive, default=300, help="seconds for one case (%(default)s)")


def add_knob_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--knob", type=_knob, action="append", default=[], metavar="NAME=VALUE", help="such as warps=4")


def _knob(text: str) -> tuple[str, int | str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name, int(value) if value.isdecimal() else value


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def select(args: argparse.Namespace, place: str) -> list[Trial]:
    """The trials that the options of `add_selection_arguments` ask for."""
    patterns = args.only or [""]
    for pattern in patterns:
        if not any(_matches(name, pattern) for name in CASES):
            ops = ", ".join(sorted({case.op for case in CASES.values()}))
            raise GraphError(ErrorCode.INVALID_VALUE, f"no row matches {pattern!r}; rows are OP/OPTION, for {ops}")
    trials = []
    for name, case in CASES.items():
        types = [dtype for dtype in case.types if dtype.name in (args.type or [dtype.name])]
        layouts = [layout for layout in case.layouts if layout in (args.layout or case.layouts)]
        if types and layouts and any(_matches(name, pattern) for pattern in patterns):
            first = crc32(f"{name} {place}".encode())  # places differ in what they take, and new rows change nothing
            for turn, dtype in enumerate([types[first // 7 % len(types)]] if args.sample else types, first):
                chosen = [layouts[turn % len(layouts)]] if args.quick or args.sample else layouts
                trials += [Trial(name, dtype, layout, place) for layout in chosen]
    if not trials:
        raise GraphError(ErrorCode.INVALID_VALUE, "no selected row has one of these types and layouts")
    return trials


def _matches(name: str, pattern: str) -> bool:
    return pattern in name or fnmatchcase(name, pattern)


def attempt(trial: Trial) -> Outcome:
    return outcome_of(lambda: _attempt(trial))


def _attempt(trial: Trial) -> Outcome:
    case = trial.declare()
    graph = case.lowered()
    if trial.place.startswith(COMPILE_ONLY):
        build_for(graph, Device(DeviceKind.GPU, find_target(trial.place.removeprefix(COMPILE_ONLY))))
        return Outcome(Status.COMPILED)
    want, device = run_plan(build_reference(graph), case.inputs), find_device(trial.place)
    if device.kind is DeviceKind.CPU:
        return Outcome(Status.RAN)
    program = Program(graph.copy()[0])
    program.compile(device, build_all=trial.all_plans)
    check_plans(program, lambda plan: case.check(run_plan(plan, case.inputs, trial.skew), want))
    return Outcome(Status.MATCHED)


def check_plans(program: Program, check: Callable[[Executable], None]) -> None:
    """Check each built plan, and name the one that is wrong."""
    for entry in program.plans:
        try:
            if entry.built is not None:
                check(entry.built)
        except Mismatch as error:
            raise Mismatch(f"{error} (plan {entry.name})") from error


def outcome_of(work: Callable[[], Outcome]) -> Outcome:
    """Time the work, and turn whatever it raises into an outcome."""
    start = time.perf_counter()
    try:
        outcome = work()
    except Mismatch as error:
        outcome = Outcome(Status.WRONG, str(error))
    except Exception as error:
        if isinstance(error, GraphError) and error.code == ErrorCode.GRAPH_NOT_SUPPORTED:
            outcome = Outcome(Status.REFUSED, str(error))
        else:
            outcome = Outcome(Status.FAILED, f"{type(error).__name__}: {error}", traceback.format_exc())
    return replace(outcome, seconds=round(time.perf_counter() - start, 3))


def run_all(
    function: Callable[[Task], Outcome], tasks: Sequence[Task], jobs: int, timeout: float
) -> Iterator[tuple[Task, Outcome]]:
    """Each task's outcome as it arrives, with progress on standard error."""
    # After a fault in a kernel, every later call in that process fails too.
    results = run_in_workers(function, tasks, jobs, timeout, lambda done: done.status is Status.FAILED)
    for task, result in with_progress(results, len(tasks), "cases"):
        yield task, Outcome(Status.FAILED, result.reason) if isinstance(result, Lost) else result
