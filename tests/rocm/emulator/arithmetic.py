"""Vector arithmetic that tinygrad misreads."""

import numpy as np

from .lanes import run_stock
from .wave import FIRST_VECTOR, need

FLOAT_CONSTANTS = {128: 0, 240: 0.5, 241: -0.5, 242: 1, 243: -1, 244: 2, 245: -2, 246: 4, 247: -4}
LOW_WORD, HIGH_WORD, DWORD = 4, 5, 6  # the parts of a register that SDWA selects


def mixed_fma(wave, f, name):
    """Each operand is a float32 or one half of a register, and so is the result."""
    need(not f.clmp and "BF16" not in name)
    operands = []
    for place, source in enumerate((f.src0, f.src1, f.src2)):
        if source in FLOAT_CONSTANTS:
            value = np.full(len(wave.lane), FLOAT_CONSTANTS[source], np.float64)
        else:
            need(not 128 <= source < FIRST_VECTOR)
            bits = wave.operand(source)
            is_half = (f.opsel_hi | f.opsel_hi2 << 2) >> place & 1
            value = bits.view(np.float16)[f.opsel >> place & 1 :: 2] if is_half else bits.view(np.float32)
        value = abs(value) if f.neg_hi >> place & 1 else value
        operands.append(value.astype(np.float64) * (-1 if f.neg >> place & 1 else 1))
    result, register = operands[0] * operands[1] + operands[2], wave.v[f.vdst]
    target = register.view(np.float32) if "MIX_F32" in name else register.view(np.float16)[int("MIXHI" in name) :: 2]
    target[wave.on] = result[wave.on]


def extreme_of_three(wave, f, name):
    """IEEE's maximum and minimum, which keep a NaN. tinygrad reads them as max and min, which drop it."""
    need(not (f.clmp or f.omod))
    operands = []
    for place, source in enumerate((f.src0, f.src1, f.src2)):
        bits = wave.operand(source)
        value = abs(bits.view(np.float32)) if f.abs >> place & 1 else bits.view(np.float32)
        operands.append(-value if f.neg >> place & 1 else value)
    result = (np.max if "MAXIMUM" in name else np.min)(operands, axis=0)
    wave.v[f.vdst].view(np.float32)[wave.on] = result[wave.on]


def divide_fixup(wave, f, name):
    """The quotient in src0 stands, unless the denominator or the numerator is a zero, an infinity or a NaN."""
    need(not (f.clmp or f.omod or f.opsel))
    operands = []
    for place, source in enumerate((f.src0, f.src1, f.src2)):
        value = wave.operand(source).astype(np.uint16).view(np.float16)
        if source in FLOAT_CONSTANTS:
            value = np.full_like(value, FLOAT_CONSTANTS[source])
        value = abs(value) if f.abs >> place & 1 else value
        operands.append(-value if f.neg >> place & 1 else value)
    quotient, denominator, numerator = operands
    is_ordinary = np.isfinite(denominator) & np.isfinite(numerator) & (denominator != 0) & (numerator != 0)
    exact = numerator / denominator
    wave.v[f.vdst, wave.on] = np.where(is_ordinary, np.copysign(quotient, exact), exact).view(np.uint16)[wave.on]


def widen_half(wave, f, name):
    """Either half of a register, with its modifiers, which tinygrad drops."""
    need(f.dst_sel == DWORD and f.src0_sel >= LOW_WORD and not (f.s0 or f.clmp or f.omod))
    value = wave.v[f.vsrc0].view(np.float16)[int(f.src0_sel == HIGH_WORD) :: 2].astype(np.float32)
    value = abs(value) if f.src0_abs else value
    wave.v[f.vdst].view(np.float32)[wave.on] = (-value if f.src0_neg else value)[wave.on]


def sixteen_bits(wave, f, name):
    """CDNA's short encodings. tinygrad reads them as RDNA's, where the registers from 128 on are upper halves and a
    result leaves the other half as it was, so they run on the registers 0 to 2."""
    bits, saved, is_comparison = f.bits, wave.v[:3].copy(), f.encoding.startswith("VOPC")
    staged = wave.v[[max(f.src0 - FIRST_VECTOR, 0), getattr(f, "vsrc1", 0), 0 if is_comparison else f.vdst]]
    if f.src0 >= FIRST_VECTOR:
        bits = bits & ~0x1FF | FIRST_VECTOR
    if not f.encoding.startswith("VOP1"):
        bits = bits & ~(0xFF << 9) | 1 << 9
    if not is_comparison:
        bits = bits & ~(0xFF << 17) | 2 << 17
    wave.v[:3] = staged
    run_stock(wave, bits)
    result, wave.v[:3] = wave.v[2].copy(), saved
    if not is_comparison:
        wave.v[f.vdst, wave.on] = (result if "CVT_F32" in name else result & 0xFFFF)[wave.on]
