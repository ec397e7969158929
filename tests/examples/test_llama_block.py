import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "llama_block.py"


@pytest.mark.parametrize("place", ["cpu", pytest.param("interpreter:gfx942", marks=pytest.mark.slow)])
def test_the_block_matches_numpy_under_the_alias(place):
    command = [sys.executable, "-m", "cudnn_compat", "run", "--", sys.executable, EXAMPLE]
    output = subprocess.check_output(command, text=True, env={**os.environ, "HIPDNN_DEVICE": place})
    assert float(output.split()[-1]) < 2e-5
