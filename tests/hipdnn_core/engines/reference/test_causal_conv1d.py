import pytest
import torch
import torch.nn.functional as F

from hipdnn_core import CausalConv1dActivation
from hipdnn_core.testing.cases.causal_conv1d import PROBLEMS
from tests.causal_conv1d_oracle import convolved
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


def test_sequences_with_states_agree_with_torch():
    def forward(x, weight, bias, offsets, states):
        return convolved(x, weight, bias, "silu", offsets, states)

    def backward(x, weight, bias, offsets, states, *incoming):
        leaves = [tensor.requires_grad_() for tensor in (x, weight, bias, states)]
        return torch.autograd.grad(forward(x, weight, bias, offsets, states), leaves, incoming)

    def decode(x, weight, pool, rows):
        y, states = convolved(x, weight, None, None, None, pool[rows.long()])
        return y, pool.index_copy(0, rows.long(), states)

    check_against_torch("causal_conv1d/packed_with_states", forward)
    check_against_torch("causal_conv1d_backward/packed_with_states", backward)
    check_against_torch("causal_conv1d/decode_in_pool", decode)
