"""Prepares the imports of CuPy and Triton for ROCm, whether we import them or the user's program does."""

import ctypes
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
from types import ModuleType

from . import rocm


class RocmImportHook:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name == "cupy._core":  # and not `cupy`, which programs look for without importing it
            rocm.load_libraries()
        elif name == "triton._C.libtriton" and _has_global_llvm():
            spec = PathFinder.find_spec(name, path)
            if spec and spec.origin and isinstance(spec.loader, ExtensionFileLoader):
                spec.loader = _DeepBindingLoader(name, spec.origin)
                return spec
        return None


def install() -> None:
    if sys.platform == "linux":
        sys.meta_path.insert(0, RocmImportHook())


def _has_global_llvm() -> bool:
    """AMD's torch loads ROCm's LLVM so. Stock Triton from 3.7 on exports its own, and crashes on a mix of the two."""
    return hasattr(ctypes.CDLL(None), "LLVMContextCreate")


class _DeepBindingLoader(ExtensionFileLoader):
    """Has a module prefer its own symbols to the process's."""

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        flags = sys.getdlopenflags()
        sys.setdlopenflags(flags | os.RTLD_DEEPBIND)
        try:
            return super().create_module(spec)
        finally:
            sys.setdlopenflags(flags)
