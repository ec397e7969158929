"""Loads a code object as the hardware would, and runs it with our instructions in the place of tinygrad's."""

import ctypes
import re
import struct
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
from test.mockgpu.amd import emu

from . import accesses, arithmetic, lanes, products
from .wave import Wave, current, need

OURS = {  # by name, encoding and architecture
    r"^(BUFFER|GLOBAL)_(GL\d_)?(INV|WB)": lambda *_: None,  # there are no caches
    r"^BUFFER_": accesses.buffer,
    r"^GLOBAL_(ATOMIC|LOAD_LDS)|^SCRATCH_": accesses.flat,
    r"^DS_(READ|WRITE|LOAD|STORE)(?!X|_ADDTID)": accesses.local,
    r"MFMA.*F8F6F4": products.narrow_product,
    r"MFMA_F64": products.double_product,
    r"MFMA|WMMA": products.product,
    r"_DPP": lanes.dpp,
    r"^V_(?!PK|DOT|CVT_PK).*_[FUIB]16\w* VOP[12C](_LIT)? cdna": arithmetic.sixteen_bits,
    r"^V_DIV_FIXUP_F16 VOP3 cdna": arithmetic.divide_fixup,
    r"^V_CVT_F32_F16\w* VOP1_SDWA": arithmetic.widen_half,
    r"(FMA|MAD)_MIX": arithmetic.mixed_fma,
    r"^V_M(AX|IN)IMUM3_F32 VOP3 cdna": arithmetic.extreme_of_three,
    r"PERMLANE(16|32)_SWAP": lanes.swap,
    r"PERMLANEX?16_B32": lanes.permlane,
    r"DS_BPERMUTE_B32|DS_SWIZZLE": lanes.permute_through_lds,
}
UNDECODED = {("rdna3", 0b111000): emu.ir3.MUBUF, ("rdna4", 0b110001): emu.ir4.VBUFFER}
LOAD_SCALES = b"\xac\xd3"  # the opcode of the first half of a scaled MFMA, the only instruction of 16 bytes
USER_REGISTER_WORDS = (4, 2, 2, 2, 2, 2, 1)
ARGUMENTS_BIT = 3
KEEP_DENORMALS, FLUSHING = 3, emu._MXCSRContext  # tinygrad flushes them whatever the kernel asks for


def fields(instruction, name):
    layout = emu.irc.VOP3P_MFMA if "XF32" in name else instruction  # tinygrad files these under plain VOP3P
    values = {key: instruction._raw >> field.lo & field.mask for key, field in layout._fields}
    return SimpleNamespace(**values | {"bits": instruction._raw, "encoding": type(instruction).__name__})


def has_ignored_modifier(f, name):
    """Whether tinygrad would silently drop a part of the instruction."""
    sdwa = ("clmp", "src0_neg", "src0_abs", "src1_neg", "src1_abs") if hasattr(f, "dst_sel") else ()
    return "BITOP3" not in name and any(getattr(f, modifier, 0) for modifier in ("omod", *sdwa))


def decode(pc, arch):
    """Takes the place of tinygrad's decoder, and answers in the same form."""
    code = ctypes.string_at(pc, 16)
    if arch == "cdna" and code[2:4] != LOAD_SCALES:
        code = code[:8] + bytes(8)  # or tinygrad would take whatever precedes an unscaled F8F6F4 MFMA for its scales
    encoding = UNDECODED.get((arch, code[3] >> 2))
    instruction = encoding.from_bytes(code) if encoding else emu.decode_inst(code, arch)
    name, size = emu._op_name(instruction), instruction.size()
    f = fields(instruction, name)
    label = f"{name} {f.encoding} {arch}"
    ours = next((function for pattern, function in OURS.items() if re.search(pattern, label)), None)
    if not ours and not has_ignored_modifier(f, name):
        try:
            return emu._get_runner(code[: size + 4], arch), instruction
        except Exception as error:  # it has no one way of saying that it lacks an instruction
            raise NotImplementedError(name) from error

    def run(*buffers):
        wave = Wave(buffers)
        try:
            need(ours)
            ours(wave, f, name)
        except NotImplementedError as error:
            raise NotImplementedError(f"this form of {name}") from error
        wave.pc[0] = pc + size

    return (SimpleNamespace(arg=SimpleNamespace(globals=range(6))), SimpleNamespace(fxn=run)), instruction


emu._decode_at = decode


def load_image(elf):
    segments = list(elf.iter_segments("PT_LOAD"))
    image = ctypes.create_string_buffer(max(s["p_vaddr"] + s["p_memsz"] for s in segments) + 256)
    for segment in segments:
        image[segment["p_vaddr"] : segment["p_vaddr"] + segment["p_filesz"]] = segment.data()
    return image


def argument_segment(launch):
    """The caller's arguments, and the hidden ones that HIP appends."""
    hidden = {f"hidden_block_count_{axis}": count for axis, count in zip("xyz", launch.grid)}
    hidden |= {f"hidden_group_size_{axis}": size for axis, size in zip("xyz", launch.block)}
    segment = ctypes.create_string_buffer(launch.kernel.kernel[".kernarg_segment_size"] + 64)
    given = iter(launch.arguments)
    for argument in launch.kernel.kernel[".args"]:
        kind, start, size = argument[".value_kind"], argument[".offset"], argument[".size"]
        is_hidden = kind.startswith("hidden_")
        segment[start : start + size] = hidden.get(kind, 0).to_bytes(size, "little") if is_hidden else next(given)
    return segment


def execute(launch):
    """Raises NotImplementedError, with the instruction's name, for what cannot be emulated."""
    kernel = launch.kernel
    image, arguments = load_image(kernel.elf), argument_segment(launch)
    descriptor = kernel.elf.get_section_by_name(".dynsym").get_symbol_by_name(f"{kernel.name}.kd")[0]["st_value"]
    lds, scratch, entry, modes, resources, properties, preload = struct.unpack_from("<II8xq24xIIHH", image, descriptor)
    emu._MXCSRContext = nullcontext if modes >> 16 & 3 == KEEP_DENORMALS else FLUSHING
    registers = []
    for bit, words in enumerate(USER_REGISTER_WORDS):  # the pointers to the dispatch packet and the queue are null
        if properties >> bit & 1:
            address = ctypes.addressof(arguments)
            registers += [address & 0xFFFFFFFF, address >> 32] if bit == ARGUMENTS_BIT else [0] * words
    registers += struct.unpack_from(f"<{preload & 127}I", arguments, 4 * (preload >> 7))
    entry += 256 * bool(preload)  # firmware that preloads arguments skips the prologue that would load them
    current.target, current.arch = kernel.arch, {"gfx11": "rdna3", "gfx12": "rdna4"}.get(kernel.arch[:5], "cdna")
    current.lds, current.scratch, current.spills = lds + launch.lds, scratch, {}
    resources |= -(-current.lds // 512) << 15
    start = ctypes.addressof(image) + descriptor + entry
    with np.errstate(all="ignore"):
        emu.run_asm(
            start,
            len(image),
            *launch.grid,
            *launch.block,
            ctypes.addressof(arguments),
            resources,
            0,
            current.arch,
            registers,
        )
