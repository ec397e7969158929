import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

EXAMPLE = Path(__file__).parents[2] / "examples" / "distributed_training.py"
TORCHRUN = "-m", "torch.distributed.run", "--nproc-per-node=2"
ON_LOOPBACK = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"


def train(path, *launcher):
    command = [sys.executable, "-m", "cudnn_compat", "run", "--", sys.executable, *launcher, EXAMPLE, "--save", path]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    run = subprocess.run(command, capture_output=True, text=True, timeout=280, env=environment)
    assert run.returncode == 0, run.stdout + run.stderr
    first, last = (float(line.split()[-1]) for line in run.stdout.splitlines() if "loss" in line)
    assert last < first / 10
    return torch.load(path, map_location="cpu")


@pytest.mark.slow
def test_two_processes_reach_the_weights_of_one(tmp_path):
    shared = train(tmp_path / "two.pt", *TORCHRUN, *ON_LOOPBACK)
    torch.testing.assert_close(shared, train(tmp_path / "one.pt"), rtol=1e-4, atol=1e-4)
