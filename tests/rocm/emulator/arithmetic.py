"""Vector arithmetic that tinygrad misreads."""

import numpy as np

from .lanes import run_stock
from .wave import FIRST_VECTOR, need

FLOAT_CONSTANTS = {128: 0, 240: 0.5, 241: -0.5, 242: 1, 243: -1, 244: 2, 245: -2, 246: 4, 247: -4}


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
