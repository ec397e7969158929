"""wgrad as an implicit GEMM: M counts filters, N taps and channels, and K pixels.

KEPT says what is kept of a tap's C_OUT by C_IN results: how many blocks on the diagonal, of how many filters and
channels. They are several where groups are merged, and smaller where channels are padded. Results are written as
(split, filter, tap and channel). With SWAP the GEMM is transposed.
"""

import triton
import triton.language as tl

from ...gemm.kernels.mma import mma
from ...gemm.kernels.scheduling import inset, remap_xcd
from .windows import (
    along,
    awaited,
    box_at,
    end_of_split,
    flat_tap,
    load_box,
    load_source,
    origin_of,
    phase_of,
    places_of,
    read_source,
    tap_at,
    tap_count,
)


@triton.jit
def _add(acc, gradients, pixels, SWAP: tl.constexpr, PRECISION: tl.constexpr, PROMOTE: tl.constexpr):
    if SWAP:
        acc = mma(pixels.T, gradients, acc, PRECISION, PROMOTE)
    else:
        acc = mma(gradients.T, pixels, acc, PRECISION, PROMOTE)
    return acc


@triton.jit
def _finish(dw, DW: tl.constexpr, acc, split, group, m, tap, channel, m_ok, n_ok, KEPT: tl.constexpr):
    MERGED: tl.constexpr = KEPT[0]
    FILTERS: tl.constexpr = KEPT[1]
    CHANNELS: tl.constexpr = KEPT[2]
    if MERGED > 1:
        n_ok &= channel // CHANNELS == m // FILTERS
        channel %= CHANNELS
    else:
        n_ok &= channel < CHANNELS
    m_ok &= m < MERGED * FILTERS
    DW(dw, acc, split, group * MERGED * FILTERS + m, tap * CHANNELS + channel, True, m_ok, n_ok)


@triton.jit
def wgrad(
    x,
    X: tl.constexpr,
    dy,
    DY: tl.constexpr,
    dw,
    DW: tl.constexpr,
    axes,
    places,
    k_per_split,
    GROUPS: tl.constexpr,
    C_IN: tl.constexpr,
    C_OUT: tl.constexpr,
    FLIPPED: tl.constexpr,
    KEPT: tl.constexpr,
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
    """Any strides and prologues."""
    tile = remap_xcd(tl.program_id(0), tl.num_programs(0), XCDS).to(places.dtype)
    phase = phase_of(tile, axes)[1]
    gemm_n = tap_count(phase) * C_IN
    tiles_n, tiles_m = tl.cdiv(gemm_n, BN), (C_OUT + BM - 1) // BM
    group, split = tile // (tiles_n * tiles_m) % GROUPS, tile // (tiles_n * tiles_m * GROUPS)
    m = tile // tiles_n % tiles_m * BM + along(tl.arange(0, BM), SWAP)
    n = tile % tiles_n * BN + along(tl.arange(0, BN), not SWAP)
    tap, reach = tap_at(n // C_IN, phase, axes, FLIPPED)
    acc = tl.zeros((BN, BM) if SWAP else (BM, BN), ACC)
    first_k = split * k_per_split
    for start in range(first_k, end_of_split(first_k, k_per_split, places), BK):
        k = tl.multiple_of(start, BK) + along(tl.arange(0, BK), SWAP)
        image, place = places_of(k, axes)
        origin = origin_of(place, axes)
        pixels = read_source(x, X, image, origin, reach, group * C_IN + n % C_IN, k < places, n < gemm_n, axes)
        k = tl.multiple_of(start, BK) + along(tl.arange(0, BK), not SWAP)
        gradients = DY(dy, k, group * C_OUT + m, k < places, m < C_OUT)
        if SWAP:
            acc = mma(pixels, gradients, acc, PRECISION, PROMOTE)
        else:
            acc = mma(gradients, pixels, acc, PRECISION, PROMOTE)
        if AWAIT:
            acc = awaited(acc, start < places)
    _finish(dw, DW, acc, split, group, m, flat_tap(tap, axes), n % C_IN, True, n < gemm_n, KEPT)


@triton.jit
def wgrad_tma(
    x,
    dy,
    dw,
    DW: tl.constexpr,
    axes,
    boxes,
    boxes_per_split,
    GROUPS: tl.constexpr,
    C_IN: tl.constexpr,
    C_OUT: tl.constexpr,
    FLIPPED: tl.constexpr,
    KEPT: tl.constexpr,
    BOX: tl.constexpr,
    FOLDED: tl.constexpr,
    BLOCKS: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    SWAP: tl.constexpr,
    ACC: tl.constexpr,
    PRECISION: tl.constexpr,
    PROMOTE: tl.constexpr,
):
    """TMA fetches a box of pixels for each step.

    A block is BN channels of one tap. BLOCKS of them, each with its own accumulator, use one box of dY.
    """
    TILES_M: tl.constexpr = (C_OUT + BM - 1) // BM
    tile, phase = phase_of(tl.program_id(0), axes)
    taps = tap_count(phase)
    tiles_n = tl.cdiv(taps * ((C_IN + BN - 1) // BN), BLOCKS)
    first_block, first_m = tile % tiles_n * BLOCKS, tile // tiles_n % TILES_M * BM
    group, split = tile // (tiles_n * TILES_M) % GROUPS, tile // (tiles_n * TILES_M * GROUPS)
    top = inset(first_m, BM, C_OUT, C_OUT % BM > 0)
    accs = (tl.zeros((BN, BM) if SWAP else (BM, BN), ACC),) * BLOCKS
    first_box = split * boxes_per_split
    for box in range(first_box, end_of_split(first_box, boxes_per_split, boxes)):
        image, place = box_at(tl.cast(box, tl.int32), axes, BOX)
        gradients = load_box(dy, image, place, group * C_OUT + top, BOX)
        sums = ()
        for at in tl.static_range(BLOCKS):
            reach = tap_at((first_block + at) % taps, phase, axes, FLIPPED)[1]
            channel = group * C_IN + inset((first_block + at) // taps * BN, BN, C_IN, C_IN % BN > 0)
            pixels = load_source(x, image, place, reach, channel, axes, BOX, FOLDED)
            sums += (_add(accs[at], gradients, pixels, SWAP, PRECISION, PROMOTE),)
        accs = sums
    m = top + tl.arange(0, BM)[:, None]
    for at in tl.static_range(BLOCKS):
        tap = flat_tap(tap_at((first_block + at) % taps, phase, axes, FLIPPED)[0], axes)
        first_n = (first_block + at) // taps * BN
        n = inset(first_n, BN, C_IN, C_IN % BN > 0) + tl.arange(0, BN)[None, :]
        n_ok = (n >= first_n) & (n < C_IN)
        _finish(dw, DW, accs[at].T if SWAP else accs[at], split, group, m, tap, n, m >= first_m, n_ok, KEPT)
