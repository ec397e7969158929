import subprocess
import sys

import pytest

from tests.rocm import stand_in


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    return stand_in.build(tmp_path_factory.mktemp("hip"))


@pytest.fixture
def on_rocm(library, tmp_path):
    """Runs Python with these arguments where CuPy finds these GPUs, and returns what it prints."""

    def run(gpus, *arguments, status=0, **variables):
        environment = stand_in.environment(library, gpus.split()) | variables
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, env=environment, cwd=tmp_path, timeout=300)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    return run
