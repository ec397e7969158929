"""NumPy's view of one wave of the emulator."""

import ctypes
from types import SimpleNamespace

import numpy as np
from test.mockgpu.amd import emu

M0, EXEC, PC = 124, 126, 256  # places in CDNA's scalar register file
FIRST_VECTOR = 256  # an operand field counts the vector registers from here

current = SimpleNamespace()
"""The launch in progress: `arch`, bytes of `lds` and of `scratch` for each lane, and each wave's `spills`."""


def memory(address, count, dtype=np.uint8):
    return np.frombuffer((ctypes.c_char * (count * np.dtype(dtype).itemsize)).from_address(int(address)), dtype)


def need(condition):
    if not condition:
        raise NotImplementedError


class Wave:
    """The registers s[register], v[register, lane] and the accumulators a[register, lane]."""

    def __init__(self, buffers):
        lanes = 64 if current.arch == "cdna" else 32
        self.buffers, self.lane, self.lds = buffers, np.arange(lanes), buffers[3].value
        self.s = memory(buffers[0].value, emu.SGPR_COUNT, np.uint32)
        self.v, self.a = (memory(buffers[i].value, 256 * lanes, np.uint32).reshape(256, lanes) for i in (1, 5))
        self.exec, self.pc = self.s[EXEC : EXEC + lanes // 32].view(np.uint8), self.s[PC : PC + 2].view(np.uint64)
        self.on = np.unpackbits(self.exec, bitorder="little").astype(bool)

    def file(self, is_accumulator):
        return self.a if is_accumulator else self.v

    def operand(self, source):
        """Each lane's bits of the vector or scalar register that an operand field names."""
        return self.v[source - FIRST_VECTOR] if source >= FIRST_VECTOR else np.full_like(self.v[0], self.s[source])
