"""NVIDIA's TMA descriptors. A kernel takes one by value."""

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

_SIZE, _ALIGNMENT = 128, 64
_L2_PROMOTION_128_BYTES = 2


class MapFormat(NamedTuple):
    """How a compiled kernel wants its tiles, in the driver's numbering."""

    element_type: int
    element_size: int
    swizzle: int
    box: Sequence[int]


class TensorMap:
    def __init__(self, format: MapFormat, dims: Sequence[int], strides: Sequence[int]) -> None:
        self._memory = ctypes.create_string_buffer(_SIZE + _ALIGNMENT)
        self.address = ctypes.addressof(self._memory) + -ctypes.addressof(self._memory) % _ALIGNMENT
        self._format, self._dims, self._strides = format, dims, strides
        self._data = 0

    def point_at(self, data: int) -> None:
        """Raises RuntimeError, as CuPy does."""
        if data != self._data:
            status = _library().cuTensorMapReplaceAddress(self.address, data) if self._data else self._encode(data)
            if status:
                raise RuntimeError(f"describing a tensor of dims {self._dims} at {data:#x} returned {status}")
            self._data = data

    def _encode(self, data: int) -> int:
        """The driver counts axes from the innermost, and leaves that one's stride out."""
        form, rank = self._format, len(self._dims)
        longs, ints = ctypes.c_uint64 * rank, ctypes.c_uint32 * rank
        byte_strides = longs(*(stride * form.element_size for stride in self._strides[-2::-1]))
        shape = longs(*self._dims[::-1]), byte_strides, ints(*form.box[::-1]), ints(*[1] * rank)
        head = ctypes.c_void_p(self.address), form.element_type, rank, ctypes.c_void_p(data)
        return int(_library().cuTensorMapEncodeTiled(*head, *shape, 0, form.swizzle, _L2_PROMOTION_128_BYTES, 0))


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL("libcuda.so.1")
    library.cuTensorMapReplaceAddress.argtypes = ctypes.c_void_p, ctypes.c_void_p
    return library
