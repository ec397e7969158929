"""A kernel's assembly: where it comes from, and what it says of itself."""

import hashlib
import os
import re
import shutil
import subprocess
import zlib
from pathlib import Path
from tempfile import NamedTemporaryFile

from ...graph.errors import invalid, unsupported
from ...runtime import disk_cache, rocm

_ELF = b"\x7fELF"


class Listing:
    """Assembly as the compiler prints it, or as LLVM's tools recover it from a code object."""

    def __init__(self, code: bytes | str) -> None:
        if isinstance(code, bytes):
            code = _assembly_of(code) if code.startswith(_ELF) else code.decode(errors="replace")
        self.text = code
        kernels = re.findall(r"\.amdhsa_kernel (\S+)", code)
        arch = re.search(r"amdhsa-\w*-(gfx\w+)", code)
        if len(kernels) != 1 or not arch:
            raise invalid(f"expected an AMD code object, or its assembly, with one kernel, and found {len(kernels)}")
        self.name: str = kernels[0]
        self.arch: str = arch[1]

    def number(self, key: str, default: int | None = None) -> int:
        """An entry of the kernel's metadata or of its descriptor."""
        if found := re.search(rf"^[\s-]*\.{key}:? +(\d+)\s*$", self.text, re.MULTILINE):
            return int(found[1])
        if default is None:
            raise invalid(f"the assembly of {self.name} does not give its .{key}")
        return default

    def lines(self) -> list[str]:
        """The instructions, and the labels with their colons."""
        lines = (re.split(r";|//", line)[0].strip() for line in self.text.partition("s_code_end")[0].splitlines())
        return [line for line in lines if re.match(r"[.\w]+:$|(s|v|ds|buffer|global|flat|scratch)_", line)]


def _assembly_of(code: bytes) -> str:
    if kept := disk_cache.read("assembly", hashlib.sha256(code).hexdigest()):
        return zlib.decompress(kept).decode()
    return disassembled(code)


def disassembled(code: bytes) -> str:
    with NamedTemporaryFile(suffix=".hsaco") as file:
        Path(file.name).write_bytes(code)
        text = (
            _llvm("llvm-objdump", "--disassemble", "--symbolize-operands", file.name)
            + _llvm("llvm-objdump", "--disassemble-all", "--section=.rodata", file.name)
            + _llvm("llvm-readelf", "--notes", file.name)
        )
    return re.sub(r"^\w* ?<(\w+)>:", r"\1:", text, flags=re.MULTILINE)


def _llvm(tool: str, *arguments: str) -> str:
    folders = [*(str(folder / "llvm" / "bin") for folder in rocm.hip_folders()), *os.get_exec_path()]
    program = shutil.which(tool, path=os.pathsep.join(folders))
    advice = f"reading a code object that was not compiled here needs ROCm's {tool}, or on PATH that of LLVM 22"
    if not program:
        raise unsupported(advice)
    done = subprocess.run([program, *arguments], capture_output=True, text=True, errors="replace")
    if done.returncode or "<unknown>" in done.stdout:
        reason = done.stderr.strip().partition("\n")[0] or "it does not know some instructions"
        raise unsupported(f"{program} failed: {reason}; {advice}")
    return done.stdout
