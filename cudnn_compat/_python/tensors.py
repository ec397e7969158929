"""The graph tensor of the Python API."""

from collections.abc import Iterable
from functools import cache
from operator import index
from typing import Any, Self

from hipdnn_core import DataType, TensorAttributes
from hipdnn_core.internal import data_type_of

from . import enums

TypeLike = Any
"""A `cudnn.data_type`, a torch dtype or a NumPy dtype."""
NOT_SET = enums.data_type.NOT_SET


@cache
def core_type(data_type: Any) -> DataType:
    """The core's type for a `cudnn.data_type`, a torch dtype or a NumPy dtype."""
    if data_type is None:
        return DataType.NOT_SET
    if data_type is enums.data_type.BYTE_BOOLEAN:
        return DataType.BOOLEAN
    return DataType[data_type.name] if isinstance(data_type, enums.data_type | DataType) else data_type_of(data_type)


def face_type(dtype: DataType) -> enums.data_type:
    return enums.data_type[dtype.name]


class tensor(TensorAttributes):
    """A tensor of a graph. Setters chain, and may follow the op that uses the tensor."""

    alignment_value: int = 1
    _vectors: tuple[int, int] = 1, -1

    def get_data_type(self) -> enums.data_type:
        return enums.data_type.BYTE_BOOLEAN if self.keeps_bytes else face_type(self.dtype)

    def set_data_type(self, data_type: Any = enums.data_type.NOT_SET) -> Self:
        """Takes a `cudnn.data_type`, a torch dtype or a NumPy dtype."""
        self.dtype, self.keeps_bytes = core_type(data_type), data_type is enums.data_type.BYTE_BOOLEAN
        return self

    def get_reordering_type(self) -> enums.tensor_reordering:
        return enums.tensor_reordering[self.reordering.name]

    def set_ragged_offset(self, offset: TensorAttributes | None) -> Self:
        """Give the tensor of offsets, in elements, at which each batch entry starts."""
        if not (offset is None or isinstance(offset, TensorAttributes)):
            raise TypeError(f"a ragged offset must be a tensor of the graph, not {type(offset).__name__}")
        self.ragged_offset = offset
        return self

    def set_alignment_value(self, value: int) -> Self:
        """Promise that every value held is a multiple of this. No kernel relies on it."""
        if index(value) < 1:
            raise ValueError(f"the alignment_value of {self} must be at least 1, not {value}")
        self.alignment_value = index(value)
        return self

    def get_vector_count(self) -> int:
        return self._vectors[0]

    def get_vector_dimension(self) -> int:
        return self._vectors[1]

    def set_vector_count_and_dimension(self, vector_count: int, vector_dimension: int) -> Self:
        """Ask for a vectorised layout, such as NCHW_VECT_C. Building refuses any count but 1."""
        self._vectors = index(vector_count), index(vector_dimension)
        return self

    @property
    def dim(self) -> list[int]:
        return self.get_dim()

    @dim.setter
    def dim(self, dim: Iterable[int]) -> None:
        self.set_dim(dim)

    @property
    def stride(self) -> list[int]:
        return self.get_stride()

    @stride.setter
    def stride(self, stride: Iterable[int]) -> None:
        self.set_stride(stride)

    @property
    def data_type(self) -> enums.data_type:
        return self.get_data_type()

    @data_type.setter
    def data_type(self, data_type: Any) -> None:
        self.set_data_type(data_type)

    is_pass_by_value = property(TensorAttributes.get_is_pass_by_value, TensorAttributes.set_is_pass_by_value)
    reordering_type = property(get_reordering_type, TensorAttributes.set_reordering_type)
