"""The arrays of one run of a graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ...graph.errors import bad_buffer
from ...graph.layout import Shape, reach
from ...graph.model import OpGraph
from ...graph.node import Node, Op
from ...graph.tensor import TensorAttributes
from ...graph.types import DataType
from ...runtime import host_memory
from ...runtime.addresses import is_host_memory
from ..interface import SizedAddresses, resolve_scalar

Function = Callable[[Node, "Values"], None]
FUNCTIONS: dict[str, Function] = {}


def computes(*ops: Op) -> Callable[[Function], Function]:
    """Register the function that reads a node's inputs from `Values` and writes its outputs there."""

    def register(function: Function) -> Function:
        FUNCTIONS.update({op.name: function for op in ops})
        return function

    return register


def round_to(values: ArrayLike, dtype: DataType) -> np.ndarray:
    """Round to nearest, ties to even. Integers and floats of 8 bits or fewer saturate; NaN becomes the integer 0."""
    array = np.asarray(values)
    if array.dtype == dtype.numpy:
        return array
    if dtype == DataType.BOOLEAN:
        return np.asarray(array != 0)
    if dtype.is_integer:
        limits = dtype.limits
        if array.dtype.kind in "biu":
            return np.clip(array.astype(np.int64), limits.min, limits.max).astype(dtype.numpy)
        whole = np.clip(np.rint(np.nan_to_num(array.astype(np.float64))), limits.min, limits.max)
        return np.where(whole >= limits.max, limits.max, whole.astype(np.int64)).astype(dtype.numpy)
    if dtype.bits <= 8:
        finite = dtype.limits
        array = np.clip(array.astype(np.float32), float(finite.min), float(finite.max))
        if dtype == DataType.FP8_E8M0:  # some releases of ml_dtypes round all of float32's subnormals up
            array = np.where(array < 1.5 * float(finite.min), np.float32(finite.min), array)
    elif array.dtype.kind not in "fiub":
        array = array.astype(np.float32)  # ml_dtypes does not convert between all of its own types
    return array.astype(dtype.numpy)


class Values:
    """Outputs reach the caller's memory only at `commit`, so they may alias inputs and a failure writes nothing."""

    def __init__(self, graph: OpGraph, addresses: Mapping[int, int]) -> None:
        self.graph = graph
        self._addresses = addresses
        self._sizes = addresses.sizes if isinstance(addresses, SizedAddresses) else {}
        self._arrays: dict[TensorAttributes, np.ndarray] = {}
        self._stores: list[tuple[int, TensorAttributes, np.ndarray]] = []

    def address(self, tensor: TensorAttributes) -> int:
        return self._addresses[tensor.get_uid()]

    def read(self, tensor: TensorAttributes, dtype: DTypeLike | None = None) -> np.ndarray:
        """The tensor's elements, as `dtype` if one is given. The array must not be changed."""
        if tensor in self._arrays:
            array = self._arrays[tensor]
        elif tensor.is_scalar:
            array = np.full(tensor.dims, resolve_scalar(tensor, self._addresses))
        else:
            array = host_memory.read(self.address(tensor), tensor.dtype, tensor.dims, tensor.strides, tensor.bits)
        return array if dtype is None else array.astype(dtype, copy=False)

    def part_address(self, tensor: TensorAttributes, offset: int, dims: Shape, strides: Shape) -> int:
        """Of a block of ragged data, `offset` elements in. Only offsets say where it lies, so it is checked here."""
        low, high = (offset + end for end in reach(dims, strides))
        start, end, address = low * tensor.bits // 8, -(-high * tensor.bits // 8), self.address(tensor)
        size = self._sizes.get(tensor.get_uid())
        if size is None:
            is_inside = all(0 < address + at < 2**64 and is_host_memory(address + at) for at in (start, end - 1))
        else:
            is_inside = start >= 0 and end <= size
        if high > low and not is_inside:
            has = "those are not the host's memory" if size is None else f"it has {size} bytes"
            raise bad_buffer(f"the ragged offsets and lengths of {tensor} need its bytes {start} to {end}, but {has}")
        return address + offset * tensor.bits // 8

    def write(self, tensor: TensorAttributes | None, values: ArrayLike) -> None:
        """Define an output, if the node has it: broadcast to its dims and rounded to its type."""
        if tensor is not None:
            self._arrays[tensor] = np.broadcast_to(round_to(values, tensor.dtype), tensor.dims)
            if not tensor.is_virtual:
                self.write_part(tensor, 0, self._arrays[tensor])

    def write_part(self, tensor: TensorAttributes, offset: int, values: ArrayLike) -> None:
        """Store a block of a real output, through the tensor's strides, `offset` elements past its address."""
        rounded, address = round_to(values, tensor.dtype).copy(), self.address(tensor)
        if offset or tensor.ragged_offset:
            address = self.part_address(tensor, offset, rounded.shape, tensor.strides)
        self._stores.append((address, tensor, rounded))

    def keep(self, tensor: TensorAttributes, array: np.ndarray) -> None:
        """Let later nodes read an output that was stored in parts."""
        self._arrays[tensor] = array

    def release(self, tensor: TensorAttributes) -> None:
        self._arrays.pop(tensor, None)

    def commit(self) -> None:
        for address, tensor, values in self._stores:
            host_memory.write(address, tensor.dtype, tensor.strides, values, tensor.bits)
