"""How the kernels find a window's pixels: its arguments, readers and TMA views. `kernels.windows` is the other half."""

import math
from dataclasses import replace
from typing import Any

from .....graph.layout import Shape
from .....graph.types import DataType
from .....ops.convolution import MAX_SPATIAL_DIMS
from ...codegen.accessors import Space
from ...ir.expressions import Expr, Load
from ...ir.launch import Descriptor, Record
from ...ir.scalars import Number, cdiv, extent, size
from ...ir.views import View
from ...ir.windows import Axis, Box, Window

ONE = 1, 1, 0
"""The divisor 1, compiled in."""
_INDEX_BITS = 31


def divisor(count: int, is_wide: bool) -> tuple[Any, ...]:
    """For `kernels.windows.divide`, which is exact for every index below 2^31."""
    shift = _INDEX_BITS + max(count - 1, 0).bit_length()
    return (
        size(count, is_wide),
        Number(cdiv(1 << shift, max(count, 1)), DataType.INT32, unsigned=True),
        Number(shift, DataType.INT32, unsigned=True),
    )


def spatial_groups(rank: int) -> list[list[int]]:
    """The depth, height and width axes of a tensor, of which those that it lacks are empty."""
    return [[axis] if axis >= 2 else [] for axis in range(rank - MAX_SPATIAL_DIMS, rank)]


def pixel_axes(rank: int) -> list[int]:
    return [0, *range(2, rank)]


def pixel_count(images: int, per_image: int, is_wide: bool) -> Number:
    """The code knows the factor that every batch has, which keeps accesses along the pixels wide."""
    return replace(size(images * per_image, is_wide), multiple=extent(per_image).multiple)


def place_count(window: Window) -> Number:
    per_image = window.flattened or math.prod(axis.places for axis in window.axes)
    return pixel_count(window.places // per_image, per_image, window.is_wide)


def is_nchw(image: Expr, dims: Shape) -> bool:
    """Whether the pixels of a channel lie closer together than the channels of a pixel, in its largest source."""
    views = [part.source.broadcast_to(dims) for part in image.subexpressions if isinstance(part, Load)]
    strides = max((view.strides for view in views), key=lambda steps: sum(map(bool, steps)), default=(0, 0))
    return any(0 < abs(step) < (abs(strides[1]) or math.inf) for step in strides[2:])


def window_arguments(window: Window, box: Box = Box()) -> dict[str, Any]:  # noqa: B008
    """Places are counted in boxes."""
    return {
        "axes": tuple(_axis_argument(axis, side, window.is_wide) for axis, side in zip(window.axes, box[1:])),
        "GROUPS": window.groups,
        "C_IN": window.c_in,
        "C_OUT": window.c_out,
        "FLIPPED": window.flipped,
    }


def _axis_argument(axis: Axis, box_side: int, is_wide: bool) -> Record:
    if axis == Axis():
        return Record("conv.kernels.windows.Axis", {"places": ONE})
    fields = {
        "places": divisor(cdiv(axis.places, box_side), is_wide),
        "sources": size(axis.sources),
        "targets": size(axis.targets),
        "live_phases": axis.live_phases,
        "gap": axis.gap,
        "inverse": -pow(axis.dilation * axis.gap // axis.phases, -1, axis.gap) % axis.gap,
    }
    return Record("conv.kernels.windows.Axis", vars(axis) | fields)


def source_space(window: Window, dims: Shape) -> Space:
    """A window's origin (3), a tap's distance from it (3), image and channel.

    Each spatial axis comes twice, so that the part of an address that a loop does not change is computed before it.
    """
    *spatial, images = _pixel_groups(window, len(dims))
    return Space(dims, *spatial, *spatial, images, [1], uniform=2 * len(spatial) + (not window.flattened))


def _pixel_groups(window: Window, rank: int) -> list[list[int]]:
    return [[], [], [], pixel_axes(rank)] if window.flattened else [*spatial_groups(rank), [0]]


def tma_image(window: Window, image: View | None, dims: Shape) -> View | None:
    """As (depth, height, width, image, channel)."""
    return tma_view(image, dims, [*_pixel_groups(window, len(dims)), [1]])


def folded_image(window: Window, image: View) -> View | None:
    """A `tma_image` in which a box can span a stride, if whole strides make up the image and its rows are packed.

    The place within a stride moves to the depth for the height, and to the channels for the width.
    """
    (_, height, width, images, channels), steps = image.dims, image.strides
    down, across = (axis.stride for axis in window.axes[1:])
    if down == across == 1 or window.axes[0] != Axis() or height % down or width % across or steps[2] != channels:
        return None
    dims = down, height // down, width // across, images, across * channels
    folded = replace(image, dims=dims, strides=(steps[1], down * steps[1], across * steps[2], *steps[3:]))
    return folded if folded.fits_descriptor(len(dims) - 1) else None


def box_descriptor(image: View, box: Box, channels: int, native: bool = True) -> Descriptor:
    """For a `tma_image`."""
    return Descriptor(image, (box.depth, box.height, box.width, box.images, channels), native, as_matrix=True)


def tma_view(view: View | None, dims: Shape, groups: list[list[int]]) -> View | None:
    """The view, broadcast to `dims`, with one axis for each group, if a TMA descriptor can describe that."""
    runs = [view.broadcast_to(dims).runs(group) or [(1, 1)] for group in groups] if view else []
    if view is None or any(len(run) > 1 for run in runs):
        return None
    sizes, steps = zip(*(run[0] for run in runs))
    flat = replace(view, dims=sizes, strides=steps)
    return flat if flat.fits_descriptor(len(groups) - 1) else None
