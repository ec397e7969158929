"""MFMA and WMMA. tinygrad orders the rows of a 32 x 32 result wrongly, and reads WMMA's constant C as a register.

It also gives the scaled MFMAs one scale for all of K, and no 4-bit operands.
"""

import re

import ml_dtypes
import numpy as np

from .wave import FIRST_VECTOR, current, need

TYPES = {"BF16": ml_dtypes.bfloat16, "F16": np.float16, "F32": np.float32, "XF32": np.float32, "I8": np.int8}
OCP = {"FP8": ml_dtypes.float8_e4m3fn, "BF8": ml_dtypes.float8_e5m2}
FNUZ = {"FP8": ml_dtypes.float8_e4m3fnuz, "BF8": ml_dtypes.float8_e5m2fnuz}
FORMATS = {0: OCP["FP8"], 1: OCP["BF8"], 4: ml_dtypes.float4_e2m1fn}
"""What CBSZ says of A, and BLGP of B, in an F8F6F4 instruction. We have no 6-bit types."""
INLINE_ZERO, INLINE_FLOATS = 128, range(240, 249)


def product(wave, f, name):
    form = re.fullmatch(r"V_(MFMA|WMMA)_([FI])32_(16|32)X\3X(\d+)_([A-Z]+\d+)(?:_([FB][PF]8)|_1K)?", name)
    need(form and min(f.src0, f.src1) >= FIRST_VECTOR)
    is_wmma, side, depth, kinds = form[1] == "WMMA", int(form[3]), int(form[4]), [form[5], form[6] or form[5]]
    if kinds[0] == "IU8":  # the negation bits say which operands are signed
        need(f.neg & 3 == 3)
        kinds = ["I8", "I8"]
    else:
        need(not any(getattr(f, x, 0) for x in (("neg", "neg_hi") if is_wmma else ("cbsz", "abid", "blgp"))))
    types = TYPES | (FNUZ if current.target == "gfx942" else OCP)
    need(kinds[0] in types)
    groups, is_rdna3 = len(wave.lane) // side, current.arch == "rdna3"

    def operand(which, source):
        """[lane group, row of A or column of B, k]. Groups share out K; on RDNA3 each holds all of it."""
        dtype = np.dtype(types[kinds[which]])
        count = depth * dtype.itemsize // 4 // (1 if is_rdna3 else groups)
        words = wave.file(getattr(f, "acc", 0) >> which & 1)[source - FIRST_VECTOR :][:count]
        words = words & np.uint32(0xFFFFE000 if "XF32" in name else 0xFFFFFFFF)  # XF32 keeps 10 bits of mantissa
        values = words.T.copy().view(dtype).astype(np.float64).reshape(groups, side, -1)
        need(not is_rdna3 or np.array_equal(*values, equal_nan=True))
        return values[:1] if is_rdna3 else values

    result = np.einsum("gik,gjk->ij", operand(0, f.src0), operand(1, f.src1))
    accumulate(wave, f, result, np.float32 if form[2] == "F" else np.int32)


def narrow_product(wave, f, name):
    """gfx950's products of 8-bit and 4-bit floats, with or without a power of two for each 32 values along K."""
    side = 16 if "16X16" in name else 32
    need(min(f.src0, f.src1) >= FIRST_VECTOR and f.cbsz in FORMATS and f.blgp in FORMATS)
    a = narrow_operand(wave.file(f.acc & 1)[f.src0 - FIRST_VECTOR :], FORMATS[f.cbsz], side)
    b = narrow_operand(wave.file(f.acc & 2)[f.src1 - FIRST_VECTOR :], FORMATS[f.blgp], side)
    if "SCALE" in name:
        a *= block_scales(wave, f.scale_src0, f.opsel & 1 | (f.opsel_hi & 1) << 1, side)
        b *= block_scales(wave, f.scale_src1, f.opsel >> 1 & 1 | f.opsel_hi & 2, side)
    accumulate(wave, f, np.einsum("gik,gjk->ij", a, b), np.float32)


def narrow_operand(registers, dtype, side):
    """[block of 32 along K, row of A or column of B, k]."""
    groups = 64 // side
    if dtype is ml_dtypes.float4_e2m1fn:  # a lane holds one block, low nibble first
        pairs = registers[:4].T.copy().view(np.uint8)
        codes = np.stack([pairs & 15, pairs >> 4], axis=-1)
    else:  # the first four registers of all groups hold the first half of K, 16 values a lane
        by_lane = registers[:8].T.copy().view(np.uint8).reshape(groups, side, 2, 16)
        codes = by_lane.transpose(1, 2, 0, 3).reshape(side, groups, 32).transpose(1, 0, 2)
    return codes.reshape(groups, side, 32).view(dtype).astype(np.float64)


def block_scales(wave, source, byte, side):
    """Each group of lanes holds the scales of one block. Of a constant, the exponent is taken."""
    bits = wave.operand(source)
    codes = bits >> (23 if source in INLINE_FLOATS else 8 * byte) & 0xFF
    return codes.astype(np.uint8).view(ml_dtypes.float8_e8m0fnu).astype(np.float64).reshape(-1, side, 1)


def double_product(wave, f, name):
    """A value takes two registers, and the rows of the result go to the groups of lanes in turn."""
    need("16X16X4" in name and min(f.src0, f.src1) >= FIRST_VECTOR and not (f.cbsz or f.abid or f.blgp))

    def doubles(file, source, count):
        return file[source - FIRST_VECTOR :][: 2 * count].T.copy().view(np.float64).T

    a, b = (doubles(wave.file(f.acc >> n & 1), source, 1).reshape(4, 16) for n, source in enumerate((f.src0, f.src1)))
    result, file = (a.T @ b).reshape(4, 64), wave.file(f.acc_cd)
    if f.src2 != INLINE_ZERO:
        need(f.src2 >= FIRST_VECTOR)
        result += doubles(file, f.src2, 4)
    file[f.vdst :][:8] = result.T.copy().view(np.uint32).T


def accumulate(wave, f, result, sums):
    """D = result + C, where each lane holds a part of one column."""
    side = len(result)
    groups = len(wave.lane) // side
    register, group = np.arange(side // groups)[:, None], wave.lane // side
    if current.arch != "cdna":
        row = 2 * register + group if current.arch == "rdna3" else register + 8 * group
    else:
        row = register // 4 * 4 * groups + 4 * group + register % 4
    file = wave.file(getattr(f, "acc_cd", 0)).view(sums)
    addend = file[f.src2 - FIRST_VECTOR :][: len(register)] if f.src2 >= FIRST_VECTOR else wave.s.view(sums)[f.src2]
    file[f.vdst :][: len(register)] = result[row, wave.lane % side] + addend
