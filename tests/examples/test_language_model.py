import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "language_model.py"


@pytest.mark.slow
def test_greedy_tokens_are_those_of_transformers():
    command = [sys.executable, "-m", "cudnn_compat", "run", "--", sys.executable, EXAMPLE, "--tokens", "24"]
    run = subprocess.run(command, capture_output=True, text=True, timeout=280)
    assert run.returncode == 0, run.stdout + run.stderr
    ours, theirs = (line.split()[1:] for line in run.stdout.splitlines()[-2:])
    assert ours == theirs
    assert len(ours) == 24  # decoding crosses from one page into the next
