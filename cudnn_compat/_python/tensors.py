"""The graph tensor of the Python API."""

from functools import cache
from typing import Any, Self

from hipdnn_core import DataType, TensorAttributes, data_type_of

from . import enums


@cache
def core_type(data_type: Any) -> DataType:
    """The core's type for a `cudnn.data_type`, a torch dtype or a NumPy dtype."""
    if data_type is None:
        return DataType.NOT_SET
    return DataType[data_type.name] if isinstance(data_type, enums.data_type | DataType) else data_type_of(data_type)


class tensor(TensorAttributes):
    """A tensor of a graph. Setters chain, and may follow the op that uses the tensor."""

    def get_data_type(self) -> enums.data_type:
        return enums.data_type[self.dtype.name]

    def set_data_type(self, data_type: Any = enums.data_type.NOT_SET) -> Self:
        """Takes a `cudnn.data_type`, a torch dtype or a NumPy dtype."""
        self.dtype = core_type(data_type)
        return self

    def get_reordering_type(self) -> enums.tensor_reordering:
        return enums.tensor_reordering[self.reordering.name]
