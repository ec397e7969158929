import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "torch_generate.py"


@pytest.mark.slow
def test_smollm2_generates_the_tokens_of_the_math_backend():
    command = [
        sys.executable,
        "-m",
        "cudnn_compat",
        "run",
        "--torch",
        "on",
        "--",
        sys.executable,
        EXAMPLE,
        "--tokens=12",
    ]
    run = subprocess.run(command, capture_output=True, text=True, timeout=280)
    assert run.returncode == 0, run.stdout + run.stderr
    ours, theirs = (line.split()[1:] for line in run.stdout.splitlines()[-2:])
    assert ours == theirs
    assert len(ours) == 12
