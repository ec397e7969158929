"""Run NVIDIA's own tests and samples, unedited, through the alias. Needs a GPU and a checkout of NVIDIA/cudnn-frontend.

python -m tests.nvidia_suite CHECKOUT --json docs/results/6_nvidia_suite.json

Each test function's cases are drawn at random until enough of them have run, which a skipped one has not. A refusal is
a failure, also where the test hides it.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

from cudnn_compat._alias import with_alias
from cudnn_compat._tools.environment import describe_machine
from cudnn_compat._tools.matrix.record import Record, Suite, SuiteFile
from cudnn_compat._tools.workers import default_jobs
from tests.nvidia_suite.ledger import Ledger

FOLDERS = ("test/python", "samples/llm_coverage", "samples/python")
LEFT_OUT = (
    "fe_api",  # NVIDIA's stand-alone kernels
    "test_sdpa_fp8_serialization.py",  # fails on NVIDIA's own wheel
)


def work(args, ledger):
    """One of several workers, which share the cases through the ledger."""
    environment = with_alias({**os.environ, "NVIDIA_TF32_OVERRIDE": "0"})  # the tests' oracle is PyTorch's float32
    environment["PYTHONPATH"] += os.pathsep + str(Path(__file__).parents[2])
    options = ["-p", "tests.nvidia_suite.plugin", "-p", "no:cacheprovider", "-q", "-m", "", "-k", args.only]
    options += [f"--ledger={ledger.folder}", f"--draw={args.draw}", f"--cases={args.cases}"]
    options += [f"--ignore={name}" for name in LEFT_OUT] + ["--continue-on-collection-errors", "--tb=short"]
    with args.log.open("a") as log:
        for folder in FOLDERS:
            command = [sys.executable, "-m", "pytest", "--rootdir=.", *options]
            status = subprocess.call(command, cwd=args.checkout / folder, env=environment, stdout=log, stderr=log)
            if status not in (0, 1, 5):  # pytest's statuses for: passed, failed, nothing selected
                ledger.add(folder, "worker", "failed", f"pytest ended with status {status}")


def summary(file, results):
    counts = Counter(result.outcome for result in results)
    notes = []
    for outcome in ("failed", "skipped"):
        for reason, count in Counter(r.reason for r in results if r.outcome == outcome).most_common(1):
            notes.append(f"{count} {outcome}: {reason.rstrip('.')}.")
    return SuiteFile(file, counts["passed"], counts["failed"], counts["skipped"], " ".join(notes))


def setup(args):
    machine = describe_machine()
    names = [gpu["name"] for gpu in machine["gpus"][:1]]
    names += [f"{name} {version}" for name, version in machine["packages"].items() if name in ("torch", "triton")]
    return (
        f"{', '.join(names)}. One run of `python -m tests.nvidia_suite`: unedited, through the alias, with "
        f"NVIDIA_TF32_OVERRIDE=0, and at least {args.cases} cases of each test function that has so many "
        f"(draw {args.draw}). A note gives the commonest reason, and the porting guide explains the failures."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--json", type=Path, help="write a record for `cudnn-compat matrix --load`")
    parser.add_argument("--log", type=Path, default=Path(os.devnull), help="append pytest's output to this file")
    parser.add_argument("--cases", type=int, default=26, help="for each test function; a fuzzer gets twice as many")
    parser.add_argument("--draw", type=int, default=random.randrange(10**6), help="the seed, to repeat a run")
    parser.add_argument("-k", "--only", default="", help="pytest's -k")
    parser.add_argument("-j", "--jobs", type=int, default=default_jobs())
    args = parser.parse_args()
    for folder in FOLDERS:
        if not (args.checkout / folder).is_dir():
            parser.error(f"{args.checkout} is not a checkout of cudnn-frontend: it has no {folder}")
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(args.jobs) as pool:
        ledger = Ledger(Path(folder))
        list(pool.map(lambda _: work(args, ledger), range(args.jobs)))
        results = sorted(ledger.results())
    for key, count in Counter((r.file, r.function, r.outcome, r.reason) for r in results).items():
        print(count, *key)
    print(json.dumps(Counter(result.outcome for result in results)))
    if args.json:
        files = [summary(file, list(group)) for file, group in groupby(results, lambda result: result.file)]
        suite = Suite("cudnn-frontend 1.23's own tests and samples", setup(args), files)
        args.json.write_text(Record(suites=[suite]).to_json())
    return int(not results or any(result.outcome == "failed" for result in results))


sys.exit(main())
