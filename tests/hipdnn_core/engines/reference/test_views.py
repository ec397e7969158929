import pytest
import torch

from tests.oracles import check_against_torch


def rotate_half(x, scale):
    low, high = x.relu().chunk(2, -1)
    return torch.cat([-high, low], -1) * scale


ORACLES = {
    "reshape/logical": lambda x: x.reshape(6, 5, 4),
    "reshape/view_only": lambda x: x.mT.reshape(6, 4, 5).mT,
    "reshape/view_of_a_result": lambda x, bias: x.relu().mT.reshape(30, 4) + bias,
    "reshape/between_pointwise": lambda x, scale, bias: (x * scale).reshape(1, 15, 8) + bias,
    "reshape/around_matmul": lambda x, w: (x @ w).reshape(3, 11, 5, 8),
    "transpose/rotation": lambda x: x.permute(2, 0, 1),
    "transpose/between_pointwise": lambda x: x.relu().mT + x.relu(),
    "transpose/around_matmul": lambda a, b: torch.einsum("bkm,nbk->nbm", a, b).relu(),
    "slice/stepped": lambda x: x[1:3, 3::3, ::2],
    "slice/between_pointwise": lambda x, bias: (x + bias)[..., :21].relu() * (x + bias)[..., 21:],
    "slice/around_matmul": lambda a, b: (a[1:, 7:, 5:] @ b[:, ::2])[:, 2:30, 1::3],
    "concatenate/channels": lambda *parts: torch.cat(parts, 1),
    "concatenate/between_pointwise": rotate_half,
    "concatenate/around_matmul": lambda a0, a1, b, top: torch.cat([top, torch.cat([a0, a1], 2) @ b], 1),
}


@pytest.mark.parametrize("name", ORACLES)
def test_agrees_with_torch(name):
    check_against_torch(name, ORACLES[name])
