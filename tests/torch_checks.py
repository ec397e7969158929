"""Comparing torch functions: results and gradients, against plain PyTorch in float64."""

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

PLACE = "cuda" if torch.cuda.is_available() else "cpu"
TOLERANCES = {torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def randn(*dims, dtype=torch.float32):
    return torch.randn(dims, device=PLACE).to(dtype)


def sdpa_on(*backends, set_priority=False):
    def attend(*args, **kwargs):
        with sdpa_kernel(list(backends), set_priority=set_priority):
            return F.scaled_dot_product_attention(*args, **kwargs)

    return attend


cudnn_sdpa, math_sdpa = sdpa_on(SDPBackend.CUDNN_ATTENTION), sdpa_on(SDPBackend.MATH)


def result_and_gradients(function, inputs, dtype):
    inputs = [x.to(PLACE, dtype).detach().requires_grad_() for x in inputs]
    result = function(*inputs)
    weights = torch.arange(result.numel(), device=PLACE).reshape(result.shape) % 5 - 2
    return [x.double() for x in (result, *torch.autograd.grad(result, inputs, weights.to(result.dtype)))]


def assert_all_close(got, want, tolerance):
    for ours, theirs in zip(got, want, strict=True):
        typical = theirs.abs().mean().nan_to_num().item()
        torch.testing.assert_close(ours.double(), theirs.double(), rtol=tolerance, atol=tolerance * (1 + typical))


def check_against(ours, theirs, shapes, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    inputs = [torch.randn(shape, generator=generator).to(dtype) for shape in shapes]
    got, want = result_and_gradients(ours, inputs, dtype), result_and_gradients(theirs, inputs, torch.float64)
    assert_all_close(got, want, TOLERANCES[dtype])
