"""The identity of one stream of a custom reduction."""

from operator import index
from typing import Any, Self

import numpy as np

from hipdnn_core import DataType
from hipdnn_core.internal import NUMPY_TYPES

from . import enums
from .tensors import TypeLike, core_type, face_type


class custom_reduction_identity:
    """The value that changes nothing when a reducer combines it with another. It has the type of its stream."""

    def __init__(self, dtype: TypeLike, value: Any) -> None:
        self._dtype = _storable(dtype)
        if self._dtype.is_integer and self._dtype != DataType.BOOLEAN:
            limits = self._dtype.limits
            if not limits.min <= index(value) <= limits.max:
                raise ValueError(f"the identity {value} is out of range for {self._dtype.name}")
        self._value: np.generic = self._dtype.numpy.type(value)

    @classmethod
    def from_bits(cls, dtype: TypeLike, bits: int) -> Self:
        """From the value's bits, as an unsigned integer."""
        kind = _storable(dtype)
        if not 0 <= index(bits) < 2**kind.bits:
            raise ValueError(f"{bits:#x} does not fit the {kind.bits} bits of {kind.name}")
        return cls(dtype, np.array(bits, f"u{kind.bits // 8}").view(kind.numpy)[()])

    @property
    def data_type(self) -> enums.data_type:
        return face_type(self._dtype)

    @property
    def raw_hex(self) -> str:
        """The bits, most significant first."""
        return self._value.tobytes()[::-1].hex().upper()

    def __repr__(self) -> str:
        return f"custom_reduction_identity({self.data_type}, {self._value})"


def _storable(dtype: TypeLike) -> DataType:
    kind = core_type(dtype)
    if kind not in NUMPY_TYPES or kind.bits < 8:
        raise ValueError(f"a custom reduction cannot have an identity of the type {kind.name}")
    return kind
