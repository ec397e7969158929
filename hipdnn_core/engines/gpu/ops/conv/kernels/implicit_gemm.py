"""fprop and dgrad as an implicit GEMM: M counts target pixels, N their channels, and K taps and source channels.

The filter is read as (group, three taps, c_out, c_in), and results are written as (split, pixel, channel). With
SWAP the GEMM is transposed, which puts the pixels along the side that the matrix units take in one piece.

MERGED groups count as one, with a block-diagonal filter. Its zeros would turn one group's infinity or NaN into NaNs in
the others, so a tile that ends up with a NaN is computed again, a group at a time.
"""

import triton
import triton.language as tl

from ...gemm.kernels.mma import mma
from ...gemm.kernels.scheduling import remap_xcd
from .windows import (
    along,
    awaited,
    box_at,
    end_of_split,
    flat_tap,
    load_source,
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
def _step_at(step, C_IN: tl.constexpr, BK: tl.constexpr, INNER_TAPS: tl.constexpr):
    """A step's tap and first channel. K runs through INNER_TAPS taps for each BK channels, and with 0 the other way."""
    if INNER_TAPS:
        tap, run = step % INNER_TAPS, step // INNER_TAPS
    else:
        tap, run = step // ((C_IN + BK - 1) // BK), step % ((C_IN + BK - 1) // BK)
    return tap, tl.multiple_of(run * BK, BK)


@triton.jit
def _tap_and_channel(start, gemm_k, C_IN: tl.constexpr, BK: tl.constexpr, INNER_TAPS: tl.constexpr, LAST: tl.constexpr):
    """The tap and the channel of BK places along K, and which of them exist."""
    k = along(tl.arange(0, BK), LAST)
    if C_IN % BK == 0:
        tap, first = _step_at(start // BK, C_IN, BK, INNER_TAPS)
        channel, ok = first + k, True
    else:
        k += tl.multiple_of(start, BK)
        tap, channel, ok = k // C_IN, k % C_IN, k < gemm_k
    return tap, channel, ok


@triton.jit
def _passes(acc, MERGED: tl.constexpr, AGAIN: tl.constexpr):
    """How often the loop along K runs: first once for all groups, and AGAIN once for each if there is a NaN."""
    if AGAIN:
        total = tl.sum(acc)
        passes = tl.where(total != total, MERGED, 0)
    else:
        passes = 1
    return passes


@triton.jit
def _of_group(own, channel, CHANNELS: tl.constexpr, MERGED: tl.constexpr):
    return channel // (CHANNELS // MERGED) == own


@triton.jit
def _part(tile_m, split, splits):
    """The writer's first coordinate: where split-K keeps a partial result, or else a fused reduction a tile's total."""
    return tl.where(splits > 1, split, tile_m)


@triton.jit
def implicit_gemm(
    x,
    X: tl.constexpr,
    w,
    W: tl.constexpr,
    y,
    Y: tl.constexpr,
    axes,
    places,
    splits,
    k_per_split,
    GROUPS: tl.constexpr,
    C_IN: tl.constexpr,
    C_OUT: tl.constexpr,
    FLIPPED: tl.constexpr,
    INNER_TAPS: tl.constexpr,
    MERGED: tl.constexpr,
    PHASED: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    SWAP: tl.constexpr,
    ACC: tl.constexpr,
    PRECISION: tl.constexpr,
    PROMOTE: tl.constexpr,
    AWAIT: tl.constexpr,
    XCDS: tl.constexpr,
):
    """Any strides and prologues. K runs over taps and channels as one axis, so few channels waste nothing."""
    TILES_N: tl.constexpr = (C_OUT + BN - 1) // BN
    tile = remap_xcd(tl.program_id(0), tl.num_programs(0), XCDS).to(places.dtype)
    group = tile // TILES_N % GROUPS
    rest, phase = phase_of(tile // (TILES_N * GROUPS), axes)
    split = rest % splits
    m = rest // splits * BM + along(tl.arange(0, BM), SWAP)
    n = tile % TILES_N * BN + along(tl.arange(0, BN), not SWAP)
    m_ok, n_ok = m < places, n < C_OUT if C_OUT % BN else True
    image, place = places_of(m, axes)
    origin, gemm_k = origin_of(place, axes), tap_count(phase) * C_IN
    acc = tl.zeros((BN, BM) if SWAP else (BM, BN), ACC)
    first_k = split * k_per_split
    last_k = end_of_split(first_k, k_per_split, gemm_k, not PHASED)
    for AGAIN in tl.static_range(2 if MERGED > 1 else 1):
        for own in range(_passes(acc, MERGED, AGAIN)):
            part = tl.zeros_like(acc)
            for start in tl.range(first_k, last_k, BK, num_stages=1 if AGAIN else None):
                index, channel, ok = _tap_and_channel(start, gemm_k, C_IN, BK, INNER_TAPS, not SWAP)
                reach = tap_at(index, phase, axes, FLIPPED)[1]
                pixels = read_source(x, X, image, origin, reach, group * C_IN + channel, m_ok, ok, axes)
                if AGAIN:
                    pixels = tl.where(_of_group(own, channel, C_IN, MERGED), pixels, tl.zeros_like(pixels))
                index, channel, ok = _tap_and_channel(start, gemm_k, C_IN, BK, INNER_TAPS, SWAP)
                t, r, s = tap_at(index, phase, axes, FLIPPED)[0]
                weights = W(w, group, t, r, s, n, channel, n_ok & ok, True, True, True, True, True)
                if SWAP:
                    part = mma(weights, pixels, part, PRECISION, PROMOTE)
                else:
                    part = mma(pixels, weights, part, PRECISION, PROMOTE)
                if AWAIT:
                    part = awaited(part, start < last_k)
            acc = tl.where(_of_group(own, n, C_OUT, MERGED), part, acc) if AGAIN else part
    if PHASED:
        m, inside = pixel_of(image, target_of(place, phase, axes), axes)
        m_ok &= inside
    Y(y, acc, _part(tile // (TILES_N * GROUPS), split, splits), m, group * C_OUT + n, True, m_ok, n_ok)


@triton.jit
def _fetch_weights(w, tap, group, n, channel, BN: tl.constexpr, BK: tl.constexpr, K_MAJOR: tl.constexpr):
    if K_MAJOR:
        tile = w.load([group, tap, n, channel]).reshape(BN, BK).T
    else:
        tile = w.load([group, tap, channel, n]).reshape(BK, BN)
    return tile


@triton.jit
def _box_tile(tile, splits, axes, TILES_N: tl.constexpr, GROUPS: tl.constexpr, BOX: tl.constexpr):
    rest = tl.cast(tile, tl.int32) // (TILES_N * GROUPS)
    rest, phase = phase_of(rest, axes)
    image, place = box_at(rest // splits, axes, BOX)
    return tile % TILES_N, tile // TILES_N % GROUPS, phase, rest % splits, image, place


@triton.jit
def implicit_gemm_tma(
    x,
    w,
    y,
    Y: tl.constexpr,
    out,
    axes,
    tiles,
    splits,
    steps_per_split,
    GROUPS: tl.constexpr,
    C_IN: tl.constexpr,
    C_OUT: tl.constexpr,
    FLIPPED: tl.constexpr,
    INNER_TAPS: tl.constexpr,
    MERGED: tl.constexpr,
    BOX: tl.constexpr,
    FOLDED: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    K_MAJOR: tl.constexpr,
    SWAP: tl.constexpr,
    PERSISTENT: tl.constexpr,
    ACC: tl.constexpr,
    PRECISION: tl.constexpr,
    PROMOTE: tl.constexpr,
):
    """TMA fetches a box of pixels for each tap, and its zero fill is the padding.

    A PERSISTENT program takes many tiles, and its loads run ahead into the next. With the descriptor `out`, Y only
    computes the result, and TMA stores it.
    """
    BM: tl.constexpr = BOX[0] * BOX[1] * BOX[2] * BOX[3]
    TILES_N: tl.constexpr = (C_OUT + BN - 1) // BN
    STEPS: tl.constexpr = (C_IN + BK - 1) // BK
    # The epilogue counts tiles by itself, or the pipeline would have to carry its coordinates through every stage.
    finished = tl.program_id(0) - tl.num_programs(0)
    tl.assume(steps_per_split > 0)
    turns = tl.cdiv(tiles - tl.program_id(0), tl.num_programs(0))
    for turn in tl.range(turns if PERSISTENT else 1, flatten=PERSISTENT):
        tile = tl.program_id(0) + turn * tl.num_programs(0)
        tile_n, group, phase, split, image, place = _box_tile(tile, splits, axes, TILES_N, GROUPS, BOX)
        acc = tl.zeros((BN, BM) if SWAP else (BM, BN), ACC)
        first_step, steps = split * steps_per_split, steps_per_split
        if not PERSISTENT:
            steps = tl.minimum(tap_count(phase) * STEPS - first_step, steps)
        for AGAIN in tl.static_range(2 if MERGED > 1 else 1):
            for own in range(_passes(acc, MERGED, AGAIN)):
                part = tl.zeros_like(acc)
                for step in tl.range(steps, num_stages=1 if AGAIN else None):
                    index, channel = _step_at(first_step + step, C_IN, BK, INNER_TAPS)
                    tap, reach = tap_at(index, phase, axes, FLIPPED)
                    pixels = load_source(x, image, place, reach, group * C_IN + channel, axes, BOX, FOLDED)
                    if AGAIN:
                        is_own = _of_group(own, channel + tl.arange(0, BK)[None, :], C_IN, MERGED)
                        pixels = tl.where(is_own, pixels, tl.zeros_like(pixels))
                    weights = _fetch_weights(w, flat_tap(tap, axes), group, tile_n * BN, channel, BN, BK, K_MAJOR)
                    if SWAP:
                        part = mma(weights.T, pixels.T, part, PRECISION, PROMOTE)
                    else:
                        part = mma(pixels, weights, part, PRECISION, PROMOTE)
                if AGAIN:
                    is_own = _of_group(own, tile_n * BN + along(tl.arange(0, BN), not SWAP), C_OUT, MERGED)
                    part = tl.where(is_own, part, acc)
                acc = part
        finished += tl.num_programs(0)
        tile_n, group, phase, split, image, place = _box_tile(finished, splits, axes, TILES_N, GROUPS, BOX)
        d, h, left = place
        row, n = along(tl.arange(0, BM), SWAP), tile_n * BN + along(tl.arange(0, BN), not SWAP)
        images, row = image + row % BOX[0], row // BOX[0]
        places = d + row // (BOX[2] * BOX[3]) % BOX[1], h + row // BOX[3] % BOX[2], left + row % BOX[3]
        pixel, inside = pixel_of(images, target_of(places, phase, axes), axes)
        inside &= images < x.shape[3]
        number = _part(finished // (TILES_N * GROUPS), split, splits)
        value = Y(y, acc, number, pixel, group * C_OUT + n, True, inside, n < C_OUT)
        if out is not None:
            stored = (value.T if SWAP else value).reshape(out.block_shape)
            out.store([d, h, left, image, group * C_OUT + tile_n * BN], stored)
