import pytest
import torch

from tests.oracles import check_against_torch


def row_experts(offsets, rows, experts):
    """A one-hot expert for each row; all zeros for a row that is in no group."""
    group = (torch.arange(rows)[:, None] >= offsets.flatten()).sum(1) - 1
    in_group = (group >= 0) & (group < len(offsets) // experts * experts)
    return torch.eye(experts).double()[group % experts] * in_group[:, None]


def routed(token, weight, offsets):
    return torch.einsum("brk,re,ekn->brn", token, row_experts(offsets, token.shape[1], len(weight)), weight)


def selection(index, count):
    return (index.reshape(-1, 1) == torch.arange(count)).double()


def scattered(token, weight, offsets, index, ks):
    return selection(index * 2 + ks, 90).T @ routed(token, weight, offsets)


def weight_gradient(experts):
    def oracle(doutput, token, offsets):
        weight = torch.zeros(experts, 48, 40, dtype=torch.float64, requires_grad=True)
        return torch.autograd.grad(routed(token, weight, offsets), weight, doutput)

    return oracle


ORACLES = {
    **dict.fromkeys(("/routed", "/rows_outside_groups", "/eight_bits"), routed),
    "/gather": lambda token, weight, offsets, index: routed(selection(index, 45) @ token, weight, offsets),
    "/scatter": lambda *inputs: scattered(*inputs).relu(),
    "/scatter_dropped": scattered,
    "/combine": lambda *inputs: (scattered(*inputs[:5]).reshape(1, 45, 2, 40) * inputs[5][..., None]).sum(2),
    "/int4_weights": lambda token, w, scales, offsets: routed(token, w * scales.repeat_interleave(32, 1), offsets),
    "_bwd/expert_per_group": weight_gradient(6),
    "_bwd/batches_summed": weight_gradient(3),
}


@pytest.mark.parametrize("option", ORACLES)
def test_agrees_with_torch(option):
    check_against_torch(f"moe_grouped_matmul{option}", ORACLES[option])
