"""What all torch operators share: the plan cache, and torch's TF32 flags."""

import pytest
import torch

import cudnn_compat as cudnn
from cudnn_compat._torch.route import convolutions
from hipdnn_core.internal import Executable
from tests.torch_checks import cudnn_sdpa, randn

pytestmark = pytest.mark.usefixtures("route", "on_kernels")

WINDOW = [1, 1], [1, 1], [1, 1], 1


def attention():
    cudnn_sdpa(*[randn(1, 1, 3, 16).requires_grad_()] * 3)


def mlp():
    cudnn.gemm.swiglu_mlp(*[randn(16, 16)] * 4)


def fused_convolution():
    torch.cudnn_convolution_relu(randn(1, 16, 2, 2), randn(16, 16, 3, 3), None, *WINDOW)


@pytest.fixture
def ran_in_tf32(monkeypatch):
    """For each graph that runs."""
    seen, run = [], Executable.run
    monkeypatch.setattr(Executable, "run", lambda self, *rest: (seen.append(self.knobs.get("tf32")), run(self, *rest)))
    return seen


@pytest.mark.parametrize(
    ("call", "flags"),
    [
        (attention, torch.backends.cuda.matmul),
        (mlp, torch.backends.cuda.matmul),
        (fused_convolution, torch.backends.cudnn),
    ],
)
def test_float32_follows_torchs_flags(call, flags, ran_in_tf32, monkeypatch):
    monkeypatch.setenv("HIPDNN_ALLOW_TF32", "1")
    before = flags.allow_tf32
    try:
        for flags.allow_tf32 in (True, False):
            call()
    finally:
        flags.allow_tf32 = before
    assert list(map(bool, ran_in_tf32)) == [True, False]


def test_a_plain_convolution_follows_its_argument(ran_in_tf32):
    x, w = randn(1, 16, 2, 2), randn(16, 16, 3, 3)
    for is_allowed in (True, False):
        convolutions.convolution(x, w, *WINDOW, False, False, is_allowed)
        convolutions.convolution_transpose(x, w, [1], [0], [1], [1], 1, False, False, is_allowed)
    assert list(map(bool, ran_in_tf32)) == [True, True, False, False]
