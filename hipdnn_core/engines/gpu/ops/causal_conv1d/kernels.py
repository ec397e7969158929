"""Causal conv1d in tiles of (position, channel). A position counts from its sequence's start; the state's are negative.

A tile is loaded once for each tap, shifted, and the cache serves all but the first of these.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from ..linear_attention.kernels.packing import chunk_at, span_of, state_row


class Signal(NamedTuple):
    """Tensors are read at (batch or state row, channel, time). The first fields are those that `packing` needs."""

    rows: Any
    """The length of x."""
    sequences: Any
    channels: Any
    count: Any
    """Of the states' rows."""
    x: Any
    X: Any
    weight: Any
    WEIGHT: Any
    WIDTH: Any
    STATE_LENGTH: Any
    PADDED_STATE_LENGTH: Any
    TYPE: Any
    """Of the sums."""
    UPDATES: Any = 1
    offsets: Any = None
    OFFSETS: Any = None
    indices: Any = None
    INDICES: Any = None
    state: Any = None
    STATE: Any = None


class Place(NamedTuple):
    """A program's sequence and channels."""

    batch: Any
    start: Any
    length: Any
    row: Any
    is_real: Any
    """False for the tokens that are in no sequence, and for a sequence that has no row in the pool."""
    channels: Any
    channels_ok: Any


@triton.jit
def _locate(s, BM: tl.constexpr, BN: tl.constexpr):
    """The program's place, its first position, and its slot."""
    blocks = tl.cdiv(s.channels, BN)
    slot = tl.program_id(0) // blocks
    channels = tl.program_id(0) % blocks * BN + tl.arange(0, BN)[None, :]
    if s.OFFSETS is None:
        tiles = tl.maximum(tl.cdiv(s.rows, BM), 1)
        sequence = slot // tiles
        batch = sequence
        start = tl.full((), 0, tl.int32)
        end = s.rows
        first = slot % tiles * BM
    else:
        first, end, sequence = chunk_at(s, slot, BM)
        batch = tl.full((), 0, tl.int32)
        start, end = span_of(s, sequence)
        first -= start
    row, is_real = state_row(s, sequence, (sequence >= 0) & (sequence < s.sequences))
    return Place(batch, start, end - start, row, is_real, channels, channels < s.channels), first, slot


@triton.jit
def _read(READ: tl.constexpr, arguments, at, positions):
    is_inside = (positions >= 0) & (positions < at.length)
    return READ(arguments, at.batch, at.channels, at.start + positions, at.is_real, at.channels_ok, is_inside)


@triton.jit
def _read_state(READ: tl.constexpr, arguments, s, at, samples):
    is_inside = (samples >= 0) & (samples < s.STATE_LENGTH)
    return READ(arguments, at.row, at.channels, samples, at.is_real, at.channels_ok, is_inside)


@triton.jit
def _write(WRITE: tl.constexpr, arguments, value, at, positions):
    WRITE(arguments, value, at.batch, at.channels, at.start + positions, True, at.channels_ok, positions < at.length)


@triton.jit
def _write_state(WRITE: tl.constexpr, arguments, value, s, at, samples):
    WRITE(arguments, value, at.row, at.channels, samples, at.is_real, at.channels_ok, samples < s.STATE_LENGTH)


@triton.jit
def _mapped(MAP: tl.constexpr, arguments, value, at, positions):
    """Zero outside the sequence, whatever lies there."""
    is_inside = positions < at.length
    result = MAP(arguments, value, at.batch, at.channels, at.start + positions, True, at.channels_ok, is_inside)
    return tl.where(is_inside & at.is_real, result, 0.0)


@triton.jit
def _signal(s, at, positions, WITH_STATE: tl.constexpr):
    value = _read(s.X, s.x, at, positions)
    if WITH_STATE and s.STATE is not None:
        value += _read_state(s.STATE, s.state, s, at, positions + s.STATE_LENGTH)
    return value


@triton.jit
def _weight(s, at, tap):
    return s.WEIGHT(s.weight, at.channels, tap, at.channels_ok, True)


@triton.jit
def _convolved(s, at, positions, WITH_STATE: tl.constexpr):
    total = tl.zeros((positions + at.channels).shape, s.TYPE)
    for tap in tl.range(s.WIDTH, loop_unroll_factor=4):
        total += _weight(s, at, tap) * _signal(s, at, positions + tap - (s.WIDTH - 1), WITH_STATE)
    return total


@triton.jit
def causal_conv1d(
    s,
    activate,
    ACTIVATE: tl.constexpr,
    y,
    Y: tl.constexpr,
    final,
    FINAL: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
):
    """Only a sequence's first tile reads its state, and then replaces it."""
    at, first, _ = _locate(s, BM, BN)
    positions = first + tl.arange(0, BM)[:, None]
    if (s.STATE is not None or FINAL is not None) and first == 0:
        _write(Y, y, _mapped(ACTIVATE, activate, _convolved(s, at, positions, True), at, positions), at, positions)
        if FINAL is not None:
            samples = tl.arange(0, s.PADDED_STATE_LENGTH)[:, None]
            state = _signal(s, at, samples + at.length - s.STATE_LENGTH, True)
            tl.debug_barrier()
            _write_state(FINAL, final, state, s, at, samples)
    else:
        _write(Y, y, _mapped(ACTIVATE, activate, _convolved(s, at, positions, False), at, positions), at, positions)


@triton.jit
def _sum_tile(s, at, positions, slope, SLOPE: tl.constexpr, dz, DZ: tl.constexpr, sums, WITH_STATE: tl.constexpr):
    gradient = _mapped(SLOPE, slope, _convolved(s, at, positions, WITH_STATE), at, positions)
    if DZ is not None:
        _write(DZ, dz, gradient, at, positions)
    for tap in tl.range(s.WIDTH, loop_unroll_factor=4):
        products = gradient * _signal(s, at, positions + tap - (s.WIDTH - 1), WITH_STATE)
        tl.store(sums + tap * s.channels, tl.sum(products, 0, keep_dims=True), at.channels_ok)
    tl.store(sums + s.WIDTH * s.channels, tl.sum(gradient, 0, keep_dims=True), at.channels_ok)


@triton.jit
def causal_conv1d_wgrad(s, slope, SLOPE: tl.constexpr, dz, DZ: tl.constexpr, sums, BM: tl.constexpr, BN: tl.constexpr):
    """Takes dy through the activation, and leaves each tile's share of the gradient of each tap and of the bias."""
    at, first, slot = _locate(s, BM, BN)
    positions = first + tl.arange(0, BM)[:, None]
    sums += slot.to(tl.int64) * (s.WIDTH + 1) * s.channels + at.channels
    if s.STATE is not None and first == 0:
        _sum_tile(s, at, positions, slope, SLOPE, dz, DZ, sums, True)
    else:
        _sum_tile(s, at, positions, slope, SLOPE, dz, DZ, sums, False)


@triton.jit
def _signal_gradient(s, at, positions, dz, DZ: tl.constexpr, d_final, D_FINAL: tl.constexpr):
    total = tl.zeros((positions + at.channels).shape, s.TYPE)
    for tap in tl.range(s.WIDTH, loop_unroll_factor=4):
        total += _weight(s, at, tap) * _read(DZ, dz, at, positions + (s.WIDTH - 1) - tap)
    if D_FINAL is not None and tl.max(positions) >= at.length - s.STATE_LENGTH:
        total += _read_state(D_FINAL, d_final, s, at, positions - at.length + s.STATE_LENGTH)
    return total


@triton.jit
def causal_conv1d_dgrad(
    s,
    dz,
    DZ: tl.constexpr,
    d_final,
    D_FINAL: tl.constexpr,
    dx,
    DX: tl.constexpr,
    d_initial,
    D_INITIAL: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
):
    at, first, _ = _locate(s, BM, BN)
    positions = first + tl.arange(0, BM)[:, None]
    _write(DX, dx, _signal_gradient(s, at, positions, dz, DZ, d_final, D_FINAL), at, positions)
    if D_INITIAL is not None and first == 0:
        samples = tl.arange(0, s.PADDED_STATE_LENGTH)[:, None]
        gradient = _signal_gradient(s, at, samples - s.STATE_LENGTH, dz, DZ, d_final, D_FINAL)
        _write_state(D_INITIAL, d_initial, gradient, s, at, samples)
