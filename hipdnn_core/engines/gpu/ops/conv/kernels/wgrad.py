"""A convolution's weight gradient, as a product of filters (rows) by taps and channels (columns), summed over pixels.

MERGED groups count as one, of whose product only the blocks on the diagonal are kept. Results are written as
(split, filter, tap and channel). With SWAP the product is transposed.
"""

import triton
import triton.language as tl

from ...gemm.kernels.common import across_dies, multiply
from .windows import box_at, flat_tap, origin_of, phase_of, places_of, read_source, tap_at, tap_count


@triton.jit
def _add(total, gradients, pixels, SWAP: tl.constexpr, PRECISION: tl.constexpr, PROMOTE: tl.constexpr):
    if SWAP:
        total = multiply(pixels.T, gradients, total, PRECISION, PROMOTE)
    else:
        total = multiply(gradients.T, pixels, total, PRECISION, PROMOTE)
    return total


@triton.jit
def _finish(
    dw,
    DW: tl.constexpr,
    total,
    split,
    group,
    m,
    tap,
    channel,
    n_ok,
    DEPTH: tl.constexpr,
    COLUMNS: tl.constexpr,
    MERGED: tl.constexpr,
):
    OWN: tl.constexpr = DEPTH // MERGED
    if MERGED > 1:
        n_ok &= channel // OWN == m // (COLUMNS // MERGED)
        channel %= OWN
    DW(dw, total, split, group * COLUMNS + m, tap * OWN + channel, True, m < COLUMNS, n_ok)


@triton.jit
def filter_gradient(
    x,
    X: tl.constexpr,
    dy,
    DY: tl.constexpr,
    dw,
    DW: tl.constexpr,
    axes,
    places,
    chunk,
    GROUPS: tl.constexpr,
    DEPTH: tl.constexpr,
    COLUMNS: tl.constexpr,
    FLIPPED: tl.constexpr,
    MERGED: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    SWAP: tl.constexpr,
    TOTAL: tl.constexpr,
    PRECISION: tl.constexpr,
    PROMOTE: tl.constexpr,
    DIES: tl.constexpr,
):
    """Any strides and prologues."""
    tile = across_dies(tl.program_id(0), tl.num_programs(0), DIES).to(places.dtype)
    phase = phase_of(tile, axes)[1]
    terms = tap_count(phase) * DEPTH
    across, down = tl.cdiv(terms, BN), (COLUMNS + BM - 1) // BM
    group, split = tile // (across * down) % GROUPS, tile // (across * down * GROUPS)
    m = tile // across % down * BM + tl.arange(0, BM)
    n = tile % across * BN + tl.arange(0, BN)[None, :]
    tap, reach = tap_at(n // DEPTH, phase, axes, FLIPPED)
    total = tl.zeros((BN, BM) if SWAP else (BM, BN), TOTAL)
    for start in range(split * chunk, tl.minimum(split * chunk + chunk, places), BK):
        k = tl.multiple_of(start, BK) + tl.arange(0, BK)[:, None]
        image, place = places_of(k, axes)
        origin = origin_of(place, phase, axes)
        pixels = read_source(x, X, image, origin, reach, group * DEPTH + n % DEPTH, k < places, n < terms, axes)
        gradients = DY(dy, k, group * COLUMNS + m[None, :], k < places, m[None, :] < COLUMNS)
        total = _add(total, gradients, pixels, SWAP, PRECISION, PROMOTE)
    result = total.T if SWAP else total
    _finish(dw, DW, result, split, group, m[:, None], flat_tap(tap, axes), n % DEPTH, n < terms, DEPTH, COLUMNS, MERGED)


@triton.jit
def copied_filter_gradient(
    x,
    dy,
    dw,
    DW: tl.constexpr,
    axes,
    boxes,
    chunk,
    GROUPS: tl.constexpr,
    DEPTH: tl.constexpr,
    COLUMNS: tl.constexpr,
    FLIPPED: tl.constexpr,
    MERGED: tl.constexpr,
    BOX: tl.constexpr,
    SHARED: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    SWAP: tl.constexpr,
    TOTAL: tl.constexpr,
    PRECISION: tl.constexpr,
    PROMOTE: tl.constexpr,
):
    """The copy engine fetches a box of pixels for each step. SHARED taps, each with its own sum, use one box of dY."""
    BK: tl.constexpr = BOX[0] * BOX[1] * BOX[2] * BOX[3]
    ACROSS: tl.constexpr = (DEPTH + BN - 1) // BN
    DOWN: tl.constexpr = (COLUMNS + BM - 1) // BM
    rest, phase = phase_of(tl.program_id(0), axes)
    runs = tap_count(phase) // SHARED
    first, tile = rest % runs * SHARED, rest // runs
    column, row = tile % ACROSS * BN, tile // ACROSS % DOWN * BM
    group, split = tile // (ACROSS * DOWN) % GROUPS, tile // (ACROSS * DOWN * GROUPS)
    totals = (tl.zeros((BN, BM) if SWAP else (BM, BN), TOTAL),) * SHARED
    for box in range(split * chunk, tl.minimum(split * chunk + chunk, boxes)):
        image, place = box_at(tl.cast(box, tl.int32), axes, BOX)
        d, h, w = origin_of(place, phase, axes)
        gradients = dy.load([place[0], place[1], place[2], image, group * COLUMNS + row]).reshape(BK, BM)
        sums = ()
        for shift in tl.static_range(SHARED):
            reach = tap_at(first + shift, phase, axes, FLIPPED)[1]
            pixels = x.load([d + reach[0], h + reach[1], w + reach[2], image, group * DEPTH + column])
            sums += (_add(totals[shift], gradients, pixels.reshape(BK, BN), SWAP, PRECISION, PROMOTE),)
        totals = sums
    m, n = row + tl.arange(0, BM)[:, None], column + tl.arange(0, BN)[None, :]
    for shift in tl.static_range(SHARED):
        tap = flat_tap(tap_at(first + shift, phase, axes, FLIPPED)[0], axes)
        result = totals[shift].T if SWAP else totals[shift]
        _finish(dw, DW, result, split, group, m, tap, n, n < DEPTH, DEPTH, COLUMNS, MERGED)
