"""Time fixed workloads on this GPU: ours, NVIDIA's cuDNN where it is installed, and eager PyTorch.

Each plan's results are checked against PyTorch's first. Device time is the median of 25 graph replays (3 for a plan
slower than 20 ms), with the L2 cache flushed before each. cuDNN gets the best of its first four plans; of ours, only
the default is scored, except that FLOAT is compared like for like: our TF32 plan with cuDNN, which uses TF32, and our
default plan with PyTorch's float32. A score is the geometric mean of cuDNN's time over ours, each ratio capped at 1.5;
that of the listed convolutions leaves out conv/stem and conv/depthwise. The table's build times are taken with the
caches as they are, while other plans are being built. The exit status is 1 if a default plan is refused, or any of
ours is wrong or fails. The peer of the linear-attention cases is fla-core, where it is installed.

With GRAPH, your own graphs are timed instead, on seeded inputs and without peers: the median of 25 calls, each from
flushed caches. That needs no PyTorch, and checks no result: `verify` does. Only --plans and --knobs apply.
"""

import argparse
import sys
from fnmatch import fnmatchcase
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hipdnn_core import Device, DeviceKind, ErrorCode, GraphError, current_device

from ..bench import LISTED, WORKLOADS, views
from ..bench.building import Knobs
from ..bench.host import host_figures
from ..bench.own_graphs import time_graphs
from ..bench.record import Record
from ..bench.running import Settings, run_workloads
from ..bench.workloads import Workload, drawn, group_of
from ..environment import describe_machine
from ..graph_files import graph_paths
from ..progress import note
from ..trials import Status, positive
from ..workers import default_jobs

_SETS = "models", "listed", "other", "linear"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("graphs", nargs="*", type=Path, metavar="GRAPH", help="your own graphs, or folders of graphs")
    add("-k", "--only", action="append", metavar="CASE", help="cases whose name has this text or matches this glob")
    add("--set", choices=_SETS, action="append", help="only this group of cases")
    add("--draw", type=positive, metavar="N", help="N new shapes of the model layers' kinds, and only what --set names")
    add("--seed", type=int, default=0, help="of --draw (%(default)s)")
    add("--list", action="store_true", help="print the cases and run nothing")
    add("--no-peers", action="store_true", help="time only our own plans")
    add("--no-torch", action="store_true", help="time PyTorch only as the peer of exact FLOAT, which is quicker")
    add("--plans", type=positive, default=0, metavar="N", help="also time our first N tile choices")
    add("--knobs", type=knobs, action="append", default=[], metavar="NAME=VALUE,...", help="one more plan of ours")
    add("--kernels", action="store_true", help="also time each launch, with a profiler that inflates later host times")
    add("--host", action="store_true", help="also time importing, declaring, and cold, warm and resized builds")
    add("--json", type=Path, metavar="FILE", help="write the record here, after each case")
    add("--report", type=Path, metavar="FILE", help="run nothing, and print a record from --json as Markdown")
    add("--svg", type=Path, metavar="FILE", help="write a chart of the run, or of the record of --report")
    add("-j", "--jobs", type=positive, default=default_jobs(), help="processes that build (%(default)s)")
    add("--timeout", type=positive, default=120, help="seconds for building or timing one plan (%(default)s)")


def knobs(text: str) -> Knobs:
    settings = dict(part.split("=") for part in text.split(","))
    return {name: int(value) if value.removeprefix("-").isdecimal() else value for name, value in settings.items()}


def run(args: argparse.Namespace) -> int:
    if args.graphs:
        _refuse_options_of_workloads(args)
        return int(not time_graphs(graph_paths(args.graphs), current_device(), args.plans, args.knobs))
    if args.report:
        record = Record.load(args.report)
        sys.stdout.write(views.to_markdown(record))
        _save(record, None, args.svg)
        return 0
    workloads = _select(args)
    if args.list:
        print("\n".join(f"{name:<30}{workload}" for name, workload in workloads.items()))
        return 0
    device, machine = _find_gpu(), describe_machine()
    record = Record(machine, machine["gpus"][device.ordinal]["name"])
    for path in filter(None, (args.json, args.svg)):
        path.open("a").close()  # a bad path must not cost the run
    with_cudnn = not args.no_peers and _has_cudnn(machine)
    with_torch = not (args.no_peers or args.no_torch)
    with_fla = not args.no_peers and any(each.peer == "fla-core" for each in workloads.values()) and _has_fla()
    settings = Settings(
        device, with_cudnn, with_torch, args.plans, args.knobs, args.kernels, args.jobs, args.timeout, with_fla
    )
    for row in run_workloads(workloads, settings, record):
        _save(record, args.json, args.svg)
        if len(record.rows) == 1:
            print(views.LEGEND, views.HEADING, sep="\n")
        print(views.row_text(record, row, with_plans=bool(args.plans or args.knobs or args.kernels)), flush=True)
    if args.host:
        note("timing the host's work")
        listed = {name: workload for name, workload in workloads.items() if name in LISTED}
        record.host = host_figures(listed or workloads, with_cudnn, args.jobs, args.timeout)
        _save(record, args.json, args.svg)
    print(views.summary_text(record))
    is_broken = any(cell.status in (Status.WRONG, Status.FAILED) for row in record.rows for cell in row.ours)
    return int(is_broken or any(row.ours[0].status is Status.REFUSED for row in record.rows))


def _refuse_options_of_workloads(args: argparse.Namespace) -> None:
    add_arguments(parser := argparse.ArgumentParser())
    for name, default in vars(parser.parse_args([])).items():
        if name not in ("graphs", "plans", "knobs", "no_peers", "no_torch") and getattr(args, name) != default:
            raise GraphError(ErrorCode.INVALID_VALUE, f"--{name} applies to the fixed workloads, and not to a GRAPH")


def _select(args: argparse.Namespace) -> dict[str, Workload]:
    groups = args.set or (() if args.draw else _SETS)
    pool = {name: workload for name, workload in WORKLOADS.items() if group_of(name) in groups}
    pool |= drawn(args.draw or 0, args.seed)
    chosen = set()
    for pattern in args.only or [""]:
        if not (found := {name for name in pool if pattern in name or fnmatchcase(name, pattern)}):
            raise GraphError(ErrorCode.INVALID_VALUE, f"no case matches {pattern!r}; `bench --list` shows them")
        chosen |= found
    return {name: workload for name, workload in pool.items() if name in chosen}


def _find_gpu() -> Device:
    """The GPU, if this machine has all that a run needs."""
    device, missing = current_device(), []
    if device.kind is not DeviceKind.GPU:
        missing.append(f"a GPU, but graphs run on {device} here (`cudnn-compat doctor` says why)")
    if not find_spec("torch"):
        missing.append("PyTorch for ROCm or CUDA, which makes the data and checks the results, but it is not installed")
    elif not missing and not _torch_has_gpu():
        missing.append("PyTorch for ROCm or CUDA, but the one that is installed sees no GPU")
    if missing:
        raise GraphError(ErrorCode.INVALID_VALUE, f"bench needs {'; and '.join(missing)}")
    return device


def _torch_has_gpu() -> bool:
    import torch

    return bool(torch.cuda.is_available())


def _has_cudnn(machine: dict[str, Any]) -> bool:
    if machine.get("platform") != "CUDA":
        return False
    if not find_spec("cudnn"):
        note("nvidia-cudnn-frontend is not installed, so cuDNN is not timed and there are no scores")
        return False
    return True


def _has_fla() -> bool:
    is_installed = find_spec("fla") is not None
    if is_installed:
        note("fla-core is the peer for linear attention; on a new card it tunes itself for minutes")
    else:
        note("fla-core is not installed, so linear attention has no peer")
    return is_installed


def _save(record: Record, json: Path | None, svg: Path | None) -> None:
    if json:
        json.write_text(record.to_json(), encoding="utf-8")
    if svg:
        svg.write_text(views.to_svg(record), encoding="utf-8")
