"""The types of the C++ API that the core has no equal of."""

from dataclasses import dataclass
from enum import IntEnum

from hipdnn_core import BehaviorNote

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


class KernelCache:
    """Holds nothing: all graphs of a process share their kernels, with or without one."""
