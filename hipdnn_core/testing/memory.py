"""Memory for one tensor, in which every byte that is not data is poison."""

import numpy as np

from ..graph.layout import Shape, reach
from ..graph.tensor import TensorAttributes
from ..runtime import driver, host_memory

POISON = 0xFF
"""A NaN in the floating-point types."""
_MARGIN = 256


def layout_of_values(tensor: TensorAttributes) -> tuple[Shape, Shape]:
    """The dims and strides of the tensor's values. A ragged tensor's are flat, with room for full lengths."""
    if tensor.ragged_offset is None:
        return tensor.dims, tensor.strides
    dims, strides = tensor.dims[1:], tensor.strides[1:]
    entry = max([reach(dims, strides)[1], *(size * step for size, step in zip(dims, strides) if size > 1)])
    entry += -entry % tensor.ragged_offset_multiplier
    return (max(tensor.dims[0] * entry, reach(tensor.dims, tensor.strides)[1]),), (1,)


class Arena:
    """Bytes between two margins, on the host and, for a GPU, there too. They start `skew` past an aligned address."""

    def __init__(self, size: int, before: int = 0, skew: int = 0, poison: int = POISON) -> None:
        memory = np.full(before + size + skew + 4 * _MARGIN, poison, np.uint8)
        self.memory = memory[-memory.ctypes.data % _MARGIN :]
        self.start = -(-before // _MARGIN) * _MARGIN + _MARGIN + skew
        self.host_address = self.memory.ctypes.data + self.start
        self._ordinal = -1

    def place(self, ordinal: int) -> int:
        """The address on that GPU of a fresh copy, or on the host for -1."""
        self._ordinal = ordinal
        if ordinal < 0:
            return self.host_address
        self._on_device = driver.upload(ordinal, self.memory)
        return int(self._on_device.ptr) + self.start

    def fetch(self) -> None:
        if self._ordinal >= 0:
            driver.download(self._ordinal, self._on_device.ptr, self.memory)


class TensorArena(Arena):
    """`skew` counts elements here. `length` is that of a ragged tensor's flat values, where it is known."""

    def __init__(
        self, tensor: TensorAttributes, skew: int = 0, poison: int = POISON, length: int | None = None
    ) -> None:
        self.tensor = tensor
        self.dims, self.strides = layout_of_values(tensor)
        if tensor.ragged_offset is not None and length is not None:
            self.dims = (length,)
        width = tensor.dtype.numpy.itemsize
        low, high = reach(self.dims, self.strides)
        super().__init__(high * width, -low * width, skew * width, poison)

    def place(self, ordinal: int) -> int:
        return super().place(-1 if self.tensor.is_scalar else ordinal)

    def read(self) -> np.ndarray:
        return host_memory.read(self.host_address, self.tensor.dtype, self.dims, self.strides, self.tensor.bits).copy()

    def write(self, values: np.ndarray) -> None:
        typed = np.asarray(values).astype(self.tensor.dtype.numpy, copy=False).reshape(self.dims)
        host_memory.write(self.host_address, self.tensor.dtype, self.strides, typed, self.tensor.bits)
