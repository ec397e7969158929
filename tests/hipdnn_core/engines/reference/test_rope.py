import pytest
import torch

from tests.oracles import check_against_torch


def rotated(x, angles, start):
    """As Hugging Face's models write it."""
    before, part, after = x.tensor_split([start, start + angles.shape[3]], 3)
    low, high = part.chunk(2, 3)
    return torch.cat([before, part * angles.cos() + torch.cat([-high, low], 3) * angles.sin(), after], 3)


def by_position(table):
    return table[:9].chunk(2, 3)[0].transpose(0, 2).repeat(1, 1, 1, 2)


ORACLES = {
    "whole_head": lambda x, table: rotated(x, by_position(table), 0),
    "scaled_tail": lambda x, table: rotated(x, by_position(table), 28) / 2,
    "broadcast_angles": lambda x, angles: rotated(x, angles, 6),
}


@pytest.mark.parametrize("option", ORACLES)
def test_agrees_with_torch(option):
    check_against_torch(f"rope/{option}", ORACLES[option])


@pytest.mark.parametrize("option", ["scaled_tail", "broadcast_angles"])
def test_backward_agrees_with_autograd(option):
    def gradient(dy, angles):
        x = torch.zeros_like(dy, requires_grad=True)
        return torch.autograd.grad(ORACLES[option](x, angles), x, dy)

    check_against_torch(f"rope_backward/{option}", gradient)
