import math

import numpy as np
import pytest
import torch

from hipdnn_core.engines.reference.philox import philox
from tests.oracles import check_against_torch


@pytest.mark.parametrize(
    ("seed", "offset", "counter", "words"),
    [
        (0, 0, 0, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        (-1, -1, -1, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
        (0x299F31D0A4093822, 0x0370734413198A2E, 0x85A308D3243F6A88, [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]),
    ],
)
def test_philox_gives_the_known_answers_of_random123(seed, offset, counter, words):
    assert philox(seed, offset, counter).tolist() == words


def draws(seed, offset, count):
    words = philox(int(seed), int(offset), np.arange(count)).ravel()[:count]
    return torch.from_numpy((words // 256) / 2**24)


def normal():
    first, second = draws(2**33 + 5, 0, 660).reshape(2, 5, 33, 2).unbind(3)
    drawn = torch.polar((-2 * (1 - first).log()).sqrt(), 2 * math.pi * second).real
    assert abs(drawn.mean()) < 0.15 and abs(drawn.std() - 1) < 0.15
    return drawn


ORACLES = {
    "uniform": lambda seed, offset: draws(seed, offset, 330).reshape(2, 5, 33),
    "normal": normal,
    "dropout": lambda seed, offset, x: x * (draws(seed, offset, 330).reshape(x.shape) < 0.7),
}


@pytest.mark.parametrize("option", ORACLES)
def test_follows_the_definition(option):
    check_against_torch(f"rng/{option}", ORACLES[option])
