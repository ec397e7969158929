"""Arithmetic on dims and strides. An order lists axes from the outermost to the innermost."""

from collections.abc import Iterable, Sequence
from itertools import combinations

Shape = tuple[int, ...]
MAX_RANK = 16
_BEYOND_ANY_STRIDE = 2**63


def packed_strides(dims: Sequence[int], order: Sequence[int] | None = None) -> Shape:
    """Strides without gaps, row-major unless an order is given."""
    strides, step = [0] * len(dims), 1
    for axis in reversed(range(len(dims)) if order is None else order):
        strides[axis] = step
        step = min(step * max(dims[axis], 1), _BEYOND_ANY_STRIDE)  # an absurd rank must not cost gigabytes
    return tuple(strides)


def channels_last(dims: Sequence[int]) -> Shape:
    """NHWC strides, and their like at other ranks."""
    return packed_strides(dims, (0, *range(2, len(dims)), 1) if len(dims) > 1 else None)


def stride_order(dims: Sequence[int], strides: Sequence[int]) -> Shape:
    """The order in which the axes lie in memory. Of two equal strides, the axis of size 1 counts as the outer one."""
    return tuple(sorted(range(len(dims)), key=lambda axis: (-abs(strides[axis]), dims[axis] != 1)))


def reach(dims: Sequence[int], strides: Sequence[int]) -> tuple[int, int]:
    """The lowest element offset, and one past the highest."""
    if 0 in dims:
        return 0, 0
    ends = [(size - 1) * stride for size, stride in zip(dims, strides)]
    return sum(end for end in ends if end < 0), 1 + sum(end for end in ends if end > 0)


def is_packed(dims: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether the elements fill a block of memory, each once, in some order of the axes."""
    packed = packed_strides(dims, stride_order(dims, strides))
    return all(size == 1 or stride == step for size, stride, step in zip(dims, strides, packed))


def repeats_elements(dims: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether two indices are certain to share an address."""
    moving = [abs(stride) for size, stride in zip(dims, strides) if size > 1]
    return 0 not in dims and (0 in moving or any(a == b for a, b in combinations(moving, 2)))


def strides_like(dims: Sequence[int], strides: Sequence[int]) -> Shape:
    """An input's strides for an output of its dims: the same, unless elements would overlap or lie before the start."""
    if repeats_elements(dims, strides) or min(strides) < 0:
        return packed_strides(dims, stride_order(dims, strides))
    return tuple(strides)


def resized_strides(dims: Shape, strides: Shape, new_dims: Sequence[int]) -> Shape:
    """Strides for other dims, with the axes in the same order."""
    if dims == tuple(new_dims):
        return strides
    return packed_strides(new_dims, stride_order(dims, strides) if len(dims) == len(new_dims) else None)


def broadcast_dims(shapes: Iterable[Sequence[int]]) -> Shape | None:
    """NumPy's broadcast of the shapes, or None where they do not agree."""
    reverse: list[int] = []
    for shape in shapes:
        for place, size in enumerate(reversed(shape)):
            if place == len(reverse):
                reverse.append(size)
            elif reverse[place] == 1:
                reverse[place] = size
            elif size not in (1, reverse[place]):
                return None
    return tuple(reversed(reverse))


def broadcasts_to(dims: Sequence[int], target: Sequence[int]) -> bool:
    return broadcast_dims([dims, target]) == tuple(target)
