"""Where a convolution's window lies. There are always three spatial axes, each a tuple from `gpu.windows.Axis`.

Along an axis, target `place * phases + phase` meets a source at every `gap`-th tap from some first one. A tile keeps
to one phase, so the gradient of a strided convolution spends no work on the zeros between its sources.
"""

import triton
import triton.language as tl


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
    rest, w = divide(index, axes[2][0])
    rest, h = divide(rest, axes[1][0])
    image, d = divide(rest, axes[0][0])
    return image, (d, h, w)


@triton.jit
def _phase(index, axis):
    taps, _, dilation, padding, phases, live_phases, gap, inverse = axis[3]
    phase = index % live_phases
    lead = (phase + phases - padding % phases) % phases
    first = lead // (phases // gap) * inverse % gap
    count = tl.where((lead + first * dilation) % phases == 0, (taps - first + gap - 1) // gap, 0)
    return index // live_phases, (phase, first, count, (phase + first * dilation - padding) // phases)


@triton.jit
def phase_of(index, axes):
    """What is left of the index; and for each axis the phase, its first tap, its count of taps and its first source."""
    rest, w = _phase(index, axes[2])
    rest, h = _phase(rest, axes[1])
    rest, d = _phase(rest, axes[0])
    return rest, (d, h, w)


@triton.jit
def tap_count(phase):
    return phase[0][2] * phase[1][2] * phase[2][2]


@triton.jit
def _tap(index, phase, axis, FLIPPED: tl.constexpr, TRIMMED: tl.constexpr):
    taps, _, dilation, _, phases, _, gap, _ = axis[3]
    _, first, count, _ = phase
    most = (taps + gap - 1) // gap
    if TRIMMED:
        rest = tl.where(
            most == 1, index, (tl.cast(index, tl.uint32) // tl.maximum(count, 1).to(tl.uint32)).to(tl.int32)
        )
    else:  # both divisors are compiled in
        rest = tl.where(count == most, index // most, index // tl.maximum(most - 1, 1))
    step = index - rest * count
    tap = first + step * gap
    return rest, taps - 1 - tap if FLIPPED else tap, step * (dilation // (phases // gap))


@triton.jit
def tap_at(index, phase, axes, FLIPPED: tl.constexpr, TRIMMED: tl.constexpr = False):
    """One of a phase's taps: where it is in the filter, and how far its source is from the window's origin."""
    rest, s, w = _tap(index, phase[2], axes[2], FLIPPED, TRIMMED)
    rest, r, h = _tap(rest, phase[1], axes[1], FLIPPED, TRIMMED)
    _, t, d = _tap(rest, phase[0], axes[0], FLIPPED, TRIMMED)
    return (t, r, s), (d, h, w)


@triton.jit
def flat_tap(tap, axes):
    return (tap[0] * axes[1][3][0] + tap[1]) * axes[2][3][0] + tap[2]


@triton.jit
def origin_of(place, phase, axes):
    """The source of a window's first tap."""
    return (
        place[0] * axes[0][3][1] + phase[0][3],
        place[1] * axes[1][3][1] + phase[1][3],
        place[2] * axes[2][3][1] + phase[2][3],
    )


@triton.jit
def target_of(place, phase, axes):
    return (
        place[0] * axes[0][3][4] + phase[0][0],
        place[1] * axes[1][3][4] + phase[1][0],
        place[2] * axes[2][3][4] + phase[2][0],
    )


@triton.jit
def pixel_of(image, target, axes):
    """A target's row-major number, and whether the image has such a target."""
    d, h, w = target
    inside = (d < axes[0][2]) & (h < axes[1][2]) & (w < axes[2][2])
    return ((image * axes[0][2] + d) * axes[1][2] + h) * axes[2][2] + w, inside


@triton.jit
def _within(source, axis):
    unsigned = source.to(tl.uint64 if source.dtype == tl.int64 else tl.uint32)  # a negative source becomes a large one
    return unsigned < tl.cast(axis[1], unsigned.dtype)


@triton.jit
def read_source(x, X: tl.constexpr, image, origin, reach, channel, pixel_ok, channel_ok, axes):
    """Through a reader of `gpu.windows.window_space`. Padding is zero, whatever a prologue would make of it."""
    ok = pixel_ok & channel_ok
    for axis in tl.static_range(3):
        ok &= _within(origin[axis] + reach[axis], axes[axis])
    d, h, w = origin
    return X(x, image, d, h, w, reach[0], reach[1], reach[2], channel, ok, True, True, True, True, True, True, True)


@triton.jit
def _trimmed(phase, origin, side, axis):
    _, _, dilation, _, phases, _, gap, _ = axis[3]
    own, first, count, source = phase
    step = dilation // (phases // gap)
    skipped = (tl.maximum(1 - side - origin, 0) + step - 1) // step
    reached = (tl.maximum(axis[1] - origin, 0) + step - 1) // step
    return own, first + skipped * gap, tl.maximum(tl.minimum(count, reached) - skipped, 0), source + skipped * step


@triton.jit
def trimmed(phase, origin, axes, BOX: tl.constexpr):
    """The phase without the taps at which a whole box of windows meets only padding."""
    return (
        _trimmed(phase[0], origin[0], BOX[1], axes[0]),
        _trimmed(phase[1], origin[1], BOX[2], axes[1]),
        _trimmed(phase[2], origin[2], BOX[3], axes[2]),
    )


@triton.jit
def box_at(index, axes, BOX: tl.constexpr):
    """The image and the place of a box's first pixel."""
    image, box = places_of(index, axes)
    return image * BOX[0], (box[0] * BOX[1], box[1] * BOX[2], box[2] * BOX[3])
