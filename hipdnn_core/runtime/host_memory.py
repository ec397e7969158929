"""NumPy's view of a tensor that lies at a host address."""

import ctypes
from collections.abc import Sequence

import numpy as np

from ..graph.layout import reach
from ..graph.types import DataType


def view(address: int, dtype: np.dtype, dims: Sequence[int], strides: Sequence[int]) -> np.ndarray:
    """A writable array over the memory itself."""
    low, high = reach(dims, strides)
    if low == high:
        return np.empty(dims, dtype)
    size = dtype.itemsize
    memory = (ctypes.c_char * ((high - low) * size)).from_address(address + low * size)
    return np.ndarray(dims, dtype, memoryview(memory), -low * size, [stride * size for stride in strides])


def read(address: int, dtype: DataType, dims: Sequence[int], strides: Sequence[int], bits: int = 0) -> np.ndarray:
    """`bits` is an element's width, where the tensor's is not its type's."""
    bits = bits or dtype.bits
    if bits >= 8:
        return view(address, dtype.numpy, dims, strides)
    memory, places, shifts = _narrow_elements(address, bits, dims, strides)
    return (memory[places] >> shifts & (1 << bits) - 1).view(dtype.numpy)


def write(address: int, dtype: DataType, strides: Sequence[int], values: np.ndarray, bits: int = 0) -> None:
    """Store values that already have the tensor's type, and leave the gaps between them untouched."""
    bits = bits or dtype.bits
    if bits >= 8:
        view(address, dtype.numpy, values.shape, strides)[...] = values
        return
    memory, places, shifts = _narrow_elements(address, bits, values.shape, strides)
    ones = np.uint8((1 << bits) - 1)
    np.bitwise_and.at(memory, places, ~(ones << shifts))
    np.bitwise_or.at(memory, places, (values.view(np.uint8) & ones) << shifts)


def _narrow_elements(
    address: int, bits: int, dims: Sequence[int], strides: Sequence[int]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The bytes, each element's byte, and its shift there. The first element takes a byte's lowest bits."""
    low, high = (bits * offset for offset in reach(dims, strides))
    positions = bits * np.asarray(sum(index * step for index, step in zip(np.indices(dims, sparse=True), strides)))
    memory = view(address + low // 8, np.dtype(np.uint8), [-(-high // 8) - low // 8], [1])
    return memory, positions // 8 - low // 8, (positions % 8).astype(np.uint8)
