"""Convolutions of small groups, without the matrix units. A tile is BM strips by BN channels of many groups.

A strip is STRIP pixels, one below the other. One step takes the TAPS taps of a column of the filter, so each source
that it loads serves all of the strip's windows that hold it. With SWAP, the strips lie along the tile's last axis.
"""

import triton
import triton.language as tl

from .windows import (
    along,
    flat_tap,
    origin_of,
    phase_of,
    pixel_of,
    places_of,
    read_source,
    tap_along,
    tap_count,
    target_of,
)


@triton.jit
def _first_tap(index, phase, axes, FLIPPED: tl.constexpr, TAPS: tl.constexpr):
    """Like `windows.tap_at`, for the first of a step's taps."""
    rest, s, w = tap_along(index, phase[2], axes[2], FLIPPED)
    rest, r, h = tap_along(rest * TAPS, phase[1], axes[1], FLIPPED)
    _, t, d = tap_along(rest, phase[0], axes[0], FLIPPED)
    return (t, r, s), (d, h, w)


@triton.jit
def _read_column(
    x, X: tl.constexpr, image, origin, reach, channel, m_ok, n_ok, axes, LENGTH: tl.constexpr, ACC: tl.constexpr
):
    column = ()
    for down in tl.static_range(LENGTH):
        below = reach[0], reach[1] + down, reach[2]
        column += (read_source(x, X, image, origin, below, channel, m_ok, n_ok, axes).to(ACC),)
    return column


@triton.jit
def depthwise(
    x,
    X: tl.constexpr,
    w,
    W: tl.constexpr,
    y,
    Y: tl.constexpr,
    axes,
    strips,
    steps,
    GROUPS: tl.constexpr,
    C_IN: tl.constexpr,
    C_OUT: tl.constexpr,
    FLIPPED: tl.constexpr,
    STRIP: tl.constexpr,
    TAPS: tl.constexpr,
    STRIDE: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    SWAP: tl.constexpr,
    ACC: tl.constexpr,
    UNROLL: tl.constexpr,
):
    """The filter is read as (three taps, channel of the source's group, channel of the target)."""
    TILES_N: tl.constexpr = (GROUPS * C_OUT + BN - 1) // BN
    tile = tl.program_id(0).to(strips.dtype)
    row, phase = phase_of(tile // TILES_N, axes)
    m = row * BM + along(tl.arange(0, BM), SWAP)
    n = tile % TILES_N * BN + along(tl.arange(0, BN), not SWAP)
    m_ok, n_ok = m < strips, n < GROUPS * C_OUT
    image, strip = places_of(m, axes)
    place = strip[0], strip[1] * STRIP, strip[2]
    origin = origin_of(place, axes)
    accs = (tl.zeros((BN, BM) if SWAP else (BM, BN), ACC),) * STRIP
    for step in tl.range(0, tl.minimum(tap_count(phase) // TAPS * C_IN, steps), loop_unroll_factor=UNROLL):
        tap, reach = _first_tap(step // C_IN, phase, axes, FLIPPED, TAPS)
        channel = n // C_OUT * C_IN + step % C_IN
        column = _read_column(x, X, image, origin, reach, channel, m_ok, n_ok, axes, (STRIP - 1) * STRIDE + TAPS, ACC)
        for down in tl.static_range(TAPS):
            r = tap[1] - down if FLIPPED else tap[1] + down
            weights = W(w, tap[0], r, tap[2], step % C_IN, n, True, True, True, True, n_ok).to(ACC)
            sums = ()
            for at in tl.static_range(STRIP):
                sums += (accs[at] + column[at * STRIDE + down] * weights,)
            accs = sums
    d, h, across = target_of(place, phase, axes)
    for at in tl.static_range(STRIP):
        pixel, inside = pixel_of(image, (d, h + at, across), axes)
        Y(y, accs[at], 0, pixel, n, True, m_ok & inside, n_ok)


@triton.jit
def depthwise_wgrad(
    x,
    X: tl.constexpr,
    dy,
    DY: tl.constexpr,
    dw,
    DW: tl.constexpr,
    axes,
    strips,
    strips_per_split,
    GROUPS: tl.constexpr,
    C_IN: tl.constexpr,
    C_OUT: tl.constexpr,
    FLIPPED: tl.constexpr,
    STRIP: tl.constexpr,
    TAPS: tl.constexpr,
    STRIDE: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    SWAP: tl.constexpr,
    ACC: tl.constexpr,
    WHOLE: tl.constexpr,
):
    """A program sums the weights of one step over its split's strips, and writes (split, filter, tap and channel).

    The first WHOLE pixels of every strip are in the image.
    """
    TILES_N: tl.constexpr = (GROUPS * C_OUT + BN - 1) // BN
    tile, phase = phase_of(tl.program_id(0).to(strips.dtype), axes)
    steps = tap_count(phase) // TAPS * C_IN
    step, split = tile % steps, tile // steps // TILES_N
    n = tile // steps % TILES_N * BN + along(tl.arange(0, BN), not SWAP)
    n_ok, channel = n < GROUPS * C_OUT, n // C_OUT * C_IN + step % C_IN
    tap, reach = _first_tap(step // C_IN, phase, axes, FLIPPED, TAPS)
    accs = (tl.zeros((BN, BM) if SWAP else (BM, BN), ACC),) * TAPS
    first = split * strips_per_split
    for start in range(first, tl.minimum(first + strips_per_split, strips), BM):
        m = start + along(tl.arange(0, BM), SWAP)
        image, strip = places_of(m, axes)
        place = strip[0], strip[1] * STRIP, strip[2]
        origin, m_ok = origin_of(place, axes), m < strips
        column = _read_column(x, X, image, origin, reach, channel, m_ok, n_ok, axes, (STRIP - 1) * STRIDE + TAPS, ACC)
        gradients, insides = (), ()
        for at in tl.static_range(STRIP):  # all loads come first, so that they are in flight together
            pixel, inside = pixel_of(image, (place[0], place[1] + at, place[2]), axes)
            gradients += (DY(dy, pixel, n, m_ok & inside, n_ok),)
            insides += (inside,)
        for at in tl.static_range(STRIP):
            sums = ()
            for down in tl.static_range(TAPS):
                added = accs[down] + column[at * STRIDE + down] * gradients[at].to(ACC)
                # Past the image the gradient is 0, but the source may be real, and infinite.
                sums += (tl.where(insides[at], added, accs[down]) if at >= WHOLE else added,)
            accs = sums
    for down in tl.static_range(TAPS):
        r = tap[1] - down if FLIPPED else tap[1] + down
        weight = flat_tap((tap[0], r, tap[2]), axes) * C_IN + step % C_IN
        DW(dw, tl.sum(accs[down], 1 if SWAP else 0, keep_dims=True), split, n, weight + n * 0, True, n_ok, n_ok)
