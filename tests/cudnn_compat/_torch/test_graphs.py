"""What all torch operators share: the plan cache, and torch's TF32 flags."""

import pytest
import torch

import cudnn_compat as cudnn
from cudnn_compat._torch.route import convolutions
from hipdnn_core.engines.gpu.backend.plan import GpuPlan
from hipdnn_core.engines.gpu.engine import GpuEngine
from hipdnn_core.internal import Executable
from tests.torch_checks import PLACE, cudnn_sdpa, randn

pytestmark = pytest.mark.usefixtures("route", "on_kernels")

WINDOW = [1, 1], [1, 1], [1, 1], 1


def attention():
    cudnn_sdpa(*[randn(1, 1, 3, 16)] * 3, dropout_p=0.5)


def mlp():
    cudnn.gemm.swiglu_mlp(*[randn(16, 16)] * 4)


def fused_convolution():
    torch.cudnn_convolution_relu(randn(1, 16, 2, 2), randn(16, 16, 3, 3), None, *WINDOW)


@pytest.fixture
def lowerings(monkeypatch):
    """A list that grows with each graph that is lowered. The interpreter runs nothing, which would take minutes."""
    seen, build = [], GpuEngine.build
    monkeypatch.setattr(GpuEngine, "build", lambda *arguments: seen.append(None) or build(*arguments))
    monkeypatch.setattr(GpuPlan, "_interpret", lambda *_: None)
    return seen


@pytest.mark.parametrize("mask_type", [None, torch.bool, torch.bfloat16])
def test_a_thousand_tokens_take_at_most_ten_lowerings(mask_type, lowerings):
    def empty(heads, rows, width, dtype=torch.bfloat16):
        return torch.empty(2, heads, rows, width, dtype=dtype, device=PLACE)

    for queries, keys in [(23, 23), *((1, length) for length in range(24, 1024))]:
        mask = mask_type and empty(1, queries, keys, mask_type)
        cudnn_sdpa(empty(8, queries, 64), *[empty(2, keys, 64)] * 2, mask, scale=0.111, enable_gqa=True)
    assert 0 < len(lowerings) <= 10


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
