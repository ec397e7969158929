"""Reads an AMD code object as HIP does: from its own bytes, with nothing taken from Triton or from our plan."""

import ctypes
import io
import struct
from typing import NamedTuple

import msgpack
from elftools.elf.elffile import ELFFile


class Parameter(NamedTuple):
    offset: int
    size: int
    is_pointer: bool


class CodeObject:
    def __init__(self, code):
        self.code, self.elf = code, ELFFile(io.BytesIO(code))
        (note,) = (n for n in self.elf.get_section_by_name(".note").iter_notes() if n["n_name"] == "AMDGPU")
        metadata = msgpack.unpackb(note["n_descdata"])
        (self.kernel,) = metadata["amdhsa.kernels"]
        self.name = self.kernel[".name"]
        self.arch = metadata["amdhsa.target"].partition(":")[0].rpartition("-")[2]
        self.parameters = [
            Parameter(argument[".offset"], argument[".size"], argument[".value_kind"] == "global_buffer")
            for argument in self.kernel[".args"]
            if not argument[".value_kind"].startswith("hidden_")  # HIP fills these in
        ]

    @classmethod
    def at(cls, address):
        """HIP is given no length. The section headers come last in the file."""
        start, entry_size, count = struct.unpack_from("<Q10xHH", ctypes.string_at(address, 64), 40)
        return cls(ctypes.string_at(address, start + entry_size * count))
