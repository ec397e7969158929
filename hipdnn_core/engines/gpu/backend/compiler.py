"""Triton, used as a compiler: it needs no device and no torch."""

import hashlib
import linecache
import math
import struct
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.driver import TMA_DTYPE_DEVICE_TO_HOST
from triton.compiler import ASTSource

from ....graph.errors import ErrorCode, GraphError
from ....runtime.forks import ForkSafeLock
from ....runtime.targets import Target
from ....runtime.tensor_maps import MapFormat
from ..codegen.entry import Parameter, Source
from .ptxas import has_two_layouts_at_one_address, reassembled
from .variables import code_variables

_AMD_OPTIONS = {"llvm_fn_attrs": "amdgpu-no-hostcall-ptr"}
"""No kernel calls the host, but with Triton 3.8's asynchronous copies LLVM cannot tell, and asks for a hostcall buffer.
HIP refuses that where PCIe atomics are off. Older Tritons ignore the option."""
_lock = ForkSafeLock()
_CACHE_FAILURES = OSError, ValueError, KeyError
_ELF_HEADER = struct.Struct("<4s28xQQ6x4H")
"""The magic, the offsets of the segments' and the sections' tables, and then the entry size and count of each."""
_ROOM_FOR_A_KERNEL = 1 << 20


@contextmanager
def defined(source: Source) -> Iterator[Any]:
    """The kernel as a Triton function. One thread at a time has one, since the interpreter patches the language."""
    file = f"<kernel {hashlib.sha256(source.text.encode()).hexdigest()[:16]}>"
    with _lock:
        namespace: dict[str, Any] = {"__name__": "generated"}
        # Triton reads a function's source back from its file.
        linecache.cache[file] = len(source.text), None, source.text.splitlines(keepends=True), file
        try:
            exec(compile(source.text, file, "exec"), namespace)
            yield namespace[source.name]
        finally:
            linecache.cache.pop(file, None)


def compiled(source: Source, target: Target) -> Any:
    """Triton's own result, with the assembly."""
    attributes = {
        (index,): [["tt.divisibility", parameter.multiple]] * (parameter.multiple > 1)
        + [["tt.pointer_range", 32]] * parameter.within_2_gib
        for index, parameter in enumerate(source.parameters)
    }
    backend, arch = ("hip", target.arch) if target.is_amd else ("cuda", int(target.arch.removeprefix("sm_")))
    with defined(source) as function, triton.knobs.compilation.scope(), ExitStack() as stack:
        triton.knobs.compilation.disable_line_info = True  # it would put this machine's paths into stored plans
        if code_variables(target):  # the key of Triton's own cache leaves some of them out
            triton.knobs.compilation.always_compile = True
        signature = {name: _compiled_type(parameter) for name, parameter in zip(function.arg_names, source.parameters)}
        options = {"enable_fp_fusion": True, **(_AMD_OPTIONS if target.is_amd else {}), **dict(source.options)}
        program = stack.enter_context(_as_source(function, signature, {}, attributes))
        request = program, GPUTarget(backend, arch, target.wave_size), options
        try:
            try:
                return _whole(triton.compile(*request))
            except _CACHE_FAILURES:  # Triton trusts what is in its cache, and cannot compile without writing there
                with TemporaryDirectory() as folder, triton.knobs.cache.scope():
                    triton.knobs.cache.dir = folder
                    return _whole(triton.compile(*request))
        except Exception as error:
            _raise_if_the_disk_failed(error)
            cause: BaseException = error
            while cause.__cause__:
                cause = cause.__cause__
            raise GraphError(
                ErrorCode.GRAPH_EXECUTION_PLAN_CREATION_FAILED,
                f"Triton {triton.__version__} failed on the kernel {source.name} for {target.arch}: {cause}",
            ) from error


def _compiled_type(parameter: Parameter) -> str:
    if not parameter.rows:
        return parameter.type
    one_side = [1] * (len(parameter.rows) - 1) + [math.prod(parameter.rows)]
    return parameter.type.replace(str(list(parameter.rows))[:-1], str(one_side)[:-1])


def _map_format(facts: dict[str, Any], parameter: Parameter) -> MapFormat:
    box = facts["block_size"]
    if parameter.rows:
        assert math.prod(box[:-1]) == math.prod(parameter.rows), "TMA must fetch all of the rows at once"
        box = [*parameter.rows, box[-1]]
    return MapFormat(TMA_DTYPE_DEVICE_TO_HOST[facts["elem_type"]], facts["elem_size"], facts["swizzle"], box)


def _as_source(function: Any, *details: Any) -> AbstractContextManager[Any]:
    if not function.is_gluon():
        return nullcontext(ASTSource(function, *details))
    from .gluon import gluon_source

    return gluon_source(function, *details)


def _whole(kernel: Any) -> Any:
    """A crash or a full disk leaves a file short. A 64-bit ELF file ends with one of its two tables."""
    code = kernel.asm["hsaco" if "hsaco" in kernel.asm else "cubin"]
    magic, segments, sections, *entries = _ELF_HEADER.unpack_from(code.ljust(_ELF_HEADER.size, b"\0"))
    end = max(segments + entries[0] * entries[1], sections + entries[2] * entries[3])
    if magic != b"\x7fELF" or len(code) < end or not kernel.asm.get("ptx", True):
        raise ValueError(f"its code object of {len(code)} bytes is incomplete")
    return kernel


def _raise_if_the_disk_failed(error: Exception) -> None:
    """That is no reason to call the graph unsupported. Assemblers and linkers report it in words of their own."""
    if isinstance(error, OSError):
        raise error
    with TemporaryFile() as file:
        file.write(bytes(_ROOM_FOR_A_KERNEL))


def compile_kernel(source: Source, target: Target) -> tuple[int, int, int, list[MapFormat], bytes]:
    """The threads, shared memory and scratch of one program, its descriptors' formats, and the code object."""
    kernel = compiled(source, target)
    facts, code = kernel.metadata, kernel.asm["hsaco" if target.is_amd else "cubin"]
    if target.miscompiles_mma_registers and has_two_layouts_at_one_address(kernel.asm["ptx"]):
        code = reassembled(kernel.asm["ptx"])
    descriptors = (parameter for parameter in source.parameters if parameter.type.startswith("tensordesc"))
    maps = list(map(_map_format, getattr(facts, "tensordesc_meta", None) or (), descriptors))
    return facts.num_warps * facts.warp_size, facts.shared, getattr(facts, "global_scratch_size", 0) or 0, maps, code
