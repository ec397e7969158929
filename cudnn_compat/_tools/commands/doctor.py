"""Show what was found on this machine, what is wrong, and how to fix it.

If all is in place, one small graph is compiled and run on the GPU. The exit status is 1 if graphs cannot run there.
"""

import argparse
import json
import os
import subprocess
import sys

from hipdnn_core import DataType

from .. import trials
from ..diagnosis import Facts, Finding, Imported, diagnose
from ..environment import describe_machine

_DEVICE_FILES = {"ROCm": "/dev/kfd", "CUDA": "/dev/nvidiactl"}
_TRIAL = trials.Trial("matmul/bias_gelu", DataType.HALF, "packed", "gpu")
_PATIENCE = 300


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")


def run(args: argparse.Namespace) -> int:
    findings = diagnose(_gather())
    if not any(finding.is_fault for finding in findings):
        ((_, outcome),) = trials.run_all(trials.attempt, [_TRIAL], 1, _PATIENCE)
        found = f"{_TRIAL}: {outcome.status} {outcome.brief_reason}".strip()
        fix = "" if outcome.status.is_good else "cudnn-compat verify --sample; attach its report to a bug"
        findings.append(Finding("Test", found, fix, bool(fix)))
    if args.json:
        print(json.dumps([finding._asdict() for finding in findings], indent=1))
    else:
        for subject, found, fix, is_fault in findings:
            print(f"{'FAULT' if is_fault else 'note' if fix else 'ok':6}{subject:14}{found}")
            if fix:
                print(f"{'':20}-> {fix}")
    return int(any(finding.is_fault for finding in findings))


def _gather() -> Facts:
    return Facts(
        describe_machine(),
        {name: os.access(path, os.R_OK | os.W_OK) for name, path in _DEVICE_FILES.items() if os.path.exists(path)},
        os.environ.get("HIPDNN_DEVICE", ""),
        cupy=_ask("cupy", "cupy.__version__"),
        triton=_ask("triton", "triton.__version__"),
        torch=_ask(
            "torch", "torch.__version__, 'ROCm' if torch.version.hip else 'CUDA' if torch.version.cuda else 'CPU'"
        ),
        cudnn=_ask("cudnn", "cudnn.__name__"),
    )


def _ask(module: str, question: str) -> Imported:
    """A broken library may crash the process that imports it."""
    command = [sys.executable, "-c", f"import {module}; print({question})"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode == 0:
        return Imported(done.stdout.splitlines()[-1])
    complaints = [line.strip() for line in done.stderr.splitlines() if line.strip("= ")]
    return Imported(error=complaints[-1] if complaints else f"importing it ends Python with status {done.returncode}")
