import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "resnet18.py"


@pytest.mark.slow
def test_logits_and_gradients_are_those_of_pytorch():
    command = [sys.executable, "-m", "cudnn_compat", "run", "--", sys.executable, EXAMPLE]
    run = subprocess.run(command, capture_output=True, text=True, timeout=280)
    assert run.returncode == 0, run.stdout + run.stderr
    errors = [float(line.split()[-1]) for line in run.stdout.splitlines() if "relative error" in line]
    assert len(errors) == 11  # the logits, the block's nine parameters and its input
    assert all(error < 1e-4 for error in errors)
