"""Run the case table, or any command, on an emulated AMD GPU. Needs clang and a checkout of tinygrad/tinygrad.

python -m tests.rocm.emulator TINYGRAD gfx942 --sample --json docs/results/4_emulator.json
python -m tests.rocm.emulator TINYGRAD gfx1201 --run cudnn-compat run -- python program.py
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from cudnn_compat._tools import trials
from cudnn_compat._tools.environment import packages
from cudnn_compat._tools.matrix.record import Column, Record
from cudnn_compat._tools.workers import Lost, run_in_workers
from tests.rocm import stand_in
from tests.rocm.emulator.worker import attempt


def run_cases(args):
    record = Record()
    if args.json and args.json.exists():
        record.load(args.json)
    setup = (
        f"the AMD binaries in an instruction-set emulator, over a stand-in HIP library; triton {packages()['triton']}"
    )
    column = record.columns.setdefault(f"Emulated {args.target}", Column(setup))
    any_bad = False
    for trial, outcome in run_in_workers(attempt, trials.select(args, "gpu"), args.jobs, args.timeout, lambda _: False):
        if isinstance(outcome, Lost):
            outcome = trials.Outcome(trials.Status.FAILED, outcome.reason)
        print(f"{trial}: {outcome.status} in {outcome.seconds:.0f} s. {outcome.brief_reason}", flush=True)
        any_bad |= not outcome.status.is_good and outcome.status is not trials.Status.NOT_TRIED
        column.add(trial, outcome)
        if args.json:
            args.json.write_text(record.to_json())
    return int(any_bad)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tinygrad", type=Path)
    parser.add_argument("target", choices=("gfx942", "gfx950", "gfx1100", "gfx1201"))
    parser.add_argument("--json", type=Path, help="a record of `cudnn-compat matrix` to add the results to")
    parser.add_argument("--run", nargs=argparse.REMAINDER, help="a command to run in the place of the case table")
    trials.add_selection_arguments(parser)
    args = parser.parse_args()
    if not (args.tinygrad / "test/mockgpu/amd/emu.py").exists():
        parser.error(f"{args.tinygrad} is not a checkout of tinygrad: it has no test/mockgpu/amd/emu.py")
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(stand_in.environment(stand_in.build(Path(folder)), [args.target], args.tinygrad.resolve()))
        os.environ["STAND_IN_EMULATE"] = "1"
        sys.path.insert(0, str(args.tinygrad.resolve()))  # workers inherit this, and not PYTHONPATH
        return subprocess.call(args.run) if args.run else run_cases(args)


sys.exit(main())
