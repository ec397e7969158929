import pytest
import torch
import torch.nn.functional as F

from hipdnn_core import CausalConv1dActivation
from hipdnn_core.testing.cases.causal_conv1d import PROBLEMS
from tests.oracles import check_against_torch


@pytest.mark.parametrize("option", PROBLEMS)
def test_both_directions_agree_with_torch(option):
    dims, width, activation, *_ = PROBLEMS[option]

    def forward(x, weight, bias=None):
        z = F.conv1d(F.pad(x, (width - 1, 0)), weight[:, None], bias, groups=dims[1])
        return F.silu(z) if activation == CausalConv1dActivation.SILU else z

    def backward(*inputs):
        leaves = [tensor.requires_grad_() for tensor in inputs[:-1]]
        return torch.autograd.grad(forward(*leaves), leaves, inputs[-1])

    check_against_torch(f"causal_conv1d/{option}", forward)
    check_against_torch(f"causal_conv1d_backward/{option}", backward)
