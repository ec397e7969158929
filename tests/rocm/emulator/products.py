"""MFMA and WMMA. tinygrad orders the rows of a 32 x 32 result wrongly, and reads WMMA's constant C as a register."""

import re

import ml_dtypes
import numpy as np

from .wave import FIRST_VECTOR, current, need

TYPES = {"BF16": ml_dtypes.bfloat16, "F16": np.float16, "F32": np.float32, "XF32": np.float32, "I8": np.int8}
OCP = {"FP8": ml_dtypes.float8_e4m3fn, "BF8": ml_dtypes.float8_e5m2}
FNUZ = {"FP8": ml_dtypes.float8_e4m3fnuz, "BF8": ml_dtypes.float8_e5m2fnuz}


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
    register, group = np.arange(side // groups)[:, None], wave.lane // side
    if is_wmma:
        row = 2 * register + group if is_rdna3 else register + 8 * group
    else:
        row = register // 4 * 4 * groups + 4 * group + register % 4
    sums = np.float32 if form[2] == "F" else np.int32
    file = wave.file(getattr(f, "acc_cd", 0)).view(sums)
    addend = file[f.src2 - FIRST_VECTOR :][: len(register)] if f.src2 >= FIRST_VECTOR else wave.s.view(sums)[f.src2]
    file[f.vdst :][: len(register)] = result[row, wave.lane % side] + addend
