"""A graph as bytes, and its kernels as text."""

from collections.abc import Sequence
from typing import Any, Literal, overload

from hipdnn_core import KernelCache

from . import tensors
from .building import Building
from .errors import translated
from .handles import core_handle

Stored = bytes | bytearray | memoryview | str | Sequence[int]


class kernel_cache(KernelCache):
    __doc__ = KernelCache.__doc__
    deserialize = translated(KernelCache.deserialize)


def create_kernel_cache() -> kernel_cache:
    """Give it to `pygraph` to collect compiled kernels for another machine. Graphs share kernels without one too."""
    return kernel_cache()


class Storing(Building):
    @overload
    def serialize(self, *, as_bytes: Literal[False] = False, include_kernels: bool = True) -> list[int]: ...
    @overload
    def serialize(self, *, as_bytes: Literal[True], include_kernels: bool = True) -> bytes: ...
    @translated
    def serialize(self, *, as_bytes: bool = False, include_kernels: bool = True) -> list[int] | bytes:
        """The graph in hipDNN's binary format, with its built plan if it has one, whose kernels are always included."""
        self._refuse_vectors()
        data = self._program.serialize()
        return data if as_bytes else list(data)

    @translated
    def deserialize(
        self,
        handle_: int | Stored | None = None,
        pyobj: Any = None,
        enforce_precompiled: bool = False,
        run_warmup: bool = True,
    ) -> None:
        """Become a stored graph, ready to execute. The handle may be left out.

        Takes what `serialize` gave, or a hipDNN graph, binary or JSON. If no stored plan can run here, one is built,
        unless `enforce_precompiled` is set. Nothing is run, whatever `run_warmup` says. A stored plan holds GPU code:
        load only what you would run.
        """
        handle, data = handle_, pyobj
        if not (handle is None or isinstance(handle, int)):  # the other overload, with all one place earlier
            handle, data, enforce_precompiled = None, handle_, enforce_precompiled if pyobj is None else pyobj
        if data is None:
            raise TypeError("deserialize needs the stored graph")
        core = self._planning_handle() if handle is None else core_handle(handle)
        program, filters = self._program, self._program.filter
        program.deserialize(data, core, self._planned_device(core), stored_plan_only=enforce_precompiled)
        program.filter, self._declared, self._pinned = filters, [], None
        for each in program.model.find_tensors():
            each.__class__ = tensors.tensor
