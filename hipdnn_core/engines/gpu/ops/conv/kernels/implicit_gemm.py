"""fprop and dgrad as an implicit GEMM: M counts target pixels, N their channels, and K taps and source channels.

The filter is read as (group, three taps, c_out, c_in), and results are written as (split, pixel, channel). With
SWAP the GEMM is transposed, which puts the pixels along the side that the matrix units take in one piece.
"""

import triton
import triton.language as tl

from ...gemm.kernels.mma import mma
from ...gemm.kernels.scheduling import remap_xcd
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
def _tap_and_channel(start, gemm_k, C_IN: tl.constexpr, BK: tl.constexpr, LAST: tl.constexpr):
    """The tap and the channel of BK places along K, and which of them exist."""
    k = along(tl.arange(0, BK), LAST)
    if C_IN % BK == 0:
        tap, channel, ok = start // C_IN, tl.multiple_of(start % C_IN, BK) + k, True
    else:
        k += tl.multiple_of(start, BK)
        tap, channel, ok = k // C_IN, k % C_IN, k < gemm_k
    return tap, channel, ok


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
    PHASED: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    SWAP: tl.constexpr,
    ACC: tl.constexpr,
    PRECISION: tl.constexpr,
    PROMOTE: tl.constexpr,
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
    origin, gemm_k = origin_of(place, phase, axes), tap_count(phase) * C_IN
    acc = tl.zeros((BN, BM) if SWAP else (BM, BN), ACC)
    for start in range(split * k_per_split, tl.minimum(split * k_per_split + k_per_split, gemm_k), BK):
        index, channel, ok = _tap_and_channel(start, gemm_k, C_IN, BK, not SWAP)
        reach = tap_at(index, phase, axes, FLIPPED)[1]
        pixels = read_source(x, X, image, origin, reach, group * C_IN + channel, m_ok, ok, axes)
        index, channel, ok = _tap_and_channel(start, gemm_k, C_IN, BK, SWAP)
        t, r, s = tap_at(index, phase, axes, FLIPPED)[0]
        weights = W(w, group, t, r, s, n, channel, n_ok & ok, True, True, True, True, True)
        if SWAP:
            acc = mma(weights, pixels, acc, PRECISION, PROMOTE)
        else:
            acc = mma(pixels, weights, acc, PRECISION, PROMOTE)
    if PHASED:
        m, inside = pixel_of(image, target_of(place, phase, axes), axes)
        m_ok &= inside
    Y(y, acc, split, m, group * C_OUT + n, True, m_ok, n_ok)


@triton.jit
def _fetch_weights(w, tap, group, n, channel, BN: tl.constexpr, BK: tl.constexpr, K_MAJOR: tl.constexpr):
    if K_MAJOR:
        tile = w.load([group, tap, n, channel]).reshape(BN, BK).T
    else:
        tile = w.load([group, tap, channel, n]).reshape(BK, BN)
    return tile


@triton.jit
def _box_tile(tile, axes, TILES_N: tl.constexpr, GROUPS: tl.constexpr, BOX: tl.constexpr):
    image, place = box_at(tl.cast(tile, tl.int32) // (TILES_N * GROUPS), axes, BOX)
    return tile % TILES_N, tile // TILES_N % GROUPS, image, place


@triton.jit
def implicit_gemm_tma(
    x,
    w,
    y,
    Y: tl.constexpr,
    out,
    axes,
    tiles,
    GROUPS: tl.constexpr,
    C_IN: tl.constexpr,
    C_OUT: tl.constexpr,
    FLIPPED: tl.constexpr,
    BOX: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    K_MAJOR: tl.constexpr,
    SWAP: tl.constexpr,
    ACC: tl.constexpr,
    PRECISION: tl.constexpr,
    PROMOTE: tl.constexpr,
):
    """TMA fetches a box of pixels for each tap, and its zero fill is the padding.

    The kernel is persistent, and its loads run ahead into the next tile. With the descriptor `out`, Y only computes
    the result, and TMA stores it.
    """
    BM: tl.constexpr = BOX[0] * BOX[1] * BOX[2] * BOX[3]
    TILES_N: tl.constexpr = (C_OUT + BN - 1) // BN
    STEPS: tl.constexpr = (C_IN + BK - 1) // BK
    phase = phase_of(tl.program_id(0), axes)[1]
    # The epilogue counts tiles by itself, or the pipeline would have to carry its coordinates through every stage.
    finished = tl.program_id(0) - tl.num_programs(0)
    for tile in tl.range(tl.program_id(0), tiles, tl.num_programs(0), flatten=True):
        tile_n, group, image, place = _box_tile(tile, axes, TILES_N, GROUPS, BOX)
        d, h, left = origin_of(place, phase, axes)
        acc = tl.zeros((BN, BM) if SWAP else (BM, BN), ACC)
        for step in range(tap_count(phase) * STEPS):
            index, channel = step // STEPS, step % STEPS * BK
            tap, reach = tap_at(index, phase, axes, FLIPPED)
            at = [d + reach[0], h + reach[1], left + reach[2], image, group * C_IN + channel]
            pixels = x.load(at).reshape(BM, BK)
            weights = _fetch_weights(w, flat_tap(tap, axes), group, tile_n * BN, channel, BN, BK, K_MAJOR)
            if SWAP:
                acc = mma(weights.T, pixels.T, acc, PRECISION, PROMOTE)
            else:
                acc = mma(pixels, weights, acc, PRECISION, PROMOTE)
        finished += tl.num_programs(0)
        tile_n, group, image, place = _box_tile(finished, axes, TILES_N, GROUPS, BOX)
        d, h, left = place
        row, n = along(tl.arange(0, BM), SWAP), tile_n * BN + along(tl.arange(0, BN), not SWAP)
        images, row = image + row % BOX[0], row // BOX[0]
        target = d + row // (BOX[2] * BOX[3]) % BOX[1], h + row // BOX[3] % BOX[2], left + row % BOX[3]
        pixel, inside = pixel_of(images, target, axes)
        value = Y(y, acc, 0, pixel, group * C_OUT + n, True, inside & (images < x.shape[3]), n < C_OUT)
        if out is not None:
            stored = (value.T if SWAP else value).reshape(BOX[1], BOX[2], BOX[3], BOX[0], BN)
            out.store([d, h, left, image, group * C_OUT + tile_n * BN], stored)
