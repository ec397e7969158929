"""Element types."""

import importlib
import re
from enum import IntEnum
from functools import cache
from typing import Any

import numpy as np


class DataType(IntEnum):
    """Numbered as in hipDNN's frontend. Other enums of the same names are converted by name."""

    NOT_SET = 0
    FLOAT = 1
    HALF = 2
    BFLOAT16 = 3
    DOUBLE = 4
    UINT8 = 5
    INT32 = 6
    INT8 = 7
    FP8_E4M3 = 8
    FP8_E5M2 = 9
    FP8_E8M0 = 10
    FP4_E2M1 = 11
    INT4 = 12
    FP6_E2M3 = 13
    FP6_E3M2 = 14
    INT64 = 15
    BOOLEAN = 16
    FP8_E4M3_FNUZ = 17
    FP8_E5M2_FNUZ = 18
    INT8x4 = 19
    UINT8x4 = 20
    INT8x32 = 21
    FAST_FLOAT_FOR_FP8 = 22
    COMPLEX_FP32 = 23
    COMPLEX_FP64 = 24

    @property
    def numpy(self) -> np.dtype:
        """The NumPy type of one element. Types narrower than a byte take a whole byte there."""
        return _numpy_type(NUMPY_TYPES[self])

    @property
    def bits(self) -> int:
        """The width of one element in a buffer."""
        return _BITS[self]

    @property
    def limits(self) -> Any:
        """The `iinfo` or `finfo` of the type, with its `min` and `max`."""
        library = _library_of(NUMPY_TYPES[self])
        return (library.iinfo if self.is_integer else library.finfo)(self.numpy)

    @property
    def is_integer(self) -> bool:
        """True for BOOLEAN too."""
        return self in _INTEGERS


class TensorReordering(IntEnum):
    NONE = 0
    INT8x32 = 1
    F16x16 = 2
    F8_128x4 = 3


NUMPY_TYPES: dict[DataType, str] = {
    DataType.FLOAT: "float32",
    DataType.HALF: "float16",
    DataType.BFLOAT16: "bfloat16",
    DataType.DOUBLE: "float64",
    DataType.UINT8: "uint8",
    DataType.INT32: "int32",
    DataType.INT8: "int8",
    DataType.INT64: "int64",
    DataType.BOOLEAN: "bool",
    DataType.FP8_E4M3: "float8_e4m3fn",
    DataType.FP8_E5M2: "float8_e5m2",
    DataType.FP8_E8M0: "float8_e8m0fnu",
    DataType.FP4_E2M1: "float4_e2m1fn",
    DataType.INT4: "int4",
    DataType.FP8_E4M3_FNUZ: "float8_e4m3fnuz",
    DataType.FP8_E5M2_FNUZ: "float8_e5m2fnuz",
}
"""The types that a tensor can have, with their names in NumPy or ml_dtypes."""

TYPES_BY_NUMPY_NAME = {name: data_type for data_type, name in NUMPY_TYPES.items()}

_BITS = {data_type: int([*re.findall(r"\d+", name), 8][0]) for data_type, name in NUMPY_TYPES.items()}
_INTEGERS = frozenset({DataType.BOOLEAN, DataType.INT4, DataType.INT8, DataType.UINT8, DataType.INT32, DataType.INT64})


def _library_of(name: str) -> Any:
    """Importing ml_dtypes takes most of a second, so only programs that need its types on the host do it."""
    return np if hasattr(np, name) else importlib.import_module("ml_dtypes")


@cache
def _numpy_type(name: str) -> np.dtype:
    return np.dtype(getattr(_library_of(name), name))
