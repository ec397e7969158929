"""Where a convolution's window lies. There are always three spatial axes: depth, height and width.

Along an axis, target `place * phases + phase` meets a source at every `gap`-th tap from some first one. A tile keeps
to one phase, so the gradient of a strided convolution spends no work on the zeros between its sources.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl


class Axis(NamedTuple):
    """See `ir.windows.Axis`. All but the first three are compiled in."""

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
    """Minus the inverse of `dilation * gap // phases`, modulo `gap`."""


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
def end_of_split(first, per_split, count, NOT_EMPTY: tl.constexpr = True):
    """If the loop up to here could be skipped, the assembler might await each matrix instruction before the next."""
    end = tl.minimum(first + per_split, count)
    if NOT_EMPTY:
        tl.assume(first < end)
    return end


@triton.jit
def awaited(acc, true):
    """A use of the accumulator ends the step's matrix instructions, before the next step overwrites their registers."""
    return tl.where(true, acc, tl.zeros_like(acc))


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
def load_box(x, image, place, channel, BOX: tl.constexpr):
    """As (pixel, channel)."""
    box = x.load([place[0], place[1], place[2], image, channel])
    return box.reshape(BOX[0] * BOX[1] * BOX[2] * BOX[3], box.shape[4])


@triton.jit
def floor_divide(a, b):
    return (a - tl.where(a < 0, b - 1, 0)) // b


@triton.jit
def load_source(x, image, place, reach, channel, axes, BOX: tl.constexpr, FOLDED: tl.constexpr):
    """The box that a tap of these targets reads. FOLDED is 0, or the channels of an `addressing.folded_image`."""
    if FOLDED:
        down, across = floor_divide(reach[1], axes[1].stride), floor_divide(reach[2], axes[2].stride)
        source = reach[1] - down * axes[1].stride, place[1] + down, place[2] + across
        channel += (reach[2] - across * axes[2].stride) * FOLDED
    else:
        d, h, w = origin_of(place, axes)
        source = d + reach[0], h + reach[1], w + reach[2]
    return load_box(x, image, source, channel, BOX)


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
def tap_count(phase):
    return phase[0].taps * phase[1].taps * phase[2].taps


@triton.jit
def tap_along(index, phase, axis, FLIPPED: tl.constexpr):
    """`tap_at` for one axis, after what is left of the index."""
    most = (axis.taps + axis.gap - 1) // axis.gap
    # A phase has that many taps or one fewer, so both divisors are compiled in.
    rest = tl.where(phase.taps == most, index // most, index // tl.maximum(most - 1, 1))
    count = index - rest * phase.taps
    tap = phase.first_tap + count * axis.gap
    reach = phase.source + count * (axis.dilation // (axis.phases // axis.gap))
    return rest, axis.taps - 1 - tap if FLIPPED else tap, reach


@triton.jit
def tap_at(index, phase, axes, FLIPPED: tl.constexpr):
    """One of a phase's taps: where it is in the filter, and how far its source is from the window's origin."""
    rest, s, w = tap_along(index, phase[2], axes[2], FLIPPED)
    rest, r, h = tap_along(rest, phase[1], axes[1], FLIPPED)
    _, t, d = tap_along(rest, phase[0], axes[0], FLIPPED)
    return (t, r, s), (d, h, w)


@triton.jit
def flat_tap(tap, axes):
    return (tap[0] * axes[1].taps + tap[1]) * axes[2].taps + tap[2]


@triton.jit
def origin_of(place, axes):
    """Where a window would start without padding.

    The padding is left to the taps' distances. So an address stays at or above 0 if the compiler moves the part that
    all lanes share to the base, as it may for buffer loads.
    """
    return place[0] * axes[0].stride, place[1] * axes[1].stride, place[2] * axes[2].stride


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
    """Through a reader of `addressing.source_space`. Padding is zero, whatever a prologue would make of it."""
    ok = pixel_ok & channel_ok
    for at in tl.static_range(3):
        ok &= _within(origin[at] + reach[at], axes[at])
    d, h, w = origin
    return X(x, d, h, w, reach[0], reach[1], reach[2], image, channel, ok, True, True, True, True, True, True, True)
