"""The graph tensor of the Python API."""

import weakref
from collections.abc import Callable, Iterable
from functools import cache
from operator import index
from typing import Any, Self

from hipdnn_core import DataType, ScalarType, TensorAttributes
from hipdnn_core.internal import GraphModel, check_tensor, data_type_of, preview

from . import enums
from .errors import translated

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


def names_of(of: "tensor") -> list[str]:
    """The one result of a node also answers to `NODE::OUT_0`, as 1.35 calls most of them."""
    return [of.name, of._other_name] if of._other_name else [of.name]


class tensor(TensorAttributes):
    """A tensor of a graph. Setters chain, and may follow the op that uses the tensor."""

    alignment_value: int = 1
    _model: "weakref.ref[GraphModel] | None" = None
    """Of an op's result: the graph from which its dims follow."""
    _other_name: str = ""
    _vectors: tuple[int, int] = 1, -1

    def __init__(
        self,
        value: Any = None,
        scalar_type: ScalarType = ScalarType.COMPILE_TIME_CONST,
        *,
        name: str = "",
        data_type: TypeLike = None,
        dim: Iterable[int] | None = None,
        stride: Iterable[int] | None = None,
        is_virtual: bool | None = None,
        is_pass_by_value: bool | None = None,
        pass_by_value: Any = None,
        uid: int | None = None,
        reordering_type: enums.tensor_reordering | None = None,
        ragged_offset: TensorAttributes | None = None,
        ragged_offset_multiplier: int | None = None,
        alignment_value: int | None = None,
    ) -> None:
        """A scalar of a value or, as in 1.35, a tensor from its fields, of which the name may come first."""
        if isinstance(value, str):
            name, value = value, None
        super().__init__(pass_by_value if value is None else value, scalar_type)
        fields: list[tuple[Callable[[Any], object], Any]] = [
            (self.set_name, name or None),
            (self.set_data_type, data_type),
            (self.set_dim, dim),
            (self.set_stride, stride),
            (self.set_is_virtual, is_virtual),
            (self.set_is_pass_by_value, is_pass_by_value),
            (self.set_uid, uid),
            (self.set_reordering_type, reordering_type),
            (self.set_ragged_offset, ragged_offset),
            (self.set_ragged_offset_multiplier, ragged_offset_multiplier),
            (self.set_alignment_value, alignment_value),
        ]
        for setter, field in fields:
            if field is not None:
                setter(field)

    def __getstate__(self) -> dict[str, Any]:
        """A copy belongs to no graph."""
        return {key: value for key, value in vars(self).items() if key != "_model"}

    def validate(self) -> None:
        """Raise a ValueError unless the dims, the strides and the flags are set and agree. The type may be unset."""
        complete = self._so_far()
        complete.dtype = complete.dtype or DataType.FLOAT
        translated(check_tensor)(complete)

    def get_dim(self) -> list[int]:
        """For an op's result that has none yet, those that its inputs give so far."""
        return list(self.dims or self._so_far().dims)

    def get_stride(self) -> list[int]:
        return list(self.strides or self._so_far().strides)

    def _so_far(self) -> TensorAttributes:
        model = self._model() if self._model else None
        return preview(model, self) if model else TensorAttributes().assign(self)

    @property
    def pass_by_value(self) -> Any:
        """A scalar's value, or None."""
        return None if self.value is None else self.value.item()

    @property
    def scalar_type(self) -> enums.scalar_type | None:
        """None unless it is a scalar with a value."""
        if self.value is None:
            return None
        return enums.scalar_type.RUNTIME_PARAM if self.is_runtime else enums.scalar_type.COMPILE_TIME_CONST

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
