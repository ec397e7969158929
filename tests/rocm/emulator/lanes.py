"""Moves between the lanes of a wave."""

from functools import cache

import numpy as np
from test.mockgpu.amd.emu import _decode_at as stock_decode

from .wave import FIRST_VECTOR, current, need


def dpp_sources(lane, control):
    """The lane that each lane reads, or -1."""
    if control < 0x100:
        return lane & ~3 | control >> 2 * (lane & 3) & 3
    amount, row, place = control & 15, lane & ~15, lane & 15
    sources = {
        0x100: np.where(place + amount < 16, lane + amount, -1),
        0x110: np.where(place >= amount, lane - amount, -1),
        0x120: row | place - amount & 15,
        0x130: np.where(lane < len(lane) - 1, lane + 1, -1) if amount == 0 else lane - 1 if amount == 8 else None,
        0x140: {0: lane ^ 15, 1: lane ^ 7, 2: row - 1, 3: np.where(lane > 31, 31, -1)}.get(amount),
        0x150: row | amount,
        0x160: lane ^ amount,
    }.get(control - amount)
    need(sources is not None)
    return sources


def dpp(wave, f, name):
    """Shuffle src0 into a borrowed register, then run the plain instruction: tinygrad's row_bcast is wrong."""
    need(f.encoding in ("VOP1_DPP16", "VOP2_DPP16") and not (f.src0_neg or f.src0_abs or f.src1_neg or f.src1_abs))
    need("64" not in name and (f.vsrc0 < 128 or "16" not in name))
    source = dpp_sources(wave.lane, f.dpp)
    valid = (source >= 0) & (wave.on[source] | bool(getattr(f, "fi", 0)))
    unmasked = f.row_mask >> wave.lane // 16 & f.bank_mask >> (wave.lane & 15) // 4 & 1 > 0
    writes = wave.on & unmasked & (valid | bool(f.bc))
    spare = min({0, 1, 2} - {f.vdst & 127, getattr(f, "vsrc1", 0) & 127})
    saved = wave.v[spare].copy(), wave.exec.copy()
    wave.v[spare], wave.exec[:] = wave.v[f.vsrc0, source] * valid, np.packbits(writes, bitorder="little")
    run_stock(wave, f.bits & 0xFFFFFE00 | FIRST_VECTOR + spare)
    wave.v[spare], wave.exec[:] = saved


@cache
def _stock_program(bits, arch):
    code = np.frombuffer(bits.to_bytes(16, "little"), np.uint32)
    return code, *stock_decode(code.ctypes.data, arch)[0]


def run_stock(wave, bits):
    """Have tinygrad execute an instruction that is not in the program."""
    code, program, runtime = _stock_program(bits, current.arch)
    wave.pc[0] = code.ctypes.data
    runtime.fxn(*(wave.buffers[i] for i in program.arg.globals))


def swap(wave, f, name):
    """The upper half (or the odd rows) of vdst trades places with the lower half (or the even rows) of src0."""
    need(wave.on.all())
    upper, other = wave.lane & (32 if "32_SWAP" in name else 16) > 0, f.src0 - FIRST_VECTOR
    wave.v[f.vdst, upper], wave.v[other, ~upper] = wave.v[other, ~upper], wave.v[f.vdst, upper]


def permlane(wave, f, name):
    need(f.opsel & 1 or wave.on.all())  # that bit lets inactive lanes be read
    low, high = (f.literal if source == 255 else int(wave.s[source]) for source in (f.src1, f.src2))
    places = np.array([(low | high << 32) >> 4 * (lane % 16) & 15 for lane in range(32)])
    source = wave.lane & 16 ^ 16 * ("X16" in name) | places
    wave.v[f.vdst, wave.on] = wave.v[f.src0 - FIRST_VECTOR, source][wave.on]


def permute_through_lds(wave, f, name):
    lane, offset = wave.lane, f.offset1 << 8 | f.offset0
    if "BPERMUTE" in name:
        data, source = f.data0, (wave.v[f.addr] + offset) // 4 % len(lane)
    else:
        need(offset < 0xC000)
        masked = (lane & (32 | offset & 31) | offset >> 5 & 31) ^ offset >> 10  # the and, or and xor masks
        data, source = f.addr, dpp_sources(lane, offset & 0xFF) if offset >> 15 else masked
    wave.v[f.vdst, wave.on] = (wave.v[data, source] * wave.on[source])[wave.on]
