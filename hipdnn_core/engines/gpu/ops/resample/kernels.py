"""Pooling and interpolation, over tiles of pixels by channels. With NCHW, the pixels lie along a tile's last axis.

There are always three spatial axes: depth, height and width.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from ...codegen.kernels import totals
from ..conv.kernels.windows import along, floor_divide, places_of


class Axis(NamedTuple):
    """See `ops.resample.Axis`."""

    places: Any
    """The size of the tensor that is written, as a divisor."""
    in_size: Any = 1
    out_size: Any = 1
    window: Any = 1
    step: Any = 1
    shift: Any = 0
    denominator: Any = 1


@triton.jit
def _tile(pixels, channels, BM: tl.constexpr, BN: tl.constexpr, NCHW: tl.constexpr):
    tile, tiles_n = tl.program_id(0).to(pixels.dtype), tl.cdiv(channels, BN)
    m = tile // tiles_n * BM + along(tl.arange(0, BM), NCHW)
    n = tile % tiles_n * BN + along(tl.arange(0, BN), not NCHW)
    return m, n, m < pixels, n < channels


@triton.jit
def _first(output, axis):
    """The input of an output's first tap."""
    return floor_divide(output * axis.step + axis.shift, axis.denominator)


@triton.jit
def _share(output, low, high, axis, MODE: tl.constexpr, ACC: tl.constexpr):
    """How much the taps from `low` to `high` count in an output, before `_divisor` divides it."""
    if MODE == "BILINEAR":
        beyond = output * axis.step + axis.shift - _first(output, axis) * axis.denominator
        fraction = beyond.to(ACC) / tl.cast(axis.denominator, ACC)
        share = tl.where(low == 0, 1 - fraction, 0) + tl.where(high == 1, fraction, 0)
    else:
        share = tl.cast(high - low + 1, ACC)
    return share


@triton.jit
def _divisor(output, axes, MODE: tl.constexpr, ACC: tl.constexpr):
    divisor = tl.full((), 1, ACC)
    for at in tl.static_range(3):
        first, window = _first(output[at], axes[at]), axes[at].window
        if MODE == "AVGPOOL_EXCLUDE_PADDING":
            divisor *= tl.maximum(tl.minimum(first + window, axes[at].in_size) - tl.maximum(first, 0), 1).to(ACC)
        elif MODE == "AVGPOOL_INCLUDE_PADDING":
            divisor *= tl.cast(window, ACC)
    return divisor


@triton.jit
def _split_tap(tap, axes):
    height, width = axes[1].window, axes[2].window
    return tap // width // height, tap // width % height, tap % width


@triton.jit
def _flat_input(place, axes):
    return (place[0] * axes[1].in_size + place[1]) * axes[2].in_size + place[2]


@triton.jit
def resample(
    x,
    X: tl.constexpr,
    y,
    Y: tl.constexpr,
    axes,
    pixels,
    channels,
    TAPS: tl.constexpr,
    MODE: tl.constexpr,
    PADDING: tl.constexpr,
    INDEX: tl.constexpr,
    ACC: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    NCHW: tl.constexpr,
    SPREAD: tl.constexpr,
):
    """INDEX is None, or says whether a maximum's place is counted in the "window" or in the "image".

    With SPREAD, which takes no INDEX, a tile is BM taps of one pixel.
    """
    STEPS: tl.constexpr = (TAPS + BM - 1) // BM if SPREAD else TAPS
    m, n, m_ok, n_ok = _tile(pixels, channels, 1 if SPREAD else BM, BN, NCHW)
    image, output = places_of(m, axes)
    acc = tl.full((BN, BM) if NCHW else (BM, BN), float("-inf") if MODE == "MAXPOOL" else 0, ACC)
    NOWHERE: tl.constexpr = -2  # -1 is the place of padding
    chosen = tl.full(acc.shape, NOWHERE, pixels.dtype)
    for step in tl.range(0, STEPS, loop_unroll_factor=STEPS if STEPS <= 9 else 4):
        flat = step * BM + along(tl.arange(0, BM), NCHW) if SPREAD else step
        is_tap = flat < TAPS if SPREAD else True
        tap, place, inside, weight = _split_tap(flat, axes), (), m_ok & is_tap, tl.full((), 1, ACC)
        for at in tl.static_range(3):
            source = _first(output[at], axes[at]) + tap[at]
            if PADDING == "EDGE_VAL_PAD":
                source = tl.minimum(tl.maximum(source, 0), axes[at].in_size - 1)
            inside &= (source >= 0) & (source < axes[at].in_size)
            if MODE == "BILINEAR":
                weight *= _share(output[at], tap[at], tap[at], axes[at], MODE, ACC)
                inside &= weight > 0  # or an infinity that does not count would give NaN
            place += (tl.maximum(source, 0),)  # no term of an address may be negative
        value = X(x, image, place[0], place[1], place[2], n, inside, True, True, True, n_ok).to(ACC)
        if MODE == "MAXPOOL":
            better = (value > acc) | ((value != value) & (acc == acc))
            if INDEX is not None:
                better |= chosen == NOWHERE
            better &= is_tap if PADDING == "ZERO_PAD" else inside
            acc = tl.where(better, value, acc)
            where = flat if INDEX == "window" else tl.where(inside, _flat_input(place, axes), -1)
            chosen = tl.where(better, where, chosen).to(chosen.dtype)
        else:
            acc += value * weight
    if SPREAD:
        acc = totals.along(acc, 1 if NCHW else 0, "max" if MODE == "MAXPOOL" else "sum")
    if INDEX is None:
        Y(y, acc / _divisor(output, axes, MODE, ACC), m, n, m_ok, n_ok)
    else:
        Y(y, acc, tl.maximum(chosen, 0 if INDEX == "window" else -1), m, n, m_ok, n_ok)


@triton.jit
def _readers(place, m_ok, axis, EDGE: tl.constexpr):
    """The first and the last output that read an input, and the most that any input of the tile has."""
    window, step, shift, denominator = axis.window, axis.step, axis.shift, axis.denominator
    low = floor_divide((place - window + 1) * denominator - shift + step - 1, step)
    high = floor_divide((place + 1) * denominator - shift - 1, step)
    if EDGE:
        low, high = tl.where(place == 0, 0, low), tl.where(place == axis.in_size - 1, axis.out_size - 1, high)
        most = tl.max(tl.where(m_ok, high - low + 1, 0))
    else:
        most = tl.minimum((window * denominator + step - 1) // step, axis.out_size)
    return tl.maximum(low, 0), tl.minimum(high, axis.out_size - 1), most


@triton.jit
def _taps_on(place, output, axis, EDGE: tl.constexpr):
    """The first and the last tap of an output that read an input: several where the edge is repeated."""
    low = place - _first(output, axis)
    high = low
    if EDGE:
        last = axis.window - 1
        low, high = (
            tl.where(place == 0, 0, tl.maximum(low, 0)),
            tl.where(place == axis.in_size - 1, last, tl.minimum(high, last)),
        )
    return low, high


@triton.jit
def resample_backward(
    dy,
    DY: tl.constexpr,
    chosen,
    CHOSEN: tl.constexpr,
    dx,
    DX: tl.constexpr,
    axes,
    pixels,
    channels,
    MODE: tl.constexpr,
    PADDING: tl.constexpr,
    INDEX: tl.constexpr,
    ACC: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    NCHW: tl.constexpr,
):
    """Each input gathers from the outputs that read it, so nothing is added atomically."""
    EDGE: tl.constexpr = PADDING == "EDGE_VAL_PAD"
    m, n, m_ok, n_ok = _tile(pixels, channels, BM, BN, NCHW)
    image, place = places_of(m, axes)
    readers = (
        _readers(place[0], m_ok, axes[0], EDGE),
        _readers(place[1], m_ok, axes[1], EDGE),
        _readers(place[2], m_ok, axes[2], EDGE),
    )
    acc = tl.zeros((BN, BM) if NCHW else (BM, BN), ACC)
    height, width = readers[1][2], readers[2][2]
    for flat in range(readers[0][2] * height * width):
        output = (
            readers[0][0] + flat // width // height,
            readers[1][0] + flat // width % height,
            readers[2][0] + flat % width,
        )
        ok, weight, taps = m_ok, 1 / _divisor(output, axes, MODE, ACC), ()
        for at in tl.static_range(3):
            taps += (_taps_on(place[at], output[at], axes[at], EDGE),)
            ok &= output[at] <= readers[at][1]
            if MODE != "MAXPOOL":
                weight *= _share(output[at], taps[at][0], taps[at][1], axes[at], MODE, ACC)
        if MODE == "BILINEAR":
            ok &= weight > 0
        value = DY(dy, image, output[0], output[1], output[2], n, ok, True, True, True, n_ok).to(ACC)
        if INDEX is None:
            acc += value * weight
        else:
            index = CHOSEN(chosen, image, output[0], output[1], output[2], n, ok, True, True, True, n_ok)
            if INDEX == "image":
                is_chosen = index == _flat_input(place, axes)
            elif EDGE:
                tap, is_chosen = _split_tap(index.to(tl.int32), axes), index.to(tl.int32) >= 0
                for at in tl.static_range(3):
                    is_chosen &= (taps[at][0] <= tap[at]) & (tap[at] <= taps[at][1])
            else:
                is_chosen = index == (taps[0][0] * axes[1].window + taps[1][0]) * axes[2].window + taps[2][0]
            acc += tl.where(is_chosen, value, 0)
    DX(dx, acc, m, n, m_ok, n_ok)
