"""Configs of the convolutions on the matrix units: the implicit GEMM of fprop and dgrad, and wgrad.

A large problem's tiles follow from its channels and its filter, so that a new batch size costs no compile. The
exception is a stride or an odd image, whose TMA boxes lie along the batch and are used only if it nearly fills them.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

from ....runtime.targets import Target
from ..ir.scalars import cdiv
from ..ir.windows import Box, Window
from .mma import Arithmetic, GemmProblem, MmaConfig, ranked_tiles
from .settings import flag
from .tables import Table

_LINE = 128
"""In bytes: K of a tile."""
_FULL_ENOUGH = 0.85
_FEWEST_STEPS_PER_SPLIT = 4
_FEWEST_TMA_STEPS = 8
_FEWEST_WGRAD_PIXELS = 1024


@dataclass(frozen=True, kw_only=True)
class ConvTable(Table):
    largest_tile: int = 128 * 128
    """In results. Addresses and masks need registers too."""
    has_own_tiles: bool = False
    """Whether this module's tiles come before GEMM's."""


@dataclass(frozen=True)
class _Config(MmaConfig):
    tunable = ("m", "n", "k", "warps", "stages", "splits", "variant")

    tma: bool = flag(alias="copy")
    """TMA fetches a box of pixels for each tap."""
    swap: bool = flag()
    """The GEMM is transposed."""


@dataclass(frozen=True)
class ConvConfig(_Config):
    """m pixels by n channels."""

    tma_store: bool = flag(alias="store")


@dataclass(frozen=True)
class WgradConfig(_Config):
    """m filters by n taps and channels, summed over k pixels at a time."""

    tap_row: bool = flag(alias="row")
    """With TMA, a program takes a row of taps, which share each box of dY."""


C = TypeVar("C", bound=_Config)


class ConvProblem(NamedTuple):
    window: Window
    arithmetic: Arithmetic
    loads_wide: bool
    """Whether the source can be loaded 16 bytes at a time."""
    fits_tma: bool


def box_of(window: Window, pixels: int) -> Box:
    """A box of that many pixels, a power of two: as large in the image as divides it, and the rest along the batch.

    The batch has no say, so a new one costs no compile. A box cannot span a stride.
    """
    sides = []
    for axis in reversed(window.axes):
        side = 1
        while axis.is_dense and 2 * side <= pixels and -axis.places % (2 * side) <= axis.places // 32:
            side *= 2
        sides.append(side)
        pixels //= side
    return Box(pixels, *reversed(sides))


def _side(count: int, low: int, high: int = 128) -> int:
    """A small side wastes less of a tile, but loads more for each product."""
    sides = [side for side in (128, 64, 32, 16) if low <= side <= high]
    return min(sides, key=lambda side: cdiv(count, side) * (side + 64))


def _is_full(count: int, side: int) -> bool:
    return count >= _FULL_ENOUGH * cdiv(count, side) * side


def _fills_boxes(window: Window, pixels: int) -> bool:
    return window.places >= _FULL_ENOUGH * window.box_count(box_of(window, pixels)) * pixels


def _gemm_tiles(kind: type[C], gemm: GemmProblem, arithmetic: Arithmetic, target: Target) -> list[C]:
    return [kind(**vars(tile)) for tile in ranked_tiles(gemm, arithmetic, target, ConvTable.of(target).largest_tile)]


def implicit_gemm_configs(problem: ConvProblem, target: Target) -> list[ConvConfig]:
    window, arithmetic = problem.window, problem.arithmetic
    gemm = GemmProblem(window.groups * window.phases, window.places, window.c_out, window.longest_sum)
    ranked = _gemm_tiles(ConvConfig, gemm, arithmetic, target)
    if not (ConvTable.of(target).has_own_tiles and arithmetic.is_fast):
        return ranked
    k, n = _LINE // arithmetic.bytes, _side(window.c_out, 16)
    steps = cdiv(gemm.k, k)
    waves = gemm.batch * cdiv(gemm.m, 128) * cdiv(gemm.n, n) / target.compute_units
    # Several programs share each compute unit, so that one's addresses and epilogue run beside another's products.
    if problem.loads_wide:
        own = ConvConfig(128, n, k, warps=8 if n == 128 and steps > 2 else 4, stages=min(steps + 1, 3))
    else:
        own = ConvConfig(128, n, max(k // 4, 16), warps=4 if n < 128 else 8, stages=2)
    choices = [own, *ranked] if waves > 1 else [*ranked[:1], own, *ranked[1:]]
    fills_k = _is_full(window.c_in, k) if window.groups == 1 else window.c_in % k == 0
    if problem.fits_tma and fills_k and steps >= _FEWEST_TMA_STEPS and n >= 64 and waves > 0.6:
        tma = [config for config in _tma_configs(problem, n, k, waves) if _fills_boxes(window, config.m)]
        choices = [*tma[:1], choices[0], *tma[1:], *choices[1:]]
    return choices


def _tma_configs(problem: ConvProblem, n: int, k: int, waves: float) -> list[ConvConfig]:
    is_fp8 = problem.arithmetic.is_fp8
    if n == 64:
        return [ConvConfig(256, 64, k, tma=True, swap=True, tma_store=True, warps=8 if is_fp8 else 4, stages=4)]
    # A box of one pixel is a plain matrix. Any other must be the second operand, or it would pass through registers.
    if box_of(problem.window, 128).images == 128:
        square = ConvConfig(128, 128, k, tma=True, warps=8, stages=6)
        doubled = replace(square, n=256, stages=4)
    else:
        square = ConvConfig(128, 128, k, tma=True, swap=True, tma_store=True, warps=8, stages=5)
        doubled = replace(square, m=256, tma_store=False, stages=4)
    if is_fp8 or not _is_full(problem.window.c_out, doubled.n):  # fp8 keeps two accumulators
        return [square]
    return [doubled, square] if 1 < waves <= 2 else [square, doubled]


def wgrad_configs(problem: ConvProblem, target: Target) -> list[WgradConfig]:
    window, arithmetic = problem.window, problem.arithmetic
    gemm = GemmProblem(window.groups, window.c_out, window.taps * window.c_in, window.places)
    ranked = _gemm_tiles(WgradConfig, gemm, arithmetic, target)
    if not (ConvTable.of(target).has_own_tiles and arithmetic.is_fast) or window.places < _FEWEST_WGRAD_PIXELS:
        return ranked
    k, m = _LINE // arithmetic.bytes, _side(window.c_out, 16)

    def split(config: WgradConfig, tiles_n: int, programs_per_unit: int) -> WgradConfig:
        tiles = window.groups * cdiv(window.c_out, config.m) * tiles_n
        room = window.places // (_FEWEST_STEPS_PER_SPLIT * k)
        return replace(config, splits=max(min(programs_per_unit * target.compute_units // tiles, room), 1))

    n = _side(gemm.n, 64, 128 if problem.loads_wide else 64)
    own = WgradConfig(m, n, k, swap=m < 64, warps=8 if m == n == 128 else 4, stages=3 if problem.loads_wide else 2)
    choices = [split(own, cdiv(gemm.n, n), 2 if m + n > 128 else 4), *ranked]
    n, row = _side(window.c_in, 64), window.axes[-1].taps
    is_dense = window.taps > 1 and all(axis.is_dense for axis in window.axes)  # else pointers are as fast
    if problem.fits_tma and arithmetic.bytes == 2 and is_dense and m >= 64 and _fills_boxes(window, k):
        tma = [split(WgradConfig(m, n, k, tma=True, stages=3), window.taps * cdiv(window.c_in, n), 2)]
        if 1 < row <= 3:  # the accumulators of a row of taps fit the registers, and make up for a small tile
            by_rows = WgradConfig(64, 64, k, tma=True, tap_row=True, stages=3)
            tma.insert(int(m == n == 128), split(by_rows, window.taps // row * cdiv(window.c_in, 64), 2))
        choices = [*tma, *choices] if _is_full(window.c_in, 64) else [choices[0], *tma, *choices[1:]]
    return choices
