"""Where the elements of a tensor lie."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from ....graph.layout import Shape, packed_strides, reach
from ....graph.tensor import DEFAULT_ALIGNMENT, TensorAttributes
from ....graph.traced import gcd
from ....graph.types import DataType

INT32_LIMIT = 2**31


@dataclass(eq=False)
class Buffer:
    """A caller's buffer or, without a uid, a piece of the workspace."""

    size: int | None
    """In bytes. None for ragged data, whose end only the device knows."""
    uid: int | None = None
    alignment: int = DEFAULT_ALIGNMENT
    ready: int = -1
    """The position of the last step so far that writes it."""


@dataclass(frozen=True)
class Indexing:
    """Gives each index within `dims` the number offset + sum(index * strides)."""

    dims: Shape
    strides: Shape
    offset: int

    def __hash__(self) -> int:
        """It leaves out the sizes, since hashing one would pin it in a trace."""
        return len(self.dims)

    @property
    def is_wide(self) -> bool:
        """Whether index arithmetic needs 64 bits."""
        low, high = reach(self.dims, self.strides)
        return high - low >= INT32_LIMIT

    def broadcast_to(self, dims: Sequence[int]) -> Self:
        """An axis of size 1 gets the stride 0."""
        strides = tuple(stride if size != 1 else 0 for size, stride in zip(self.dims, self.strides))
        return replace(self, dims=tuple(dims), strides=((0,) * len(dims) + strides)[len(strides) :])

    def transposed(self, order: Sequence[int]) -> Self:
        return replace(self, dims=tuple(self.dims[a] for a in order), strides=tuple(self.strides[a] for a in order))

    def sliced(self, ranges: Sequence[range]) -> Self:
        dims = tuple(map(len, ranges))
        strides = tuple(part.step * stride for part, stride in zip(ranges, self.strides))
        skipped = 0 if 0 in dims else sum(part.start * stride for part, stride in zip(ranges, self.strides))
        return replace(self, dims=dims, strides=strides, offset=self.offset + skipped)

    def narrowed(self, axis: int, start: int, size: int) -> Self:
        """A part of one axis. Unlike `sliced`, it pins no size in a trace."""
        dims = (*self.dims[:axis], size, *self.dims[axis + 1 :])
        return replace(self, dims=dims, offset=self.offset + (0 if 0 in dims else start * self.strides[axis]))

    def reshaped(self, dims: Sequence[int]) -> Self | None:
        """The same elements in row-major order under other dims, if strides can say that."""
        if 0 in dims:
            return replace(self, dims=tuple(dims), strides=packed_strides(dims))
        runs, strides = self.runs(range(len(self.dims))), []
        left, step = 1, 0
        for size in reversed(dims):
            if left == 1 and size != 1:
                left, step = runs.pop()
            if left % size:
                return None
            strides.append(step)
            left, step = left // size, step * size
        return replace(self, dims=tuple(dims), strides=tuple(reversed(strides)))

    def runs(self, axes: Sequence[int]) -> list[tuple[int, int]]:
        """The sizes and strides of these axes, outermost first, with neighbours merged where one stride serves both."""
        runs: list[tuple[int, int]] = []
        for axis in axes:
            size, stride = self.dims[axis], self.strides[axis]
            if runs and size != 1 and runs[-1][1] == size * stride:
                runs[-1] = runs[-1][0] * size, stride
            elif size != 1:
                runs.append((size, stride))
        return runs


@dataclass(frozen=True)
class View(Indexing):
    """Elements in memory. As a kernel's argument, it is the pointer to its first one."""

    buffer: Buffer
    dtype: DataType
    bits: int

    def __hash__(self) -> int:
        return hash(self.buffer)

    @classmethod
    def of(cls, tensor: TensorAttributes) -> "View":
        """A tensor whose buffer the caller gives."""
        alignment = min(tensor.alignment & -tensor.alignment, DEFAULT_ALIGNMENT)
        buffer = Buffer(None if tensor.ragged_offset else tensor.nbytes, tensor.get_uid(), alignment)
        return cls(tensor.dims, tensor.strides, 0, buffer, tensor.dtype, tensor.bits)

    @property
    def is_wide(self) -> bool:
        return self.buffer.size is None or super().is_wide

    @property
    def byte_offset(self) -> int:
        return self.offset * self.bits // 8

    @property
    def alignment(self) -> int:
        """The power of two, in bytes, that divides the first element's address."""
        return int(gcd(self.buffer.alignment, self.byte_offset))

    @property
    def vector(self) -> int:
        """How many elements make the widest access."""
        return min(8 * DEFAULT_ALIGNMENT // self.bits, DEFAULT_ALIGNMENT)

    def fits_descriptor(self, contiguous_axis: int) -> bool:
        """Whether a tensor descriptor can describe it, with this axis as the last."""
        others = [pair for axis, pair in enumerate(zip(self.dims, self.strides)) if axis != contiguous_axis]
        return (
            self.bits >= 8
            and self.alignment == DEFAULT_ALIGNMENT
            and self.strides[contiguous_axis] == 1
            and all(0 < size < INT32_LIMIT for size in self.dims)
            and all(size == 1 or (0 < stride < 2**36 and stride % self.vector == 0) for size, stride in others)
        )


def temporary(dims: Sequence[int], dtype: DataType, strides: Sequence[int] | None = None) -> View:
    """A tensor in the workspace, which holds it from the first launch that names it to the last.

    It starts out as garbage. Every element takes at least a byte.
    """
    strides, bits = tuple(strides or packed_strides(dims)), max(dtype.bits, 8)
    low, high = reach(dims, strides)
    return View(tuple(dims), strides, -low, Buffer((high - low) * bits // 8), dtype, bits)
