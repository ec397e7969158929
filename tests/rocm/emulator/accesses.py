"""Loads, stores and atomics. Each function takes the wave, the instruction's fields and its name."""

import re
from functools import cache

import numpy as np

from .wave import M0, current, memory, need

BYTES = {"BYTE": 1, "SHORT": 2, "DWORD": 4, "DWORDX2": 8, "DWORDX3": 12, "DWORDX4": 16, "X2": 8}


@cache
def width(name):
    """The bytes that each lane moves, and whether a narrow load extends the sign."""
    kind = re.search(r"_(?:([BUIF])(\d+)|([US]?)(BYTE|SHORT|DWORD(?:X\d)?|X2))(_|$)", name)
    need(not re.search("FORMAT|LDS", name) and (kind or "ATOMIC" in name))
    if not kind:
        return 4, False
    return BYTES.get(kind[4]) or int(kind[2]) // 8, (kind[1] or kind[3]) in ("I", "S")


def transfer(name, registers, on, addresses, in_range=True):
    """Act at one host address for each lane, and return what `registers` would then hold.

    Out of range, a load gives 0 and a store is dropped.
    """
    (size, is_signed), start = width(name), 2 * ("_HI" in name)
    words, lanes = -(-size // 4), np.flatnonzero(on & in_range)
    data = registers[:words].T.copy().view(np.uint8)
    is_load = "LOAD" in name or "READ" in name
    if is_load:
        data[on, start : start + 2 if "D16" in name else None] = 0
    if "ATOMIC" in name:
        swapped_for = registers[words : 2 * words].T.copy().view(np.uint8)
        for lane in lanes:
            data[lane] = atomic(name, memory(addresses[lane], size), data[lane], swapped_for[lane])
    elif len(lanes):
        low = addresses[lanes].min()
        places = (addresses[lanes] - low)[:, None] + np.arange(size)
        span = memory(low, places.max() + 1)
        if is_load:
            data[lanes, start : start + size] = span[places]
            if is_signed:
                sign = 255 * (data[lanes, start + size - 1, None] >> 7)
                data[lanes, start + size : start + 2 if "D16" in name else None] = sign
        else:
            span[places] = data[lanes, start : start + size]
    return data.view(np.uint32).T


def atomic(name, cell, operand, expected):
    """Change one cell, and return what it held."""
    before = cell.copy()
    if "CMPSWAP" in name:
        cell[:] = operand if (cell == expected).all() else cell
        return before
    kind = re.search(r"ATOMIC_([SU]?)(ADD|MIN|MAX|SWAP|AND|OR)(?:_NUM)?(?:_([BUIF])\d+|_X2)?$", name)
    need(kind)
    dtype = {"S": "i", "I": "i", "F": "f"}.get(kind[1] or kind[3], "u") + str(len(cell))
    combine = {"ADD": np.add, "MIN": np.fmin, "MAX": np.fmax, "SWAP": lambda _, new: new}
    combine |= {"AND": np.bitwise_and, "OR": np.bitwise_or}
    cell.view(dtype)[:] = combine[kind[2]](cell.view(dtype), operand.view(dtype))
    return before


def access(wave, f, name, source, destination, addresses, in_range=True):
    file = wave.file(getattr(f, "acc", 0))
    data = transfer(name, file[destination if "LOAD" in name else source :], wave.on, addresses, in_range)
    if "LOAD" in name or ("ATOMIC" in name and any(getattr(f, bit, 0) & 1 for bit in ("sc0", "glc", "th"))):
        file[destination : destination + len(data), wave.on] = data[:, wave.on]


def buffer(wave, f, name):
    """Raw buffer access, which tinygrad lacks on RDNA and has for whole dwords only on CDNA."""
    first, offset = (f.rsrc, f.ioffset) if current.arch == "rdna4" else (4 * f.srsrc, f.offset)
    low, high, records = map(int, wave.s[first : first + 3])
    has_stride = high >> 16 & 0x3FFF
    need(not (f.idxen or high >> 31 or (has_stride and not high >> 30)))  # with bit 30 a stride only swizzles the cache
    reach = (wave.v[f.vaddr].astype(np.int64) * f.offen + offset) & 0xFFFFFFFF
    addresses = (low | (high & 0xFFFF) << 32) + int(wave.s[f.soffset]) + reach
    if getattr(f, "lds", 0):
        load_into_lds(wave, name, addresses, offset, reach < records)
    else:
        access(wave, f, name, f.vdata, f.vdata, addresses, reach < records)


def load_into_lds(wave, name, addresses, offset, in_range=True):
    """The lanes' data lie side by side from M0 on, a word or four words each."""
    name = name.replace("_LDS", "")
    need(width(name)[0] in (4, 16))
    data = transfer(name, np.zeros_like(wave.v[:4]), wave.on, addresses, in_range)
    places = int(wave.s[M0]) + offset + wave.lane * 4 * len(data)
    transfer(name.replace("LOAD", "STORE"), data, wave.on, wave.lds + places, places < current.lds)


def flat(wave, f, name):
    """Global atomics (tinygrad returns the old value on RDNA3 only) and scratch (it shares one among the waves).

    Also global loads into LDS.
    """
    is_rdna4 = current.arch == "rdna4"
    at, source, offset, sign = (
        (f.vaddr, f.vsrc, f.ioffset, 1 << 23) if is_rdna4 else (f.addr, f.data, f.offset, 1 << 12)
    )
    offset, low, has_scalar = (offset ^ sign) - sign, wave.v[at].astype(np.int64), f.saddr < 124
    if "SCRATCH" in name:
        spills = current.spills.setdefault(wave.s.ctypes.data, np.zeros((len(wave.lane), current.scratch), np.uint8))
        offset += low * f.sve + int(wave.s[f.saddr]) * has_scalar
        need(((offset >= 0) & (offset < current.scratch))[wave.on].all())
        addresses = spills.ctypes.data + wave.lane * current.scratch + offset
    elif has_scalar:
        addresses = (int(wave.s[f.saddr]) | int(wave.s[f.saddr + 1]) << 32) + low + offset
    else:
        addresses = (wave.v[at + 1].astype(np.int64) << 32) + low + offset
    if "_LDS_" in name:
        load_into_lds(wave, name, addresses, offset)
    else:
        access(wave, f, name, source, f.vdst, addresses)


def local(wave, f, name):
    """LDS loads and stores: tinygrad's lack the D16 halves, accumulator data and the transposing read."""
    file, start, destination = wave.file(getattr(f, "acc", 0)), wave.v[f.addr].astype(np.int64), f.vdst
    offsets = [f.offset1 << 8 | f.offset0]
    if pair := re.search(r"(?:2|2ADDR_?)(ST64|STRIDE64)?_B(32|64)", name):
        offsets = [offset * int(pair[2]) // 8 * (64 if pair[1] else 1) for offset in (f.offset0, f.offset1)]
    is_load = "LOAD" in name or "READ" in name
    for offset, source in zip(offsets, (f.data0, f.data1)):
        address = start + offset & 0xFFFFFFFF
        data = transfer(
            name, file[destination if is_load else source :], wave.on, wave.lds + address, address < current.lds
        )
        if "_TR_" in name:
            need("B64" in name and wave.on.all())
            data = transposed(data, int(name.rpartition("B")[2]))
        if is_load:
            file[destination : destination + len(data)] = data
            destination += len(data)


def transposed(data, bits):
    """Each lane has read n elements. In each 16 lanes, lane i then gets element i of every 16 that were read."""
    rows = np.unpackbits(data.T.copy().view(np.uint8), bitorder="little").reshape(4, 64 // bits, 16, bits)
    return np.packbits(rows.transpose(0, 2, 1, 3), bitorder="little").view(np.uint32).reshape(64, 2).T
