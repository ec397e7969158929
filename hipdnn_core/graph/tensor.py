"""The description of one tensor."""

from __future__ import annotations

import math
from collections.abc import Iterable
from enum import IntEnum
from operator import index
from typing import Any, Self

import numpy as np

from .errors import invalid
from .layout import MAX_RANK, Shape, reach
from .types import TYPES_BY_NUMPY_NAME, DataType, TensorReordering

DEFAULT_ALIGNMENT = 16


class ScalarType(IntEnum):
    RUNTIME_PARAM = 0
    COMPILE_TIME_CONST = 1


def typed_scalar(value: Any) -> np.generic:
    """A scalar's type is its NumPy or ml_dtypes type; a plain float is FLOAT and a plain int INT32 where it fits."""
    if isinstance(value, np.generic) and value.dtype.name in TYPES_BY_NUMPY_NAME:
        return value
    if isinstance(value, bool):
        return np.bool_(value)
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return np.int32(value) if -(2**31) <= value < 2**31 else np.int64(value)
    if isinstance(value, float):
        return np.float32(value)
    raise invalid(f"a scalar must be a float, a 64-bit int, a bool or a NumPy number, not {value!r}")


class TensorAttributes:
    """A tensor of a graph: callers use the chaining setters, and engines read the fields. Compared by identity."""

    # A field that was never set reads from the class, which keeps declaring a graph cheap.
    uid: int | None = None
    name: str = ""
    dtype: DataType = DataType.NOT_SET
    dims: Shape = ()
    strides: Shape = ()
    is_virtual: bool = False
    is_runtime: bool = False
    value: np.generic | None = None
    alignment: int = DEFAULT_ALIGNMENT
    ragged_offset: TensorAttributes | None = None
    ragged_offset_multiplier: int = 1
    reordering: TensorReordering = TensorReordering.NONE
    keeps_bytes: bool = False
    """Declared as cuDNN's BYTE_BOOLEAN, so never bit-packed."""
    is_bit_packed: bool = False
    """A BOOLEAN mask with eight elements to a byte, the first in the lowest bit. Validation decides this."""
    own_layout: tuple[Shape, Shape] | None = None
    """A virtual tensor's dims and strides, if the caller chose these. A VIEW_ONLY reshape depends on them, so their
    order outlasts new sizes. Validation notes it."""

    def __init__(self, value: Any = None, scalar_type: ScalarType = ScalarType.COMPILE_TIME_CONST) -> None:
        if value is not None:
            self.set_value(value).set_is_pass_by_value(scalar_type == ScalarType.RUNTIME_PARAM)

    def __str__(self) -> str:
        """How messages name the tensor."""
        uid = "" if self.uid is None else f"uid {self.uid}, "
        dims = f"{len(self.dims)} dims" if len(self.dims) > MAX_RANK else f"dims {list(self.dims)}"
        return f"tensor {self.name!r} ({uid}{dims})"

    def __repr__(self) -> str:
        return f"<{self}, strides {list(self.strides)}, {self.dtype.name}{', virtual' * self.is_virtual}>"

    def assign(self, other: TensorAttributes) -> Self:
        """Take every field of `other`."""
        self.__dict__ = other.__dict__.copy()
        return self

    @property
    def volume(self) -> int:
        return math.prod(self.dims)

    @property
    def is_scalar(self) -> bool:
        """Whether the value comes from the host. The flag is not enough: `tensor_like` sets it on any host array."""
        return self.value is not None or (self.is_runtime and self.volume == 1)

    @property
    def bits(self) -> int:
        """The width of one element in this tensor's buffer."""
        return 1 if self.is_bit_packed else self.dtype.bits

    @property
    def nbytes(self) -> int:
        """How many bytes the dims and strides reach from the tensor's address on."""
        return -(-reach(self.dims, self.strides)[1] * self.bits // 8)

    def get_uid(self) -> int:
        return self.uid or 0

    def set_uid(self, uid: int) -> Self:
        self.uid = index(uid)
        return self

    def has_uid(self) -> bool:
        return self.uid is not None

    def clear_uid(self) -> Self:
        self.uid = None
        return self

    def get_name(self) -> str:
        return self.name

    def set_name(self, name: str) -> Self:
        self.name = name
        return self

    def get_data_type(self) -> Any:
        return self.dtype

    def set_data_type(self, data_type: Any) -> Self:
        self.dtype = DataType[data_type.name]
        return self

    def get_dim(self) -> list[int]:
        return list(self.dims)

    def set_dim(self, dim: Iterable[int]) -> Self:
        self.dims = tuple(map(index, dim))
        return self

    def get_stride(self) -> list[int]:
        return list(self.strides)

    def set_stride(self, stride: Iterable[int]) -> Self:
        self.strides = tuple(map(index, stride))
        return self

    def get_volume(self) -> int:
        return self.volume

    def get_is_virtual(self) -> bool:
        return self.is_virtual

    def set_is_virtual(self, is_virtual: bool) -> Self:
        self.is_virtual = bool(is_virtual)
        return self

    def set_output(self, is_output: bool) -> Self:
        self.is_virtual = not is_output
        return self

    def get_alignment(self) -> int:
        return self.alignment

    def set_alignment(self, alignment: int) -> Self:
        self.alignment = index(alignment)
        return self

    def get_reordering_type(self) -> Any:
        return self.reordering

    def set_reordering_type(self, reordering: Any) -> Self:
        self.reordering = TensorReordering[reordering.name]
        return self

    def get_ragged_offset(self) -> TensorAttributes | None:
        return self.ragged_offset

    def set_ragged_offset(self, offset: TensorAttributes | None) -> Self:
        self.ragged_offset = offset
        return self

    def has_ragged_offset(self) -> bool:
        return self.ragged_offset is not None

    def get_ragged_offset_multiplier(self) -> int:
        return self.ragged_offset_multiplier

    def has_ragged_offset_multiplier(self) -> bool:
        return self.ragged_offset_multiplier != 1

    def set_ragged_offset_multiplier(self, multiplier: int) -> Self:
        self.ragged_offset_multiplier = index(multiplier)
        return self

    def set_value(self, value: Any) -> Self:
        """Make this a compile-time constant of the value's type."""
        self.value = typed_scalar(value)
        self.is_runtime = False
        self.dtype = TYPES_BY_NUMPY_NAME[self.value.dtype.name]
        self.dims = self.strides = (1,)
        return self

    set_compile_time_constant = set_value

    def clear_value(self) -> Self:
        self.value = None
        return self

    def set_as_runtime_parameter(self) -> Self:
        """Make this a scalar that each execute reads from the host."""
        return self.clear_value().set_is_pass_by_value(True)

    def set_is_pass_by_value(self, is_pass_by_value: bool) -> Self:
        self.is_runtime = bool(is_pass_by_value)
        return self

    def get_is_pass_by_value(self) -> bool:
        return self.is_runtime or self.value is not None

    def get_is_runtime_pass_by_value(self) -> bool:
        return self.is_runtime

    def get_has_compile_time_constant(self) -> bool:
        return self.value is not None and not self.is_runtime

    def get_pass_by_value(self, of_type: type | None = None) -> np.generic | None:
        """The default of a runtime scalar; None if there is none, or it is not of the type asked for."""
        return self._value_of(of_type) if self.is_runtime else None

    def get_compile_time_constant(self, of_type: type | None = None) -> np.generic | None:
        """The value of a constant; None if this is no constant, or it is not of the type asked for."""
        return None if self.is_runtime else self._value_of(of_type)

    def _value_of(self, of_type: type | None) -> np.generic | None:
        return self.value if of_type is None or type(self.value) is type(typed_scalar(of_type(0))) else None
