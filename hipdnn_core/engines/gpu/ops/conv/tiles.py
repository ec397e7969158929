"""Tile rules for the convolutions on the matrix units. Hopper's were measured; the others are matmul's.

A large problem's tiles follow from its channels and its filter, so that a new batch size costs no compile. The
exception is a stride or an odd image, whose boxes lie along the batch and are used only if it nearly fills them.
"""

from dataclasses import replace

from .....runtime.targets import Target
from ...configs.tiles import Tiles
from ...ir.scalars import cdiv
from ..gemm.products import Arithmetic, Product, rank_tiles
from .windows import Window

_LARGEST = 2**14
"""In results. Addresses and masks need registers too."""
_LINE = 128
"""In bytes."""
_FULL_ENOUGH = 0.85
_FEWEST_STEPS = 4


def _side(count: int, low: int, high: int = 128) -> int:
    """A small side wastes less of a tile, but loads more for each product."""
    sides = [side for side in (128, 64, 32, 16) if low <= side <= high]
    return min(sides, key=lambda side: cdiv(count, side) * (side + 64))


def _is_full(count: int, side: int) -> bool:
    return count >= _FULL_ENOUGH * cdiv(count, side) * side


def _fills_boxes(window: Window, pixels: int) -> bool:
    return window.places >= _FULL_ENOUGH * window.box_count(window.box_of(pixels)) * pixels


def _is_tuned(arithmetic: Arithmetic, target: Target) -> bool:
    return target.family == "hopper" and arithmetic.is_fast


def convolve_tiles(
    window: Window, arithmetic: Arithmetic, target: Target, loads_wide: bool, can_copy: bool
) -> list[Tiles]:
    product = Product(window.groups * window.phases, window.places, window.columns, window.longest_sum)
    ranked = rank_tiles(product, arithmetic, target, _LARGEST)
    if not _is_tuned(arithmetic, target):
        return ranked
    k, n = _LINE // arithmetic.bytes, _side(window.columns, 16)
    steps, waves = cdiv(product.depth, k), product.tile_count(Tiles(128, n)) / target.compute_units
    # Several programs share each multiprocessor, so that one's addresses and epilogue run beside another's products.
    pointed = Tiles(128, n, k, warps=8 if n == 128 and steps > 2 else 4, stages=min(steps + 1, 3))
    if not loads_wide:
        pointed = Tiles(128, n, max(k // 4, 16), warps=4 if n < 128 else 8, stages=2)
    choices = [pointed, *ranked] if waves > 1 else [*ranked[:1], pointed, *ranked[1:]]
    if can_copy and steps >= 8 and n >= 64 and _is_full(window.depth, k) and waves > 0.6:
        copied = [tiles for tiles in _copied(window, n, k, waves, arithmetic) if _fills_boxes(window, tiles.m)]
        choices = [*copied[:1], choices[0], *copied[1:], *choices[1:]]
    return choices


def _copied(window: Window, n: int, k: int, waves: float, arithmetic: Arithmetic) -> list[Tiles]:
    if n == 64:
        return [Tiles(256, 64, k, warps=8 if arithmetic.is_fp8 else 4, stages=4, variant="copy+swap+store")]
    # A box of one pixel is a plain matrix. Any other must be the second operand, or it would pass through registers.
    is_matrix = window.box_of(128).images == 128
    square = (
        Tiles(128, 128, k, warps=8, stages=6, variant="copy")
        if is_matrix
        else Tiles(128, 128, k, warps=8, stages=5, variant="copy+swap+store")
    )
    if arithmetic.is_fp8:  # its sum is kept twice
        return [square]
    doubled = replace(square, n=256, stages=4) if is_matrix else replace(square, m=256, stages=4, variant="copy+swap")
    if not _is_full(window.columns, doubled.n):
        return [square]
    return [doubled, square] if 1 < waves <= 2 else [square, doubled]


def filter_gradient_tiles(
    window: Window, arithmetic: Arithmetic, target: Target, loads_wide: bool, can_copy: bool
) -> list[Tiles]:
    product = Product(window.groups, window.columns, window.taps * window.depth, window.places)
    ranked = rank_tiles(product, arithmetic, target, _LARGEST)
    if not _is_tuned(arithmetic, target) or window.places < 1024:
        return ranked
    k, m = _LINE // arithmetic.bytes, _side(window.columns, 16)

    def split(tiles: Tiles, count: int, together: int) -> Tiles:
        room = min(together * target.compute_units // count, window.places // (_FEWEST_STEPS * k))
        return replace(tiles, splits=max(room, 1))

    n = _side(product.columns, 64, 128 if loads_wide else 64)
    pointed = Tiles(
        m, n, k, warps=8 if m * n == _LARGEST else 4, stages=3 if loads_wide else 2, variant="swap" * (m < 64)
    )
    choices = [split(pointed, product.tile_count(pointed), 2 if m + n > 128 else 4), *ranked]
    n, row = _side(window.depth, 64), window.axes[-1].taps
    is_dense = window.taps > 1 and all(axis.is_dense for axis in window.axes)  # else pointers are as fast
    if can_copy and arithmetic.bytes == 2 and is_dense and m >= 64 and _fills_boxes(window, k):
        count = window.groups * cdiv(window.columns, m) * window.taps
        copied = [split(Tiles(m, n, k, warps=4, stages=3, variant="copy"), count * cdiv(window.depth, n), 2)]
        if 1 < row <= 3:  # the sums of a row of taps fit the registers, and make up for a small tile
            count = window.groups * cdiv(window.columns, 64) * cdiv(window.depth, 64) * window.taps // row
            copied.insert(int(m == n == 128), split(Tiles(64, 64, k, warps=4, stages=3, variant="copy+row"), count, 2))
        choices = [*copied, *choices] if _is_full(window.depth, 64) else [choices[0], *copied, *choices[1:]]
    return choices
