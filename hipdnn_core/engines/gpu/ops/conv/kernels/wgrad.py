"""wgrad as an implicit GEMM: M counts filters, N taps and channels, and K pixels.

MERGED groups count as one, of whose product only the blocks on the diagonal are kept. Results are written as
(split, filter, tap and channel). With SWAP the GEMM is transposed.
"""

import triton
import triton.language as tl

from ...gemm.kernels.mma import mma
from ...gemm.kernels.scheduling import remap_xcd
from .windows import box_at, flat_tap, origin_of, phase_of, places_of, read_source, tap_at, tap_count


@triton.jit
def _add(acc, gradients, pixels, SWAP: tl.constexpr, PRECISION: tl.constexpr, PROMOTE: tl.constexpr):
    if SWAP:
        acc = mma(pixels.T, gradients, acc, PRECISION, PROMOTE)
    else:
        acc = mma(gradients.T, pixels, acc, PRECISION, PROMOTE)
    return acc


@triton.jit
def _finish(
    dw,
    DW: tl.constexpr,
    acc,
    split,
    group,
    m,
    tap,
    channel,
    n_ok,
    C_IN: tl.constexpr,
    C_OUT: tl.constexpr,
    MERGED: tl.constexpr,
):
    OWN: tl.constexpr = C_IN // MERGED
    if MERGED > 1:
        n_ok &= channel // OWN == m // (C_OUT // MERGED)
        channel %= OWN
    DW(dw, acc, split, group * C_OUT + m, tap * OWN + channel, True, m < C_OUT, n_ok)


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
    MERGED: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    SWAP: tl.constexpr,
    ACC: tl.constexpr,
    PRECISION: tl.constexpr,
    PROMOTE: tl.constexpr,
    XCDS: tl.constexpr,
):
    """Any strides and prologues."""
    tile = remap_xcd(tl.program_id(0), tl.num_programs(0), XCDS).to(places.dtype)
    phase = phase_of(tile, axes)[1]
    gemm_n = tap_count(phase) * C_IN
    tiles_n, tiles_m = tl.cdiv(gemm_n, BN), (C_OUT + BM - 1) // BM
    group, split = tile // (tiles_n * tiles_m) % GROUPS, tile // (tiles_n * tiles_m * GROUPS)
    m = tile // tiles_n % tiles_m * BM + tl.arange(0, BM)
    n = tile % tiles_n * BN + tl.arange(0, BN)[None, :]
    tap, reach = tap_at(n // C_IN, phase, axes, FLIPPED)
    acc = tl.zeros((BN, BM) if SWAP else (BM, BN), ACC)
    for start in range(split * k_per_split, tl.minimum(split * k_per_split + k_per_split, places), BK):
        k = tl.multiple_of(start, BK) + tl.arange(0, BK)[:, None]
        image, place = places_of(k, axes)
        origin = origin_of(place, phase, axes)
        pixels = read_source(x, X, image, origin, reach, group * C_IN + n % C_IN, k < places, n < gemm_n, axes)
        gradients = DY(dy, k, group * C_OUT + m[None, :], k < places, m[None, :] < C_OUT)
        acc = _add(acc, gradients, pixels, SWAP, PRECISION, PROMOTE)
    result = acc.T if SWAP else acc
    _finish(dw, DW, result, split, group, m[:, None], flat_tap(tap, axes), n % C_IN, n < gemm_n, C_IN, C_OUT, MERGED)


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
    MERGED: tl.constexpr,
    BOX: tl.constexpr,
    TAPS: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    SWAP: tl.constexpr,
    ACC: tl.constexpr,
    PRECISION: tl.constexpr,
    PROMOTE: tl.constexpr,
):
    """TMA fetches a box of pixels for each step. TAPS taps, each with its own accumulator, use one box of dY."""
    BK: tl.constexpr = BOX[0] * BOX[1] * BOX[2] * BOX[3]
    TILES_N: tl.constexpr = (C_IN + BN - 1) // BN
    TILES_M: tl.constexpr = (C_OUT + BM - 1) // BM
    rest, phase = phase_of(tl.program_id(0), axes)
    runs = tap_count(phase) // TAPS
    first, tile = rest % runs * TAPS, rest // runs
    first_n, first_m = tile % TILES_N * BN, tile // TILES_N % TILES_M * BM
    group, split = tile // (TILES_N * TILES_M) % GROUPS, tile // (TILES_N * TILES_M * GROUPS)
    accs = (tl.zeros((BN, BM) if SWAP else (BM, BN), ACC),) * TAPS
    for box in range(split * boxes_per_split, tl.minimum(split * boxes_per_split + boxes_per_split, boxes)):
        image, place = box_at(tl.cast(box, tl.int32), axes, BOX)
        d, h, w = origin_of(place, phase, axes)
        gradients = dy.load([place[0], place[1], place[2], image, group * C_OUT + first_m]).reshape(BK, BM)
        sums = ()
        for shift in tl.static_range(TAPS):
            reach = tap_at(first + shift, phase, axes, FLIPPED)[1]
            pixels = x.load([d + reach[0], h + reach[1], w + reach[2], image, group * C_IN + first_n])
            sums += (_add(accs[shift], gradients, pixels.reshape(BK, BN), SWAP, PRECISION, PROMOTE),)
        accs = sums
    m, n = first_m + tl.arange(0, BM)[:, None], first_n + tl.arange(0, BN)[None, :]
    for shift in tl.static_range(TAPS):
        tap = flat_tap(tap_at(first + shift, phase, axes, FLIPPED)[0], axes)
        result = accs[shift].T if SWAP else accs[shift]
        _finish(dw, DW, result, split, group, m, tap, n, n < C_IN, C_IN, C_OUT, MERGED)
