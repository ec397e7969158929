"""A convolution's geometry in the one form that fprop, dgrad and wgrad share."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

from ....ops.convolution import MAX_SPATIAL_DIMS, Geometry
from .scalars import cdiv
from .views import INT32_LIMIT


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

    @property
    def is_pointwise(self) -> bool:
        """Whether each target meets its own source and no other."""
        return self.is_dense and self.taps == 1 and self.padding == 0 and self.sources == self.targets


class Box(NamedTuple):
    """The sides of a block of pixels."""

    images: int = 1
    depth: int = 1
    height: int = 1
    width: int = 1


@dataclass(frozen=True)
class Window:
    """In each group, a target pixel gets `c_out` sums over the taps and over `c_in` channels of the source.

    In fprop and wgrad the source is X and the target Y. In dgrad they are dY and dX: the filter is reversed, and the
    stride turns into phases.
    """

    batch: int
    groups: int
    c_in: int
    c_out: int
    axes: tuple[Axis, ...]
    """Always depth, height and width."""
    flipped: bool
    is_dgrad: bool = False
    flattened: int = 0
    """A 1 x 1 convolution is a plain GEMM, and each pixel counts as an image. This is how many a real image has."""
    merged: int = 1
    """How many of the filter's groups count as one here."""

    @classmethod
    def of(cls, g: Geometry, is_dgrad: bool = False) -> Self:
        axes = [Axis()] * (MAX_SPATIAL_DIMS - len(g.in_size))
        for inputs, outputs, taps, stride, dilation, padding in zip(
            g.in_size, g.out_size, g.filter_size, g.stride, g.dilation, g.padding
        ):
            if is_dgrad:
                axes.append(Axis(outputs, inputs, taps, 1, dilation, (taps - 1) * dilation - padding, stride))
            else:
                axes.append(Axis(inputs, outputs, taps, stride, dilation, padding))
        channels = (g.out_channels, g.in_channels) if is_dgrad else (g.in_channels, g.out_channels)
        if all(axis.is_pointwise for axis in axes):
            pixels = math.prod(g.in_size)
            return cls(g.batch * pixels, g.groups, *channels, (Axis(),) * len(axes), False, is_dgrad, pixels)
        return cls(g.batch, g.groups, *channels, tuple(axes), g.flipped != is_dgrad, is_dgrad)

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
    def has_equal_phases(self) -> bool:
        """Whether all have as many taps."""
        return all(axis.gap == axis.phases and axis.taps % axis.phases == 0 for axis in self.axes)

    @property
    def places(self) -> int:
        """The target pixels of one phase."""
        return self.batch * math.prod(axis.places for axis in self.axes)

    @property
    def pixels(self) -> int:
        return self.batch * math.prod(axis.targets for axis in self.axes)

    @property
    def longest_sum(self) -> int:
        """K of the implicit GEMM, in the phase with the most taps."""
        return self.c_in * math.prod(cdiv(axis.taps, axis.gap) for axis in self.axes)

    @property
    def is_wide(self) -> bool:
        """Whether coordinates need 64 bits."""
        reaches = [axis.targets * axis.stride + axis.taps * axis.dilation + abs(axis.padding) for axis in self.axes]
        spans = [max(axis.sources, axis.gap**2) for axis in self.axes]
        channels = self.groups * max(self.c_in, self.c_out)
        return max(self.places * self.phases, self.taps * channels, *reaches, *spans) >= INT32_LIMIT // 2

    def box_count(self, box: Box) -> int:
        """In one phase."""
        return math.prod(map(cdiv, (self.batch, *(axis.places for axis in self.axes)), box))
