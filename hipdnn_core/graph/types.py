"""Element types."""

from enum import IntEnum

import ml_dtypes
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
        return NUMPY_TYPES[self]

    @property
    def bits(self) -> int:
        """The width of one element in a buffer."""
        return 4 if self in (DataType.FP4_E2M1, DataType.INT4) else 8 * NUMPY_TYPES[self].itemsize

    @property
    def is_integer(self) -> bool:
        """True for BOOLEAN too."""
        return self in _INTEGERS


class TensorReordering(IntEnum):
    NONE = 0
    INT8x32 = 1
    F16x16 = 2
    F8_128x4 = 3


NUMPY_TYPES: dict[DataType, np.dtype] = {
    DataType.FLOAT: np.dtype(np.float32),
    DataType.HALF: np.dtype(np.float16),
    DataType.BFLOAT16: np.dtype(ml_dtypes.bfloat16),
    DataType.DOUBLE: np.dtype(np.float64),
    DataType.UINT8: np.dtype(np.uint8),
    DataType.INT32: np.dtype(np.int32),
    DataType.INT8: np.dtype(np.int8),
    DataType.INT64: np.dtype(np.int64),
    DataType.BOOLEAN: np.dtype(np.bool_),
    DataType.FP8_E4M3: np.dtype(ml_dtypes.float8_e4m3fn),
    DataType.FP8_E5M2: np.dtype(ml_dtypes.float8_e5m2),
    DataType.FP8_E8M0: np.dtype(ml_dtypes.float8_e8m0fnu),
    DataType.FP4_E2M1: np.dtype(ml_dtypes.float4_e2m1fn),
    DataType.INT4: np.dtype(ml_dtypes.int4),
    DataType.FP8_E4M3_FNUZ: np.dtype(ml_dtypes.float8_e4m3fnuz),
    DataType.FP8_E5M2_FNUZ: np.dtype(ml_dtypes.float8_e5m2fnuz),
}
"""The types that a tensor can have."""

TYPES_BY_NUMPY_NAME = {dtype.name: data_type for data_type, dtype in NUMPY_TYPES.items()}

_INTEGERS = frozenset({DataType.BOOLEAN, DataType.INT4, DataType.INT8, DataType.UINT8, DataType.INT32, DataType.INT64})
