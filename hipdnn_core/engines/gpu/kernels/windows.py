"""Where a convolution's window lies. There are always three spatial axes: depth, height and width.

Along an axis, target `place * phases + phase` meets a source at every `gap`-th tap from some first one. A tile keeps
to one phase, so the gradient of a strided convolution spends no work on the zeros between its sources.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl


class Axis(NamedTuple):
    """See `gpu.windows.Axis`. All but the first three are compiled in."""

    places: Any
    """A divisor."""
    sources: Any = 1
    targets: Any = 1
    taps: Any = 1
    stride: Any = 1
    dilation: Any = 1
    padding: Any = 0
    phases: Any = 1
    live_phases: Any = 1
    gap: Any = 1
    inverse: Any = 0
    """Moving on by this many taps moves a window's source back by the least that a tap can."""


class Phase(NamedTuple):
    number: Any
    first_tap: Any
    taps: Any
    source: Any
    """That of its first target at its first tap."""


@triton.jit
def along(index, LAST: tl.constexpr):
    return index[None, :] if LAST else index[:, None]


@triton.jit
def divide(index, divisor):
    """Quotient and remainder. In 32 bits, a multiplication and a shift do for a divisor that is not compiled in."""
    count, factor, shift = divisor
    if index.dtype == tl.int64:
        quotient = index // count
    else:
        quotient = ((index.to(tl.uint32).to(tl.uint64) * factor) >> shift).to(tl.int32)
    return quotient, index - quotient * count


@triton.jit
def places_of(index, axes):
    """The image, and the place along each axis."""
    rest, w = divide(index, axes[2].places)
    rest, h = divide(rest, axes[1].places)
    image, d = divide(rest, axes[0].places)
    return image, (d, h, w)


@triton.jit
def box_at(index, axes, BOX: tl.constexpr):
    """The image and the place of a box's first pixel."""
    image, box = places_of(index, axes)
    return image * BOX[0], (box[0] * BOX[1], box[1] * BOX[2], box[2] * BOX[3])


@triton.jit
def _phase(index, axis):
    number = index % axis.live_phases
    lead = (number + axis.phases - axis.padding % axis.phases) % axis.phases
    first = lead // (axis.phases // axis.gap) * axis.inverse % axis.gap
    meets = (lead + first * axis.dilation) % axis.phases == 0
    taps = tl.where(meets, (axis.taps - first + axis.gap - 1) // axis.gap, 0)
    return index // axis.live_phases, Phase(
        number, first, taps, (number + first * axis.dilation - axis.padding) // axis.phases
    )


@triton.jit
def phase_of(index, axes):
    """What is left of the index, and the phase along each axis."""
    rest, w = _phase(index, axes[2])
    rest, h = _phase(rest, axes[1])
    rest, d = _phase(rest, axes[0])
    return rest, (d, h, w)


@triton.jit
def _step(axis):
    """From the source of one of a phase's taps to that of the next."""
    return axis.dilation // (axis.phases // axis.gap)


@triton.jit
def _trimmed(phase, origin, side, axis):
    skipped = tl.cdiv(tl.maximum(1 - side - origin, 0), _step(axis))
    reached = tl.cdiv(tl.maximum(axis.sources - origin, 0), _step(axis))
    taps = tl.maximum(tl.minimum(phase.taps, reached) - skipped, 0)
    return Phase(phase.number, phase.first_tap + skipped * axis.gap, taps, phase.source + skipped * _step(axis))


@triton.jit
def trimmed(phase, origin, axes, BOX: tl.constexpr):
    """The phase without the taps at which a whole box of windows meets only padding."""
    return (
        _trimmed(phase[0], origin[0], BOX[1], axes[0]),
        _trimmed(phase[1], origin[1], BOX[2], axes[1]),
        _trimmed(phase[2], origin[2], BOX[3], axes[2]),
    )


@triton.jit
def tap_count(phase):
    return phase[0].taps * phase[1].taps * phase[2].taps


@triton.jit
def _tap(index, phase, axis, FLIPPED: tl.constexpr, TRIMMED: tl.constexpr):
    most = (axis.taps + axis.gap - 1) // axis.gap
    if TRIMMED:
        rest = tl.cast(index, tl.uint32) // tl.maximum(phase.taps, 1).to(tl.uint32)
        rest = tl.where(most == 1, index, rest.to(tl.int32))
    else:  # both divisors are compiled in
        rest = tl.where(phase.taps == most, index // most, index // tl.maximum(most - 1, 1))
    count = index - rest * phase.taps
    tap = phase.first_tap + count * axis.gap
    return rest, axis.taps - 1 - tap if FLIPPED else tap, count * _step(axis)


@triton.jit
def tap_at(index, phase, axes, FLIPPED: tl.constexpr, TRIMMED: tl.constexpr = False):
    """One of a phase's taps: where it is in the filter, and how far its source is from the window's origin."""
    rest, s, w = _tap(index, phase[2], axes[2], FLIPPED, TRIMMED)
    rest, r, h = _tap(rest, phase[1], axes[1], FLIPPED, TRIMMED)
    _, t, d = _tap(rest, phase[0], axes[0], FLIPPED, TRIMMED)
    return (t, r, s), (d, h, w)


@triton.jit
def flat_tap(tap, axes):
    return (tap[0] * axes[1].taps + tap[1]) * axes[2].taps + tap[2]


@triton.jit
def origin_of(place, phase, axes):
    """The source of a window's first tap."""
    return (
        place[0] * axes[0].stride + phase[0].source,
        place[1] * axes[1].stride + phase[1].source,
        place[2] * axes[2].stride + phase[2].source,
    )


@triton.jit
def target_of(place, phase, axes):
    return (
        place[0] * axes[0].phases + phase[0].number,
        place[1] * axes[1].phases + phase[1].number,
        place[2] * axes[2].phases + phase[2].number,
    )


@triton.jit
def pixel_of(image, target, axes):
    """A target's row-major number, and whether the image has such a target."""
    d, h, w = target
    inside = (d < axes[0].targets) & (h < axes[1].targets) & (w < axes[2].targets)
    return ((image * axes[0].targets + d) * axes[1].targets + h) * axes[2].targets + w, inside


@triton.jit
def _within(source, axis):
    unsigned = source.to(tl.uint64 if source.dtype == tl.int64 else tl.uint32)  # a negative source becomes a large one
    return unsigned < tl.cast(axis.sources, unsigned.dtype)


@triton.jit
def read_source(x, X: tl.constexpr, image, origin, reach, channel, pixel_ok, channel_ok, axes):
    """Through a reader of `gpu.windows.Window.space`. Padding is zero, whatever a prologue would make of it."""
    ok = pixel_ok & channel_ok
    for at in tl.static_range(3):
        ok &= _within(origin[at] + reach[at], axes[at])
    d, h, w = origin
    return X(x, d, h, w, reach[0], reach[1], reach[2], image, channel, ok, True, True, True, True, True, True, True)
