"""Compiled kernels, cached in memory and on disk. Finding one there does not import Triton."""

import hashlib
import importlib.util
import json
import os
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path

from ....graph.errors import unsupported
from ....runtime import disk_cache, driver, kernel_cache
from ....runtime.compiling import report_miss
from ....runtime.targets import Target
from ....runtime.tensor_maps import MapFormat
from ..codegen.entry import Source
from .variables import code_variables

_KEPT_IN_MEMORY = 1024
_TRITON_SETTINGS = "TRITON_HIP_", "AMDGCN_", "TRITON_DEBUG", "TRITON_PTXAS_", "PTXAS_OPTIONS", "DISABLE_LLVM_OPT"
"""How the names start of the environment variables that change Triton's code."""


@dataclass(eq=False)
class Binary:
    name: str
    threads: int
    shared_memory: int
    scratch: int
    """The bytes of global memory that each program needs for the descriptors that it makes itself."""
    maps: list[MapFormat]
    code: bytes
    key: str = ""
    """Its name in the caches; empty for one out of a stored plan."""
    _loaded: dict[int, driver.Function] = field(default_factory=dict)

    def function_on(self, ordinal: int) -> int:
        """Its handle on a GPU, which is valid while this object lives."""
        if ordinal not in self._loaded:
            self._loaded.setdefault(ordinal, driver.Function(ordinal, self.code, self.name, self.shared_memory))
        return self._loaded[ordinal].pointer

    def to_bytes(self) -> bytes:
        return (
            json.dumps([self.name, self.threads, self.shared_memory, self.scratch, self.maps]).encode()
            + b"\n"
            + self.code
        )

    @classmethod
    def from_bytes(cls, data: bytes, key: str = "") -> "Binary":
        header, _, code = data.partition(b"\n")
        name, threads, shared_memory, scratch, maps = json.loads(header)
        return cls(name, threads, shared_memory, scratch, [MapFormat(*each) for each in maps], code, key)


def interpretable(source: Source) -> Binary:
    """What stands for a code object in the interpreter. Its text calls our kernels, so it says which ones."""
    return Binary(source.name, 0, 0, 0, [], json.dumps([source.text, source.parameters, engine_digest()]).encode())


@lru_cache(_KEPT_IN_MEMORY)
def binary_of(source: Source, target: Target) -> Binary:
    key = key_of(source, target)
    if stored := kernel_cache.find(key) or disk_cache.read("kernels", key):
        return Binary.from_bytes(stored, key)
    variables = " ".join(f"{name}={value}" for name, value in code_variables(target).items())
    report_miss(key, source.name, variables and f" (as compiled with {variables})")
    from .compiler import compile_kernel

    binary = Binary(source.name, *compile_kernel(source, target), key)
    disk_cache.write("kernels", key, binary.to_bytes())
    return binary


def key_of(source: Source, target: Target) -> str:
    return disk_cache.key_for(target.arch, (_toolchain(), code_variables(target), source))


@cache
def _toolchain() -> str:
    """A digest of all else that decides a kernel's code: our source, and Triton's build and settings."""
    triton = importlib.util.find_spec("triton")
    if triton is None or triton.origin is None:
        raise unsupported(
            "building a plan for a GPU needs Triton: install the `triton` extra of cudnn-compat, or ROCm's PyTorch"
        )
    theirs = Path(triton.origin)
    build = [library.stat().st_size for library in sorted(theirs.parent.glob("_C/libtriton*"))]
    settings = sorted(each for each in os.environ.items() if each[0].startswith(_TRITON_SETTINGS))
    return hashlib.sha256(repr((engine_digest(), theirs.read_bytes(), build, settings)).encode()).hexdigest()


@cache
def engine_digest() -> str:
    """Of every file of the GPU engine, so that no kernel or helper can be left out, wherever it lies."""
    files = sorted(Path(__file__).parent.parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
