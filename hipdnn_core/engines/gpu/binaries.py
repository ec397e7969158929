"""Compiled kernels, cached in memory and on disk. Finding one there does not import Triton."""

import hashlib
import importlib.util
import json
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path

from ...graph.errors import unsupported
from ...runtime import disk_cache, driver, kernel_cache
from ...runtime.targets import Target
from ...runtime.tensor_maps import MapFormat
from .source import Source

_KEPT_IN_MEMORY = 1024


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


@lru_cache(_KEPT_IN_MEMORY)
def binary_of(source: Source, target: Target) -> Binary:
    key = hashlib.sha256(repr((_toolchain(), source, target.arch)).encode()).hexdigest()
    if stored := kernel_cache.find(key) or disk_cache.read("kernels", key):
        return Binary.from_bytes(stored, key)
    from .compiler import compile_kernel

    binary = Binary(source.name, *compile_kernel(source, target), key)
    disk_cache.write("kernels", key, binary.to_bytes())
    return binary


@cache
def _toolchain() -> str:
    """A digest of all else that decides a kernel's code: our Triton functions, how we compile, and Triton's build."""
    triton = importlib.util.find_spec("triton")
    if triton is None or triton.origin is None:
        raise unsupported(
            "building a plan for a GPU needs Triton: install the `triton` extra of cudnn-compat, or ROCm's PyTorch"
        )
    here, theirs = Path(__file__).parent, Path(triton.origin)
    files = [*sorted(here.glob("kernels/*.py")), here / "compiler.py", here / "reassembly.py", theirs]
    build = [library.stat().st_size for library in sorted(theirs.parent.glob("_C/libtriton*"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files) + repr(build).encode()).hexdigest()
