"""Floats of 8 bits or fewer, by arithmetic on float32's bits, so that they need no hardware and agree everywhere.

A format is its exponent bits, mantissa bits, exponent bias and largest value, and its special codes: `ieee` has
infinities and NaNs, `nan` has all ones as NaN, `fnuz` has minus zero as NaN, `none` has none, and `power` is E8M0.
"""

import triton
import triton.language as tl


@triton.jit
def _bits(x):
    return x.to(tl.int32, bitcast=True)


@triton.jit
def _float(bits):
    return bits.to(tl.float32, bitcast=True)


@triton.jit
def round_nearest(x, E: tl.constexpr, M: tl.constexpr, BIAS: tl.constexpr, LARGEST: tl.constexpr, KIND: tl.constexpr):
    """Ties go to even, what is out of range saturates, and NaN stays."""
    size = tl.where(tl.abs(x) > LARGEST, LARGEST, tl.abs(x))
    if KIND == "power":
        nearest = tl.maximum((_bits(tl.where(x > 0, size, 0.0)) + 0x400000) & 0x7F800000, 0x400000)
        rounded = tl.where(x != x, x, _float(tl.where(_bits(x) < 0x600000, 0x400000, nearest)))
    else:
        # Next to a number whose last place is the format's, float32's own addition does the rounding.
        pivot = _float(tl.maximum(_bits(size) & 0x7F800000, (128 - BIAS) << 23) + ((23 - M) << 23))
        rounded = _float(_bits(size + pivot - pivot) | (_bits(x) >> 31 << 31))
        if KIND == "none":
            rounded = tl.where(x != x, 0.0, rounded)
    return rounded


@triton.jit
def decode(byte, E: tl.constexpr, M: tl.constexpr, BIAS: tl.constexpr, LARGEST: tl.constexpr, KIND: tl.constexpr):
    code = byte.to(tl.int32)
    ONES: tl.constexpr = (1 << (E + M)) - 1
    if KIND == "power":
        bits = tl.where(code == ONES, 0x7FC00000, tl.maximum(code << 23, 0x400000))
    else:
        bits = _bits(_float((code & ONES) << (23 - M)) * 2.0 ** (127 - BIAS))
        if KIND == "ieee":
            bits = tl.where(_float(bits) > LARGEST, bits | 0x7F800000, bits)
        elif KIND == "nan":
            bits = tl.where((code & ONES) == ONES, 0x7FC00000, bits)
        elif KIND == "fnuz":
            bits = tl.where(code == ONES + 1, 0x7FC00000, bits)
        bits |= code >> (E + M) << 31
    return _float(bits)


@triton.jit
def encode(x, E: tl.constexpr, M: tl.constexpr, BIAS: tl.constexpr, LARGEST: tl.constexpr, KIND: tl.constexpr):
    """`x` is a value of the format."""
    ONES: tl.constexpr = (1 << (E + M)) - 1
    if KIND == "power":
        code = _bits(x) >> 23
    else:
        code = (_bits(tl.abs(x) * 2.0 ** (BIAS - 127)) >> (23 - M)) & ONES
        negative = _bits(x) < 0
        if KIND == "fnuz":
            code = tl.where(x != x, ONES + 1, tl.where(negative & (code != 0), code + ONES + 1, code))
        else:
            code = tl.where(x != x, ONES, tl.where(negative, code + ONES + 1, code))
    return code.to(tl.uint8)


@triton.jit
def load_bits(base, index, mask, BITS: tl.constexpr):
    """Elements of 1 or 4 bits. The first of a byte has its lowest bits."""
    SHIFT: tl.constexpr = 3 if BITS == 1 else 1
    byte = tl.load(base + (index >> SHIFT), mask, 0).to(tl.int32)
    return ((byte >> ((index & (8 // BITS - 1)) * BITS).to(tl.int32)) & ((1 << BITS) - 1)).to(tl.uint8)


@triton.jit
def store_bits(base, index, code, mask, BITS: tl.constexpr):
    """Neighbours may belong to other programs, so their word is changed atomically."""
    address = base.to(tl.int64, bitcast=True)
    position = index.to(tl.int64) * BITS + (address & 3) * 8
    word = ((address >> 2 << 2) + (position >> 5) * 4).to(tl.pointer_type(tl.int32), bitcast=True)
    shift = (position & 31).to(tl.int32)
    ones = tl.full(shift.shape, (1 << BITS) - 1, tl.int32)
    tl.atomic_and(word, ~(ones << shift), mask, sem="relaxed")
    tl.atomic_or(word, (code.to(tl.int32) & ones) << shift, mask, sem="relaxed")
