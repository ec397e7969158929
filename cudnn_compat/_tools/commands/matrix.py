"""Run the case table in each place, and report op, option and data type against them.

The places are cpu, gpu, cudnn (NVIDIA's library), interpreter:TARGET, and a target such as gfx942, for which the
cases are compiled and not run. By default: every one of cpu, gpu, cudnn and the AMD targets that this machine can do.
Compiling everything takes hours of CPU time, so consider --sample or -k. With --load and no --on, nothing is run.
The exit status is 1 if a case that was run now is refused, wrong or fails anywhere but on cudnn.
"""

import argparse
import sys
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hipdnn_core import TARGETS, DeviceKind, ErrorCode, GraphError, find_device, find_target

from .. import trials
from ..environment import describe_machine
from ..matrix import nvidia, views
from ..matrix.record import Column, Record

_CUDNN = "cudnn"
_FORMATS = {"json": Record.to_json, "markdown": views.to_markdown, "html": views.to_html}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--on", action="append", metavar="PLACE", help="a column to run; may be repeated")
    parser.add_argument(
        "--load", action="extend", nargs="+", type=Path, default=[], metavar="FILE", help="add records made by --json"
    )
    for name in _FORMATS:
        parser.add_argument(f"--{name}", type=Path, metavar="FILE", help="write this in place of the terminal table")
    trials.add_selection_arguments(parser)


def run(args: argparse.Namespace) -> int:
    record = Record()
    for path in args.load:
        record.load(path)
    columns = {}
    if args.on or not args.load:
        machine = describe_machine()
        for name in args.on or _available(machine):
            place, heading, setup = _describe(name, machine)
            columns[place] = record.columns.setdefault(heading, Column(setup))
    tasks = [trial for place in columns for trial in _select(args, place)]
    with ExitStack() as stack:
        # Opened first, so that a bad path does not cost the run; emptied last, so that it may be a loaded record.
        files = {
            name: stack.enter_context(path.open("a", encoding="utf-8"))
            for name in _FORMATS
            if (path := getattr(args, name))
        }
        outcomes = {}
        try:
            for trial, outcome in trials.run_all(_attempt, tasks, args.jobs, args.timeout):
                outcomes[trial] = outcome
        finally:  # an interrupted run keeps what it did
            for trial in filter(outcomes.__contains__, tasks):
                columns[trial.place].add(trial, outcomes[trial])
            for name, file in files.items():
                if Path(file.name).is_file():
                    file.truncate(0)
                file.write(_FORMATS[name](record))
    if not files:
        sys.stdout.write(views.to_text(record))
    return int(any(trial.place != _CUDNN and not outcome.status.is_good for trial, outcome in outcomes.items()))


def _select(args: argparse.Namespace, place: str) -> list[trials.Trial]:
    layouts = args.layout or (nvidia.LAYOUTS if place == _CUDNN else None)
    return trials.select(argparse.Namespace(**{**vars(args), "layout": layouts}), place)


def _attempt(trial: trials.Trial) -> trials.Outcome:
    if trial.place == _CUDNN:
        return trials.outcome_of(lambda: nvidia.attempt_on_cudnn(trial))
    return trials.attempt(trial)


def _available(machine: dict[str, Any]) -> list[str]:
    places = ["cpu"]
    if machine["gpus"]:
        places += ["gpu", _CUDNN] if _has_cudnn(machine) else ["gpu"]
    if find_spec("triton"):
        places += [arch for arch, target in TARGETS.items() if target.is_amd]
    return places


def _has_cudnn(machine: dict[str, Any]) -> bool:
    return machine.get("platform") == "CUDA" and any("cudnn-frontend" in name for name in machine["packages"])


def _describe(name: str, machine: dict[str, Any]) -> tuple[str, str, str]:
    """The place as a trial names it, the column's heading, and its setup."""

    def versions(*parts: str) -> str:
        return ", ".join(f"{p} {v}" for p, v in machine["packages"].items() if any(part in p for part in parts))

    if name == _CUDNN:
        if not _has_cudnn(machine):
            raise GraphError(ErrorCode.INVALID_VALUE, "the place cudnn needs an NVIDIA GPU and nvidia-cudnn-frontend")
        card = machine["gpus"][find_device("gpu").ordinal]["name"]
        return name, "NVIDIA cuDNN", f"{card}; {versions('nvidia')}. {nvidia.NOTE}"
    if name.startswith(("gfx", "sm_")):
        arch = find_target(name).arch
        return trials.COMPILE_ONLY + arch, arch, f"no device; {versions('triton')}"
    device = find_device(name)
    if device.target is None:
        return name, "CPU", f"the reference engine; {versions('numpy')}"
    if device.kind is DeviceKind.INTERPRETER:
        return name, f"Interpreter ({device.target.arch})", f"Triton's interpreter on the CPU; {versions('triton')}"
    card = machine["gpus"][device.ordinal]["name"]
    return name, f"{card} ({device.target.arch})", f"{machine['platform']}; {versions('triton', 'cupy')}"
