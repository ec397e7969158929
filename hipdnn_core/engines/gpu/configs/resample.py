"""Configs of pooling and interpolation."""

from dataclasses import dataclass
from typing import NamedTuple

from ....runtime.targets import Target
from ..ir.scalars import cdiv, power_of_two
from .elementwise import TileConfig
from .settings import flag

_TILE_ELEMENTS = 1024, 2048
_MOST_PIXELS = 512
_MOST_CHANNELS = 64
_FEWEST_CHANNELS = 8
"""Of a tile, if the image has as many. It is also the most for NCHW."""
_LARGE_WINDOW = 32
_SPREAD_ELEMENTS = 4096
_ENOUGH_PROGRAMS_PER_UNIT = 4


@dataclass(frozen=True)
class ResampleConfig(TileConfig):
    """m pixels of n channels."""

    tunable = ("m", "n", "warps", "variant")

    spread: bool = flag()
    """A program takes one pixel, and m of its taps at a time. This suits global pooling."""


class ResampleProblem(NamedTuple):
    pixels: int
    channels: int
    is_nchw: bool
    is_backward: bool
    taps_to_spread: int
    """The window's taps, or 0 if the kernel cannot spread them."""


def resample_configs(problem: ResampleProblem, target: Target) -> list[ResampleConfig]:
    channels = problem.channels
    n = power_of_two(channels, high=_FEWEST_CHANNELS if problem.is_nchw else _MOST_CHANNELS)
    while n > _FEWEST_CHANNELS and -channels % n > channels // 8:
        n //= 2
    configs = [ResampleConfig(min(elements // n, _MOST_PIXELS), n) for elements in _TILE_ELEMENTS]
    if problem.is_backward and not problem.is_nchw:
        configs.reverse()
    if problem.taps_to_spread < _LARGE_WINDOW:
        return configs
    spread = ResampleConfig(power_of_two(problem.taps_to_spread, high=_SPREAD_ELEMENTS // n), n, spread=True)
    programs = cdiv(problem.pixels, configs[0].m) * cdiv(channels, n)
    return [spread, *configs] if programs < _ENOUGH_PROGRAMS_PER_UNIT * target.compute_units else [*configs, spread]
