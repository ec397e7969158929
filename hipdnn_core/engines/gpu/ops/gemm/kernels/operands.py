"""One step along K, for operands in any of their forms."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from .mma import mma


class Operand(NamedTuple):
    """Its functions take (matrix, row, k), where a row is an index along M for A and along N for B."""

    read: Any = None
    READ: Any = None
    """A reader."""
    compute: Any = None
    COMPUTE: Any = None
    """Or else a function of the tiles of the next two. Masked rows may hold anything."""
    codes: Any = None
    CODES: Any = None
    """Reads bytes, of PACKING elements each."""
    scales: Any = None
    SCALES: Any = None
    """Reads the scale of each BLOCK elements."""
    PACKING: Any = 1
    BLOCK: Any = 1
    MX_FORMAT: Any = None
    """Set if the matrix units take the codes and scales as they are, with no COMPUTE."""
    WAITS: Any = False
    """For A: whether each step must finish before the next one loads, which could overwrite its registers."""


@triton.jit
def _read(x, X: tl.constexpr, at, k0, k_end, BK: tl.constexpr, UNIT: tl.constexpr, K_AXIS: tl.constexpr):
    """A tile with an entry for each UNIT elements along K. Packed bytes are whole, and the last block may not be."""
    matrix, rows, rows_ok = at
    k = tl.expand_dims(k0 // UNIT + tl.arange(0, BK // UNIT if BK > UNIT else 1), 1 - K_AXIS)
    k_ok = True if k_end is None else k < (k_end // UNIT if UNIT <= 2 else tl.cdiv(k_end, UNIT))
    return X(x, matrix, tl.expand_dims(rows, K_AXIS), k, True, tl.expand_dims(rows_ok, K_AXIS), k_ok)


@triton.jit
def _computed(x, at, k0, k_end, BK: tl.constexpr, K_AXIS: tl.constexpr):
    """Packed codes come by wide loads, and each scale is loaded once. Both need K as the last axis."""
    matrix, rows, rows_ok = at
    codes, scales = 0, 0
    if x.CODES is not None:
        pairs = _read(x.codes, x.CODES, at, k0, k_end, BK, 2, 1).to(tl.int32)
        codes = tl.interleave(pairs & 15, pairs >> 4)
    if x.SCALES is not None:
        scales = _read(x.scales, x.SCALES, at, k0, k_end, BK, x.BLOCK, 1)
        if BK > x.BLOCK:
            scales = scales[:, :, None].broadcast_to(rows.numel, BK // x.BLOCK, x.BLOCK).reshape(rows.numel, BK)
    rows, rows_ok = tl.expand_dims(rows, K_AXIS), tl.expand_dims(rows_ok, K_AXIS)
    k = tl.expand_dims(k0 + tl.arange(0, BK), 1 - K_AXIS)
    k_ok = True if k_end is None else k < k_end
    tile = tl.broadcast(x.COMPUTE(x.compute, codes, scales, matrix, rows, k, True, rows_ok, k_ok), rows + k)[0]
    if k_end is not None:
        tile = tl.where(k_ok, tile, tl.zeros_like(tile))
    return tile


@triton.jit
def _tile(x, at, k0, k_end, BK: tl.constexpr, K_AXIS: tl.constexpr):
    if x.READ is not None:
        tile = _read(x.read, x.READ, at, k0, k_end, BK, 1, K_AXIS)
    elif K_AXIS == 1 or (x.CODES is None and x.SCALES is None):
        tile = _computed(x, at, k0, k_end, BK, K_AXIS)
    else:
        tile = _computed(x, at, k0, k_end, BK, 1).T
    if tile.dtype == tl.uint8:  # only FNUZ codes reach the matrix units as bytes
        tile = tile.to(tl.float8e4b8, bitcast=True)
    return tile


@triton.jit
def k_step(acc, a, a_at, b, b_at, k0, k_end, BK: tl.constexpr, PRECISION: tl.constexpr, PROMOTE: tl.constexpr):
    """Adds the products from k0 to k0 + BK, or to `k_end` unless that is None.

    Each operand's place is its matrix, a vector of its rows, and their mask.
    """
    if a.MX_FORMAT is None:
        acc = mma(_tile(a, a_at, k0, k_end, BK, 1), _tile(b, b_at, k0, k_end, BK, 0), acc, PRECISION, PROMOTE)
        if a.WAITS:  # a use of the accumulator that changes nothing, and that the compiler keeps
            acc = tl.maximum(acc, 1 - 2**31) if acc.dtype.is_int() else acc + 0.0
    else:
        a_scales = _read(a.scales, a.SCALES, a_at, k0, k_end, BK, a.BLOCK, 1)
        b_scales = _read(b.scales, b.SCALES, b_at, k0, k_end, BK, b.BLOCK, 1)
        a_codes = _read(a.codes, a.CODES, a_at, k0, k_end, BK, a.PACKING, 1)
        b_codes = _read(b.codes, b.CODES, b_at, k0, k_end, BK, b.PACKING, 0)
        acc = tl.dot_scaled(a_codes, a_scales, a.MX_FORMAT, b_codes, b_scales, b.MX_FORMAT, acc)
    return acc
