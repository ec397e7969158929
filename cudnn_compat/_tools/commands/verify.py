"""Check results on this machine's GPU against the reference engine.

With no GRAPH it runs the whole case table, and writes a report to attach to a bug. A GRAPH is a file, binary or JSON,
and runs on seeded inputs; or it is a call that HIPDNN_CHECK saved, and runs on its own. With no GPU, the results that
were saved with the call are judged. The exit status is 1 if any case is refused, wrong or fails.
"""

import argparse
import json
import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from hipdnn_core import ErrorCode, GraphError, find_device

from .. import trials
from ..environment import describe_machine
from ..graph_files import FileTrial, attempt_file, graph_paths

_REPORT = "cudnn-compat-verify.json"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("graphs", nargs="*", type=Path, metavar="GRAPH")
    trials.add_selection_arguments(parser)
    parser.add_argument("--device", help="cpu, gpu, gpu:N or interpreter:TARGET (default: the GPU if there is one)")
    parser.add_argument("--all-plans", action="store_true", help="check every plan on offer, not only the default")
    parser.add_argument("--skew", type=trials.positive, default=0, help="misalign each buffer by this many elements")
    parser.add_argument("--report", type=Path, metavar="FILE", help=f"for the case table, {_REPORT} by default")


def run(args: argparse.Namespace) -> int:
    place = args.device or os.environ.get("HIPDNN_DEVICE", "")
    device, (attempt, tasks) = find_device(place), _work(args, place)
    path = args.report or (None if args.graphs else _REPORT)
    outcomes = dict.fromkeys(tasks, trials.Outcome(trials.Status.NOT_TRIED))
    with open(path or os.devnull, "w", encoding="utf-8") as report:
        print(f"Verifying {len(outcomes)} case(s) on {device}", flush=True)
        try:
            for task, outcome in trials.run_all(attempt, list(outcomes), args.jobs, args.timeout):
                outcomes[task] = outcome
                if outcome.reason or not outcome.status.is_good:
                    print(f"{outcome.status.upper()} {task}: {outcome.brief_reason}", flush=True)
        finally:  # an interrupted run leaves a report too
            counts = Counter(outcome.status for outcome in outcomes.values())
            summary = {"device": str(device), "all_plans": args.all_plans, "skew": args.skew, "counts": counts}
            cases = {str(task): asdict(outcome) for task, outcome in outcomes.items()}
            json.dump({"machine": describe_machine(), **summary, "cases": cases}, report, indent=1)
    totals = ", ".join(f"{counts[status]} {status}" for status in trials.Status if counts[status])
    print(f"{totals}. The report is in {path}" if path else totals)
    if counts[trials.Status.RAN]:
        print("No GPU was used: the cases ran on the reference engine, so no comparison was made.")
    return int(not all(status.is_good for status in counts))


def _work(args: argparse.Namespace, place: str) -> tuple[Callable[[Any], trials.Outcome], Sequence[Any]]:
    if not args.graphs:
        return trials.attempt, [
            replace(t, all_plans=args.all_plans, skew=args.skew) for t in trials.select(args, place)
        ]
    if given := [name for name in ("only", "type", "layout", "quick", "sample") if getattr(args, name)]:
        raise GraphError(ErrorCode.INVALID_VALUE, f"--{given[0]} selects from the case table, and not among files")
    return attempt_file, [FileTrial(path, place, args.all_plans, args.skew) for path in graph_paths(args.graphs)]
