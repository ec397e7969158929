"""A convolution's geometry in the form that its kernels take. `kernels.windows` is the other half."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .....graph.layout import Shape
from .....graph.types import DataType
from .....ops.convolution import MAX_SPATIAL_DIMS, Geometry
from ...codegen.accessors import Space
from ...ir.expressions import Expr, Load
from ...ir.launch import Descriptor, Record
from ...ir.scalars import Number, cdiv, extent, size
from ...ir.views import INT32_LIMIT, View

ONE = 1, 1, 0
"""The divisor 1, compiled in."""


def divisor(count: int, is_wide: bool) -> tuple[Any, ...]:
    """For `kernels.windows.divide`, which is exact for every index below 2^31."""
    shift = 31 + max(count - 1, 0).bit_length()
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


def is_planar(image: Expr, dims: Shape) -> bool:
    """Whether the pixels of a channel lie closer together than the channels of a pixel, in its largest source."""
    views = [part.source.broadcast_to(dims) for part in image.subexpressions if isinstance(part, Load)]
    strides = max((view.strides for view in views), key=lambda steps: sum(map(bool, steps)), default=(0, 0))
    return any(0 < abs(step) < (abs(strides[1]) or math.inf) for step in strides[2:])


@dataclass(frozen=True)
class Axis:
    """Target `t` and tap `r` meet source (t * stride + r * dilation - padding) / phases, where that is whole."""

    sources: int = 1
    targets: int = 1
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    padding: int = 0
    phases: int = 1

    @property
    def places(self) -> int:
        """The targets of one phase."""
        return cdiv(self.targets, self.phases)

    @property
    def live_phases(self) -> int:
        return min(self.phases, self.targets)

    @property
    def gap(self) -> int:
        """From one tap of a phase to its next."""
        return self.phases // math.gcd(self.phases, self.dilation)

    @property
    def is_dense(self) -> bool:
        """Whether neighbouring targets meet neighbouring sources."""
        return self.stride == self.phases == 1

    def argument(self, side: int, is_wide: bool) -> Record:
        """Places are counted in runs of `side`."""
        if self == Axis():
            return Record("conv.kernels.windows.Axis", {"places": ONE})
        fields = {
            "places": divisor(cdiv(self.places, side), is_wide),
            "sources": size(self.sources),
            "targets": size(self.targets),
            "live_phases": self.live_phases,
            "gap": self.gap,
            "inverse": -pow(self.dilation * self.gap // self.phases, -1, self.gap) % self.gap,
        }
        return Record("conv.kernels.windows.Axis", vars(self) | fields)


class Box(NamedTuple):
    """The sides of a block of pixels."""

    images: int = 1
    depth: int = 1
    height: int = 1
    width: int = 1

    def of(self, image: View, channels: int, native: bool = True) -> Descriptor:
        return Descriptor(image, (self.depth, self.height, self.width, self.images, channels), native)


@dataclass(frozen=True)
class Window:
    """Each target pixel gets, in each group, `columns` sums over the taps and over `depth` channels of the source.

    A data gradient is such a sum too, with the filter reversed and the stride turned into phases.
    """

    batch: int
    groups: int
    depth: int
    columns: int
    axes: tuple[Axis, ...]
    flipped: bool
    flattened: int = 0
    """Where each target meets only its own pixel, every pixel counts as an image. This is how many an image has."""

    @classmethod
    def of(cls, g: Geometry, backward: bool = False) -> "Window":
        axes = [Axis()] * (MAX_SPATIAL_DIMS - len(g.in_size))
        for inputs, outputs, taps, stride, dilation, padding in zip(
            g.in_size, g.out_size, g.filter_size, g.stride, g.dilation, g.padding
        ):
            if backward:
                axes.append(Axis(outputs, inputs, taps, 1, dilation, (taps - 1) * dilation - padding, stride))
            else:
                axes.append(Axis(inputs, outputs, taps, stride, dilation, padding))
        channels = (g.out_channels, g.in_channels) if backward else (g.in_channels, g.out_channels)
        if all(axis == Axis(axis.sources, axis.sources, dilation=axis.dilation) for axis in axes):
            pixels = math.prod(g.in_size)
            return cls(g.batch * pixels, g.groups, *channels, (Axis(),) * len(axes), False, pixels)
        return cls(g.batch, g.groups, *channels, tuple(axes), g.flipped != backward)

    @property
    def taps(self) -> int:
        return math.prod(axis.taps for axis in self.axes)

    @property
    def phases(self) -> int:
        return math.prod(axis.live_phases for axis in self.axes)

    @property
    def is_phased(self) -> bool:
        return any(axis.phases > 1 for axis in self.axes)

    @property
    def places(self) -> int:
        """The target pixels of one phase."""
        return self.batch * math.prod(axis.places for axis in self.axes)

    @property
    def pixels(self) -> int:
        return self.batch * math.prod(axis.targets for axis in self.axes)

    @property
    def longest_sum(self) -> int:
        return self.depth * math.prod(cdiv(axis.taps, axis.gap) for axis in self.axes)

    @property
    def is_wide(self) -> bool:
        """Whether coordinates need 64 bits."""
        spans = [
            max(axis.sources, axis.targets * axis.stride + axis.taps * axis.dilation + abs(axis.padding), axis.gap**2)
            for axis in self.axes
        ]
        channels = self.groups * max(self.depth, self.columns)
        return max(self.places * self.phases, self.taps * channels, *spans) >= INT32_LIMIT // 2

    def arguments(self, box: Box = Box()) -> dict[str, Any]:  # noqa: B008
        return {
            "axes": tuple(axis.argument(side, self.is_wide) for axis, side in zip(self.axes, box[1:])),
            "GROUPS": self.groups,
            "DEPTH": self.depth,
            "COLUMNS": self.columns,
            "FLIPPED": self.flipped,
        }

    @property
    def places_argument(self) -> Number:
        per_image = self.flattened or self.places // self.batch
        return pixel_count(self.places // per_image, per_image, self.is_wide)

    def space(self, dims: Shape) -> Space:
        """A window's origin (3), a tap's distance from it (3), image and channel.

        Each spatial axis comes twice, so that the part of an address that a loop does not change is computed before it.
        """
        *spatial, images = self._pixel_groups(len(dims))
        return Space(dims, *spatial, *spatial, images, [1], uniform=2 * len(spatial) + (not self.flattened))

    def described(self, image: View | None, dims: Shape) -> View | None:
        """As (depth, height, width, image, channel), so that a box of one pixel in many images is a plain matrix."""
        return described(image, dims, [*self._pixel_groups(len(dims)), [1]])

    def _pixel_groups(self, rank: int) -> list[list[int]]:
        return [[], [], [], pixel_axes(rank)] if self.flattened else [*spatial_groups(rank), [0]]

    def box_of(self, pixels: int) -> Box:
        """A box of that many pixels, a power of two: as large in the image as divides it, and the rest along the batch.

        The batch has no say, so a new one costs no compile. A box cannot span a stride.
        """
        sides = []
        for axis in reversed(self.axes):
            side = 1
            while axis.is_dense and 2 * side <= pixels and -axis.places % (2 * side) <= axis.places // 32:
                side *= 2
            sides.append(side)
            pixels //= side
        return Box(pixels, *reversed(sides))

    def box_count(self, box: Box) -> int:
        """In one phase."""
        return math.prod(map(cdiv, (self.batch, *(axis.places for axis in self.axes)), box))


def described(view: View | None, dims: Shape, groups: list[list[int]]) -> View | None:
    """The view, broadcast to `dims`, with one axis for each group, if a tensor descriptor can describe that."""
    runs = [view.broadcast_to(dims).runs(group) or [(1, 1)] for group in groups] if view else []
    if view is None or any(len(run) > 1 for run in runs):
        return None
    sizes, steps = zip(*(run[0] for run in runs))
    flat = replace(view, dims=sizes, strides=steps)
    return flat if flat.fits_descriptor(len(groups) - 1) else None
