"""Configs of the causal conv1d kernels, which only move memory."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from ....runtime.targets import Target
from ..ir.launch import Config
from ..ir.scalars import cdiv, power_of_two

_WARPS = 4
_ELEMENTS_PER_THREAD = 32
_SHORT_SIDE = 32
"""Of a tile, across the contiguous axis."""


@dataclass(frozen=True)
class CausalConvConfig(Config):
    """A program has m tokens of one sequence, which decides the workspace, and n channels."""

    tunable: ClassVar[tuple[str, ...]] = ("n", "warps")

    m: int
    n: int


class CausalConvProblem(NamedTuple):
    tokens: int
    sequences: int
    channels: int
    state_length: int
    is_channels_last: bool


def causal_conv_config(problem: CausalConvProblem, target: Target) -> CausalConvConfig:
    """Only a sequence's first tile touches its states, so a tile is at least as long as they are."""
    elements = _ELEMENTS_PER_THREAD * _WARPS * 32
    if problem.tokens <= problem.sequences * max(problem.state_length, 1):
        m, elements = 1, elements // 4
    else:
        m = _SHORT_SIDE if problem.is_channels_last else elements // _SHORT_SIDE * 2
    m = power_of_two(problem.state_length, m)
    n = power_of_two(problem.channels, high=cdiv(elements, m))
    return CausalConvConfig(m, n, warps=_WARPS)
