"""The C++ `cudnn_frontend::graph` namespace. Editors read `__init__.pyi`, which is generated."""

from typing import Any as _Any

from numpy import float16 as half

from hipdnn_core import DataType as _DataType
from hipdnn_core import ScalarType, TensorAttributes
from hipdnn_core import TensorAttributes as Tensor_attributes
from hipdnn_core import internal as _core

from . import _attributes, attn
from ._attributes import DiagonalBandMask_attributes
from ._graph import Graph

globals().update(_attributes.classes_by_name())
__all__ = _core.exported_names(globals(), "attn", "nv_bfloat16")


def __getattr__(name: str) -> _Any:
    if name == "nv_bfloat16":  # its package is slow to import
        return _DataType.BFLOAT16.numpy.type
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
