"""Convolution and its data gradient, as products of target pixels (rows) by channels (columns).

The filter is read as (group, three taps, column, channel), and results are written as (split, pixel, channel). With
SWAP the product is transposed, which puts the pixels along the side that the matrix units take in one piece.
"""

import triton
import triton.language as tl

from ...gemm.kernels.common import across_dies, multiply
from .windows import (
    along,
    box_at,
    flat_tap,
    origin_of,
    phase_of,
    pixel_of,
    places_of,
    read_source,
    tap_at,
    tap_count,
    target_of,
)


@triton.jit
def _term(start, terms, DEPTH: tl.constexpr, BK: tl.constexpr, LAST: tl.constexpr):
    """The tap and the channel of BK terms of the sum, and which of them exist."""
    k = along(tl.arange(0, BK), LAST)
    if DEPTH % BK == 0:
        tap, channel, ok = start // DEPTH, tl.multiple_of(start % DEPTH, BK) + k, True
    else:
        k += tl.multiple_of(start, BK)
        tap, channel, ok = k // DEPTH, k % DEPTH, k < terms
    return tap, channel, ok


@triton.jit
def convolve(
    x,
    X: tl.constexpr,
    w,
    W: tl.constexpr,
    y,
    Y: tl.constexpr,
    axes,
    places,
    splits,
    chunk,
    GROUPS: tl.constexpr,
    DEPTH: tl.constexpr,
    COLUMNS: tl.constexpr,
    FLIPPED: tl.constexpr,
    PHASED: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    SWAP: tl.constexpr,
    TOTAL: tl.constexpr,
    PRECISION: tl.constexpr,
    PROMOTE: tl.constexpr,
    DIES: tl.constexpr,
):
    """Any strides and prologues. The sum runs over taps and channels as one axis, so few channels waste nothing."""
    ACROSS: tl.constexpr = (COLUMNS + BN - 1) // BN
    tile = across_dies(tl.program_id(0), tl.num_programs(0), DIES).to(places.dtype)
    group = tile // ACROSS % GROUPS
    rest, phase = phase_of(tile // (ACROSS * GROUPS), axes)
    split = rest % splits
    m = rest // splits * BM + along(tl.arange(0, BM), SWAP)
    n = tile % ACROSS * BN + along(tl.arange(0, BN), not SWAP)
    m_ok, n_ok = m < places, n < COLUMNS if COLUMNS % BN else True
    image, place = places_of(m, axes)
    origin, terms = origin_of(place, phase, axes), tap_count(phase) * DEPTH
    total = tl.zeros((BN, BM) if SWAP else (BM, BN), TOTAL)
    for start in range(split * chunk, tl.minimum(split * chunk + chunk, terms), BK):
        index, channel, ok = _term(start, terms, DEPTH, BK, not SWAP)
        reach = tap_at(index, phase, axes, FLIPPED)[1]
        pixels = read_source(x, X, image, origin, reach, group * DEPTH + channel, m_ok, ok, axes)
        index, channel, ok = _term(start, terms, DEPTH, BK, SWAP)
        t, r, s = tap_at(index, phase, axes, FLIPPED)[0]
        weights = W(w, group, t, r, s, n, channel, n_ok & ok, True, True, True, True, True)
        if SWAP:
            total = multiply(weights, pixels, total, PRECISION, PROMOTE)
        else:
            total = multiply(pixels, weights, total, PRECISION, PROMOTE)
    if PHASED:
        m, inside = pixel_of(image, target_of(place, phase, axes), axes)
        m_ok &= inside
    Y(y, total, split, m, group * COLUMNS + n, True, m_ok, n_ok)


@triton.jit
def _fetch_weights(filters, tap, group, column, channel, BN: tl.constexpr, BK: tl.constexpr, BY_COLUMN: tl.constexpr):
    if BY_COLUMN:
        tile = filters.load([group, tap, column, channel]).reshape(BN, BK).T
    else:
        tile = filters.load([group, tap, channel, column]).reshape(BK, BN)
    return tile


@triton.jit
def _box_tile(tile, axes, ACROSS: tl.constexpr, GROUPS: tl.constexpr, BOX: tl.constexpr):
    image, place = box_at(tl.cast(tile, tl.int32) // (ACROSS * GROUPS), axes, BOX)
    return tile % ACROSS, tile // ACROSS % GROUPS, image, place


@triton.jit
def copied_convolve(
    x,
    w,
    y,
    Y: tl.constexpr,
    out,
    axes,
    tiles,
    GROUPS: tl.constexpr,
    DEPTH: tl.constexpr,
    COLUMNS: tl.constexpr,
    FLIPPED: tl.constexpr,
    BOX: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    BY_COLUMN: tl.constexpr,
    SWAP: tl.constexpr,
    TOTAL: tl.constexpr,
    PRECISION: tl.constexpr,
    PROMOTE: tl.constexpr,
):
    """The copy engine fetches a box of pixels for each tap, and its zero fill is the padding.

    Each program takes many tiles, and its loads run ahead into the next. With the descriptor `out`, Y only computes
    the result, and the copy engine stores it.
    """
    BM: tl.constexpr = BOX[0] * BOX[1] * BOX[2] * BOX[3]
    ACROSS: tl.constexpr = (COLUMNS + BN - 1) // BN
    STEPS: tl.constexpr = (DEPTH + BK - 1) // BK
    phase = phase_of(tl.program_id(0), axes)[1]
    # The epilogue counts tiles by itself, or the pipeline would have to carry its coordinates through every stage.
    finished = tl.program_id(0) - tl.num_programs(0)
    for tile in tl.range(tl.program_id(0), tiles, tl.num_programs(0), flatten=True):
        column, group, image, place = _box_tile(tile, axes, ACROSS, GROUPS, BOX)
        d, h, left = origin_of(place, phase, axes)
        total = tl.zeros((BN, BM) if SWAP else (BM, BN), TOTAL)
        for step in range(tap_count(phase) * STEPS):
            index, channel = step // STEPS, step % STEPS * BK
            tap, reach = tap_at(index, phase, axes, FLIPPED)
            at = [d + reach[0], h + reach[1], left + reach[2], image, group * DEPTH + channel]
            pixels = x.load(at).reshape(BM, BK)
            weights = _fetch_weights(w, flat_tap(tap, axes), group, column * BN, channel, BN, BK, BY_COLUMN)
            if SWAP:
                total = multiply(weights.T, pixels.T, total, PRECISION, PROMOTE)
            else:
                total = multiply(pixels, weights, total, PRECISION, PROMOTE)
        finished += tl.num_programs(0)
        column, group, image, place = _box_tile(finished, axes, ACROSS, GROUPS, BOX)
        d, h, left = place
        row, n = along(tl.arange(0, BM), SWAP), column * BN + along(tl.arange(0, BN), not SWAP)
        images, row = image + row % BOX[0], row // BOX[0]
        target = d + row // (BOX[2] * BOX[3]) % BOX[1], h + row // BOX[3] % BOX[2], left + row % BOX[3]
        pixel, inside = pixel_of(images, target, axes)
        value = Y(y, total, 0, pixel, group * COLUMNS + n, True, inside & (images < x.shape[3]), n < COLUMNS)
        if out is not None:
            stored = (value.T if SWAP else value).reshape(BOX[1], BOX[2], BOX[3], BOX[0], BN)
            out.store([d, h, left, image, group * COLUMNS + column * BN], stored)
