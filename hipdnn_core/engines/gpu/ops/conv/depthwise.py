"""Convolutions whose groups are too small for the matrix units. See `kernels.depthwise`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from .....graph.errors import unsupported
from .....runtime.targets import Target
from ...codegen.accessors import Space
from ...configs.tiles import Tiles
from ...ir.launch import Fused, Launch
from ...ir.scalars import cdiv, power_of_two, size
from .dense import Convolve, FilterGradient
from .windows import Box, Window, is_planar

_MOST_SHARED_TAPS = 11
_PROGRAMS_PER_UNIT = 8


def _strip_of(tiles: Tiles) -> int:
    """The number in the variant's word `strip4` or its like."""
    return next((int(word[5:]) for word in tiles.variant.split("+") if word[:5] == "strip" and word[5:].isdecimal()), 1)


def _takes_strips(window: Window) -> bool:
    height = window.axes[1]
    return height.phases == height.dilation == 1 and height.stride <= 2 and 1 < height.taps <= _MOST_SHARED_TAPS


def _choices(window: Window, planar: bool, shares: Sequence[int], target: Target) -> list[Tiles]:
    """A thread has one strip in as many channels as a share says, or in more if a strip is one pixel."""
    height, channels = window.axes[1], window.groups * window.columns
    lengths = range(1, 8 // height.stride + 1) if _takes_strips(window) else [1]
    strip = min(lengths, key=lambda length: cdiv(height.targets, length) * (length + height.taps))
    variant = "+".join(["swap"] * planar + [f"strip{strip}"] * (strip > 1))
    choices = []
    for each in shares if strip > 1 else (8, 16):
        n = power_of_two(channels, high=each if planar else 64)
        while n > 16 and -channels % n > channels // 8:
            n //= 2
        choices.append(Tiles(128 * min(each, 4 * n) // n, n, warps=128 // target.wave_size, variant=variant))
    return choices


def _layout(window: Window, tiles: Tiles) -> tuple[dict[str, Any], int]:
    """The arguments that both kernels take, and the count of strips in one phase."""
    strip, height = _strip_of(tiles), window.axes[1]
    if strip > 1 and not _takes_strips(window):
        raise unsupported(
            f"strips need a stride of at most 2, no dilation and 2 to {_MOST_SHARED_TAPS} taps along the height"
        )
    box, shared = Box(height=strip), height.taps if strip > 1 else 1
    arguments = {
        **window.arguments(box),
        "strips": size(window.box_count(box), window.is_wide),
        "STRIP": strip,
        "SHARED": shared,
        "STRIDE": height.stride,
        "BM": tiles.m,
        "BN": tiles.n,
        "SWAP": tiles.has("swap"),
    }
    return arguments, window.box_count(box)


class Depthwise(Convolve):
    tunable = "m n warps variant"
    uses_matrix_units = False

    def choices(self) -> Sequence[Tiles]:
        planar = is_planar(self.x, self.x_dims)
        return _choices(self.window, planar, (2, 4) if planar else (4, 2), self.target)

    def launches(self, tiles: Tiles) -> Iterable[Launch]:
        window, (arguments, strips) = self.window, _layout(self.window, tiles)
        steps = window.longest_sum // arguments["SHARED"]
        unrolls = window.longest_sum <= 9 and not window.is_phased
        arguments |= {
            "x": window.space(self.x_dims).reader(self.x),
            "w": Space(self.other_dims, *self.tap_groups, [2], [0, 1], static=True, uniform=4).reader(self.other),
            "y": self.space.writer(self.epilogue),
            "TOTAL": self.arithmetic.total,
            "steps": steps if unrolls else size(steps),  # LLVM would unroll a known count until the registers spill
            "UNROLL": steps if unrolls else 1,
        }
        programs = cdiv(strips, tiles.m) * window.phases * cdiv(window.groups * window.columns, tiles.n)
        yield Launch("conv.kernels.depthwise.depthwise", programs, tiles, arguments)


class DepthwiseFilterGradient(FilterGradient):
    tunable = "m n warps splits variant"
    uses_matrix_units = False

    def choices(self) -> Sequence[Tiles]:
        planar, choices = is_planar(self.other, self.other_dims), []
        for tiles in _choices(self.window, planar, (4, 2) if planar else (8, 4), self.target):
            wanted = _PROGRAMS_PER_UNIT * self.target.compute_units // self._count(tiles)
            room = self.window.places // (4 * tiles.m * _strip_of(tiles))
            choices.append(replace(tiles, splits=max(min(wanted, room), 1)))
        return choices

    def _count(self, tiles: Tiles) -> int:
        window = self.window
        shared = window.axes[1].taps if _strip_of(tiles) > 1 else 1
        return cdiv(window.groups * window.columns, tiles.n) * window.longest_sum // shared

    def _launch(self, tiles: Tiles, writer: Fused) -> Launch:
        arguments, strips = _layout(self.window, tiles)
        arguments |= {
            **self._readers(native=False),
            "dw": writer,
            "chunk": size(cdiv(strips, tiles.m * tiles.splits) * tiles.m, self.window.is_wide),
            "TOTAL": self.arithmetic.total,
        }
        return Launch(
            "conv.kernels.depthwise.depthwise_filter_gradient", self._count(tiles) * tiles.splits, tiles, arguments
        )
