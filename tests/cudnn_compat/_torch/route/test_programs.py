"""Unedited programs under `cudnn-compat run`. The counts of calls show that we ran them."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.torch_checks import PLACE

pytestmark = pytest.mark.slow

PROGRAMS = Path(__file__).with_name("programs.py")


def run(*arguments):
    switch = ["--torch", "on"] if PLACE == "cuda" else []
    command = [sys.executable, "-m", "cudnn_compat", "run", *switch, "--", sys.executable, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.splitlines()


def test_transformers():
    assert run(PROGRAMS, "llama_generates", "llama_trains", "t5_trains") == [
        "llama_generates: 32 forward, 0 backward",
        "llama_trains: 4 forward, 2 backward",
        "t5_trains: 6 forward, 6 backward",
    ]


@pytest.mark.skipif(not find_spec("diffusers"), reason="needs diffusers")
def test_diffusers():
    assert run(PROGRAMS, "flux_runs") == ["flux_runs: 2 forward, 0 backward"]


def test_dtensors():
    workers = 1 if PLACE == "cuda" else 2
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={workers}"]
    assert "".join(run(*torchrun, PROGRAMS, "dtensors")) == "dtensors: 6 forward, 6 backward" * workers
