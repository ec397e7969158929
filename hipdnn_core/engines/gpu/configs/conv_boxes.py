"""The boxes of pixels that TMA fetches for a convolution. Their sides are powers of two."""

import math
from functools import lru_cache
from itertools import product

from ....graph.traced import traceable
from ..ir.scalars import cdiv
from ..ir.windows import Box, Window

_NEARLY_FEWEST = 1.04
"""A box of fewer images is preferred at this much more work: its code suits more batch sizes."""


def box_of(window: Window, pixels: int, spans_strides: bool) -> Box:
    """One of which few cover the targets."""
    sizes = window.batch, *(axis.places for axis in window.axes)
    strides = tuple(1 if spans_strides else axis.stride for axis in window.axes)
    return Box(*(_side(at, pixels, strides, *sizes) for at in range(len(sizes))))


@traceable
def _side(at: int, pixels: int, strides: tuple[int, ...], *sizes: int) -> int:
    return _best_box(pixels, strides, sizes)[at]


@lru_cache(256)
def _best_box(pixels: int, strides: tuple[int, ...], sizes: tuple[int, ...]) -> Box:
    powers = [2**exponent for exponent in range(pixels.bit_length())]
    choices = [powers if stride == 1 and size > 1 else [1] for stride, size in zip(strides, sizes[1:])]
    boxes = [Box(pixels // math.prod(sides), *sides) for sides in product(*choices) if math.prod(sides) <= pixels]
    counts = {box: math.prod(map(cdiv, sizes, box)) for box in boxes}
    enough = _NEARLY_FEWEST * min(counts.values())
    return min((box for box in boxes if counts[box] <= enough), key=lambda box: (box.images, counts[box], box))
