"""The types of the C++ API that the core has no equal of."""

from dataclasses import dataclass
from enum import IntEnum

import hipdnn_core
from hipdnn_core import BehaviorNote, Error, Out
from hipdnn_core.internal import returns_error

from .._python.enums import knob_type as KnobType_t

__all__ = ["BehaviorNote_t", "KernelCache", "Knob", "KnobType_t"]


class BehaviorNote_t(IntEnum):
    """hipDNN's notes under both libraries' names, and those that only cuDNN has, which no plan of ours carries."""

    NOT_SET = -1
    RUNTIME_COMPILATION = BehaviorNote.RUNTIME_COMPILATION
    REQUIRES_LAYOUT_TRANSFORM = BehaviorNote.REQUIRES_LAYOUT_TRANSFORM
    SUPPORTS_CUDA_GRAPH_NATIVE_API = SUPPORTS_GRAPH_CAPTURE = BehaviorNote.SUPPORTS_GRAPH_CAPTURE
    CUBLASLT_DEPENDENCY = EXTERNAL_LIBRARY_DEPENDENCY = BehaviorNote.EXTERNAL_LIBRARY_DEPENDENCY
    SUPPORTS_EXECUTION_PLAN_SERIALIZATION = BehaviorNote.SUPPORTS_EXECUTION_PLAN_SERIALIZATION
    REQUIRES_FILTER_INT8x32_REORDER = -2
    REQUIRES_BIAS_INT8x32_REORDER = -3


@dataclass
class Knob:
    """A setting that takes the values from `min_value` to `max_value`, both included, in steps of `stride`."""

    type: KnobType_t
    max_value: int
    min_value: int
    stride: int

    maxValue = property(lambda self: self.max_value)
    minValue = property(lambda self: self.min_value)


class KernelCache:
    """Collects the kernels of the graphs that are given it, to be stored as text. Graphs share kernels without one."""

    def __init__(self) -> None:
        self._core = hipdnn_core.KernelCache()

    def describe(self) -> str:
        return f"a kernel cache of {self._core.size()} kernel(s)"

    def is_finalized(self) -> bool:
        """Whether a graph was built with it, or it was filled by `from_json`."""
        return self._core._is_in_use

    def status(self) -> Error:
        return Error()

    def build(self, op_graph: object = None) -> Error:
        """Marks it as in use. A graph's own build does that too."""
        self._core._add({})
        return Error()

    @returns_error
    def to_json(self, text: Out) -> None:
        text.value = self._core.serialize()

    @returns_error
    def from_json(self, text: str | bytes) -> None:
        """Fill a new cache. The text holds GPU code: load only what you would run."""
        self._core.deserialize(text)

    @returns_error
    def size(self, count: Out) -> None:
        count.value = self._core.size()

    @returns_error
    def revision(self, number: Out) -> None:
        """A number that grows whenever there is something new to store."""
        number.value = self._core.revision()
