"""The helpers of the C++ `detail` namespace that programs use."""

from hipdnn_core import DataType

from .._python.versions import backend_version as get_backend_version

__all__ = ["get_backend_version", "get_element_size_in_bits"]


def get_element_size_in_bits(data_type: DataType) -> int:
    return DataType[data_type.name].bits
