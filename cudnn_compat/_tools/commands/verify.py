"""Run the case table on this machine's GPU and compare every result with the reference engine's."""

import argparse
import json
import os
from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path

from hipdnn_core import DeviceKind, find_device

from .. import trials
from ..environment import describe_machine


def add_arguments(parser: argparse.ArgumentParser) -> None:
    trials.add_selection_arguments(parser)
    parser.add_argument("--device", help="gpu, cpu or interpreter:TARGET (default: the GPU if there is one)")
    parser.add_argument("--all-plans", action="store_true", help="check every plan on offer, not only the default")
    parser.add_argument("--skew", type=trials.positive, default=0, help="misalign each buffer by this many elements")
    parser.add_argument("--report", type=Path, default=Path("cudnn-compat-verify.json"), help="(%(default)s)")


def run(args: argparse.Namespace) -> int:
    place = args.device or os.environ.get("HIPDNN_DEVICE", "")
    device = find_device(place)
    tasks = [replace(trial, all_plans=args.all_plans, skew=args.skew) for trial in trials.select(args, place)]
    outcomes = {}
    with args.report.open("w") as report:
        print(f"Verifying {len(tasks)} cases on {device}", flush=True)
        try:
            for task, outcome in trials.run_all(trials.attempt, tasks, args.jobs, args.timeout):
                outcomes[task] = outcome
                if not outcome.status.is_good:
                    print(f"{outcome.status.upper()} {task}: {outcome.brief_reason}", flush=True)
        finally:  # an interrupted run leaves a report too
            results = {str(task): outcomes.get(task, trials.Outcome(trials.Status.NOT_TRIED)) for task in tasks}
            counts = Counter(outcome.status for outcome in results.values())
            cases = {name: asdict(outcome) for name, outcome in results.items()}
            summary = {"device": str(device), "all_plans": args.all_plans, "skew": args.skew, "counts": counts}
            json.dump({"machine": describe_machine(), **summary, "cases": cases}, report, indent=1)
    print(", ".join(f"{counts[status]} {status}" for status in trials.Status if counts[status]), f"({args.report})")
    if device.kind is DeviceKind.CPU:
        print("No GPU was used: the cases ran on the reference engine, so no comparison was made.")
    return int(not all(status.is_good for status in counts))
