"""Floats of 8 bits or fewer, by arithmetic on float32's bits, where the GPU has no instruction that agrees.

A format is its exponent bits, mantissa bits, exponent bias and largest value, and its special codes: `ieee` has
infinities and NaNs, `nan` has all ones as NaN, `fnuz` has minus zero as NaN, `none` has none, and `power` is E8M0.
"""

import triton
import triton.language as tl

from .....runtime.targets import find_target


def _native_type(bias, _semantic=None):
    """Triton's type for the format with this bias if the GPU converts it in one instruction, and else void."""
    arch = _semantic and _semantic.builder.options.arch
    converts = arch and find_target(arch).converts_fp8
    return tl.constexpr({7: tl.float8e4nv, 15: tl.float8e5}.get(bias.value, tl.void) if converts else tl.void)


# As a builtin it is given the compiler's state. `tl.core.builtin` would refuse the interpreter, which has none.
setattr(_native_type, tl.core.TRITON_BUILTIN, True)


@triton.jit
def _bits(x):
    return x.to(tl.int32, bitcast=True)


@triton.jit
def _float(bits):
    return bits.to(tl.float32, bitcast=True)


@triton.jit
def _pivot(size, M: tl.constexpr, BIAS: tl.constexpr):
    """A number whose last place is the format's at this size. Next to it, float32's own addition does the rounding."""
    return _float(tl.maximum(_bits(size) & 0x7F800000, (128 - BIAS) << 23) + ((23 - M) << 23))


@triton.jit
def round_nearest(x, E: tl.constexpr, M: tl.constexpr, BIAS: tl.constexpr, LARGEST: tl.constexpr, KIND: tl.constexpr):
    """Ties go to even, what is out of range saturates, and NaN stays."""
    size = tl.where(tl.abs(x) > LARGEST, LARGEST, tl.abs(x))
    if KIND == "power":
        nearest = tl.maximum((_bits(tl.where(x > 0, size, 0.0)) + 0x400000) & 0x7F800000, 0x400000)
        rounded = tl.where(x != x, x, _float(tl.where(_bits(x) < 0x600000, 0x400000, nearest)))
    elif _native_type(BIAS) != tl.void:
        rounded = x.to(_native_type(BIAS)).to(tl.float32)
    else:
        pivot = _pivot(size, M, BIAS)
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
    elif KIND == "ieee":  # the upper half of a float16
        bits = _bits((code << 8).to(tl.int16).to(tl.float16, bitcast=True).to(tl.float32))
    elif _native_type(BIAS) != tl.void:
        bits = _bits(byte.to(_native_type(BIAS), bitcast=True).to(tl.float32))
    else:
        bits = _bits(_float((code & ONES) << (23 - M)) * 2.0 ** (127 - BIAS))
        if KIND == "nan":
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
    elif KIND == "ieee":
        code = x.to(tl.float16).to(tl.int16, bitcast=True) >> 8
    elif _native_type(BIAS) != tl.void:
        code = x.to(_native_type(BIAS)).to(tl.uint8, bitcast=True)
    else:
        code = (_bits(tl.abs(x) * 2.0 ** (BIAS - 127)) >> (23 - M)) & ONES
        negative = _bits(x) < 0
        if KIND == "fnuz":
            code = tl.where(x != x, ONES + 1, tl.where(negative & (code != 0), code + ONES + 1, code))
        else:
            code = tl.where(x != x, ONES, tl.where(negative, code + ONES + 1, code))
    return code.to(tl.uint8)


@triton.jit
def round_up(x, E: tl.constexpr, M: tl.constexpr, BIAS: tl.constexpr, LARGEST: tl.constexpr, KIND: tl.constexpr):
    """`x` is not negative. Adding 1 to a code would be shorter, but sums of converted bytes get miscompiled."""
    x = tl.where(x > LARGEST, LARGEST, x)
    if KIND == "power":
        above = _float(tl.where(_bits(x) <= 0x400000, 0x400000, (_bits(x) + 0x7FFFFF) & 0x7F800000))
    else:
        pivot = _pivot(x, M, BIAS)
        nearest = x + pivot - pivot
        above = tl.where(nearest < x, nearest + pivot * 2.0**-23, nearest)
    return tl.where(x != x, x, above)


@triton.jit
def round_up_to(x, LARGEST: tl.constexpr, TYPE: tl.constexpr):
    """The same for a float type of 16 or 32 bits."""
    x = tl.where(x > LARGEST, LARGEST, x)
    if TYPE.primitive_bitwidth == 16:
        nearest = x.to(TYPE)
        code = nearest.to(tl.int16, bitcast=True) + (nearest.to(tl.float32) < x).to(tl.int16)
        x = code.to(TYPE, bitcast=True).to(tl.float32)
    return x


@triton.jit
def load_bits(base, index, mask, BITS: tl.constexpr):
    """Elements of 1 or 4 bits. The first of a byte has its lowest bits."""
    SHIFT: tl.constexpr = 3 if BITS == 1 else 1
    byte = tl.load(base + (index >> SHIFT), mask, 0).to(tl.int32)
    return ((byte >> ((index & (8 // BITS - 1)) * BITS).to(tl.int32)) & ((1 << BITS) - 1)).to(tl.uint8)


@triton.jit
def pack_halves(pair):
    """Two bytes' low halves as one byte."""
    return ((pair & 15) | (pair >> 4 & 240)).to(tl.uint8)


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
