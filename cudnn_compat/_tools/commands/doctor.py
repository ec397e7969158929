"""Show what was found on this machine, what is wrong, and how to fix it.

If all is in place, one small graph is compiled and run on the GPU. The exit status is 1 if graphs cannot run there.
"""

import argparse
import json
import os
import subprocess
import sys

from hipdnn_core import DataType
from hipdnn_core.internal import load_libraries, mapped_hips

from .. import trials
from ..diagnosis import Facts, Finding, Imported, diagnose
from ..environment import describe_machine

_DEVICE_FILES = {"ROCm": "/dev/kfd", "CUDA": "/dev/nvidiactl"}
_TRIAL = trials.Trial("matmul/bias_gelu", DataType.HALF, "packed", "gpu")
_PATIENCE = 300
_LIST_HIPS = "import hipdnn_core.internal as core, cupy, json; print(json.dumps(list(map(str, core.mapped_hips()))))"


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
    machine = describe_machine()
    facts = Facts(
        machine,
        {name: os.access(path, os.R_OK | os.W_OK) for name, path in _DEVICE_FILES.items() if os.path.exists(path)},
        os.environ.get("HIPDNN_DEVICE", ""),
        cupy=_ask("import hipdnn_core, cupy; print(cupy.__version__)"),
        triton=_ask("import triton; print(triton.__version__)"),
        torch=_ask(
            "import torch; v = torch.version; print(v.__version__, 'ROCm' if v.hip else 'CUDA' if v.cuda else 'CPU')"
        ),
        cudnn=_ask("import cudnn; print(cudnn.__name__)"),
        rocm_trouble=load_libraries(),
        hips=list(map(str, mapped_hips())),
    )
    if facts.torch.error:
        return facts
    facts.route = _ask("from cudnn_compat._torch.route.installation import describe; print(describe())")
    if facts.hips and not facts.cupy.error:  # a program that uses torch may come to another HIP than this process has
        beside_torch = _ask(f"import hipdnn_core, cupy, torch; {_LIST_HIPS}")
        facts.cupy = beside_torch if beside_torch.error else facts.cupy
        facts.hips = json.loads(beside_torch.answer) if beside_torch.answer else facts.hips
    if not facts.triton.error:
        facts.torch_then_triton = _ask("import torch, triton; print()")
        if facts.torch_then_triton.error:
            facts.torch_us_then_triton = _ask("import torch, hipdnn_core, triton; print()")
    return facts


def _ask(program: str) -> Imported:
    """A broken library may crash the process that imports it."""
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode == 0:
        return Imported(done.stdout.splitlines()[-1])
    complaints = [line.strip() for line in done.stderr.splitlines() if line.strip("= ")]
    return Imported(error=complaints[-1] if complaints else f"importing it ends Python with status {done.returncode}")
