"""Configs of depthwise convolutions, which do without the matrix units."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, TypeVar

from ....graph.traced import larger, smaller
from ....runtime.targets import Target
from ..ir.scalars import cdiv, power_of_two
from ..ir.windows import Window
from .elementwise import TileConfig
from .settings import flag

MOST_STRIP_TAPS = 11
_MOST_STRIP_ROWS = 8
"""The rows of the source over which a strip's windows may start."""
_MOST_WGRAD_ROWS = 17
"""Those, and the taps."""
_THREADS = 128
_WGRAD_THREADS = 256
_MOST_CHANNELS = 64
_MOST_PIXELS_PER_THREAD = 4
_PROGRAMS_PER_UNIT = 2
_FEWEST_STEPS_PER_SPLIT = 4


@dataclass(frozen=True)
class DepthwiseConfig(TileConfig):
    """m strips of n channels."""

    tunable: ClassVar[tuple[str, ...]] = ("m", "n", "warps", "variant")

    swap: bool = flag()
    """The strips lie along the tile's last axis, as suits NCHW."""
    strip: int = flag(1)
    """The pixels of a column that a thread computes together, loading each source once for all of them."""

    def taps_per_step(self, window: Window) -> int:
        return window.axes[1].taps if self.strip > 1 else 1


@dataclass(frozen=True)
class DepthwiseWgradConfig(DepthwiseConfig):
    tunable = ("m", "n", "warps", "splits", "variant")

    splits: int = 1

    def tile_count(self, window: Window) -> int:
        return cdiv(window.groups * window.c_out, self.n) * window.longest_sum // self.taps_per_step(window)


C = TypeVar("C", bound=DepthwiseConfig)


def takes_strips(window: Window) -> bool:
    height = window.axes[1]
    return height.phases == height.dilation == 1 and height.stride <= 2 and 1 < height.taps <= MOST_STRIP_TAPS


def depthwise_configs(window: Window, is_nchw: bool, target: Target) -> list[DepthwiseConfig]:
    shares = (2, 4) if is_nchw else (4, 2)
    return list(_configs(DepthwiseConfig, window, is_nchw, shares, _strip(window, _MOST_STRIP_ROWS), _THREADS, target))


def depthwise_wgrad_configs(window: Window, is_nchw: bool, target: Target) -> list[DepthwiseWgradConfig]:
    """A strip needs no accumulators of its own here, so it can be longer."""
    configs, strip = [], _strip(window, _MOST_WGRAD_ROWS - window.axes[1].taps)
    for config in _configs(DepthwiseWgradConfig, window, is_nchw, (4, 2), strip, _WGRAD_THREADS, target):
        wanted = _PROGRAMS_PER_UNIT * target.compute_units // config.tile_count(window)
        room = window.places // (_FEWEST_STEPS_PER_SPLIT * config.m * config.strip)
        configs.append(replace(config, splits=larger(smaller(wanted, room), 1)))
    return configs


def _configs(
    kind: type[C], window: Window, is_nchw: bool, shares: Sequence[int], strip: int, threads: int, target: Target
) -> Iterator[C]:
    """A thread has one strip in as many channels as a share says, or in more if a strip is one pixel."""
    channels = window.groups * window.c_out
    for share in shares if strip > 1 else (8, 16):
        n = power_of_two(channels, high=share if is_nchw else _MOST_CHANNELS)
        while n > 16 and -channels % n > channels // 8:
            n //= 2
        m = threads * min(share, _MOST_PIXELS_PER_THREAD * n) // n
        yield kind(m, n, swap=is_nchw, strip=strip, warps=threads // target.wave_size)


def _strip(window: Window, rows: int) -> int:
    """The length that loads the fewest rows."""
    height = window.axes[1]
    lengths = range(1, rows // height.stride + 1) if takes_strips(window) else [1]
    return min(lengths, key=lambda length: cdiv(height.targets, length) * (length + height.taps))
