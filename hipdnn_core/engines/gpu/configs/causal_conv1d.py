"""Configs of the causal conv1d kernels, which only move memory."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from ..ir.launch import Config
from ..ir.scalars import cdiv, power_of_two

_TILES = {True: (64, 64), False: (256, 8)}
"""Tokens and channels, by whether the channels are last."""
_DECODING_ELEMENTS = 1024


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
    is_packed: bool
    is_channels_last: bool


def causal_conv_config(problem: CausalConvProblem) -> CausalConvConfig:
    """Only a sequence's first tile may touch its states, so a tile holds as many tokens as they do, or all."""
    m, n = _TILES[problem.is_channels_last]
    elements, reach = m * n, power_of_two(problem.state_length)
    if problem.tokens <= problem.sequences:
        m, elements = reach if problem.is_packed else 1, _DECODING_ELEMENTS
    else:
        m = max(m, reach)
    return CausalConvConfig(m, power_of_two(problem.channels, high=cdiv(elements, max(m, reach))))
