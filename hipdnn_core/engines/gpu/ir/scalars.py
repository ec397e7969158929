"""Numbers that are passed at launch, so that a new value costs no compile, and arithmetic on sizes."""

from dataclasses import dataclass

from ....graph.tensor import DEFAULT_ALIGNMENT
from ....graph.traced import gcd, larger, smaller, traceable
from ....graph.types import DataType
from .views import INT32_LIMIT

_HEADROOM = 2**20
"""Kernels round sizes up to whole tiles, which must not overflow 32 bits."""


@dataclass(frozen=True, eq=False)
class Number:
    """The code depends only on its type and on `multiple`, which divides it. A float's `value` is its bits."""

    value: int
    dtype: DataType
    multiple: int = 1
    unsigned: bool = False


def size(value: int, wide: bool = False) -> Number:
    """An integer of which the code knows nothing, such as a batch or a length."""
    return Number(value, DataType.INT64 if wide or abs(value) >= INT32_LIMIT - _HEADROOM else DataType.INT32)


def extent(value: int, vector: int = DEFAULT_ALIGNMENT, wide: bool = False) -> Number:
    """An integer of which the code knows a factor of up to `vector`, so that masks and offsets keep accesses wide."""
    return Number(value, size(value, wide).dtype, int(gcd(value, vector)))


def coarse_extent(value: int, wide: bool = False) -> Number:
    """An `extent` that is a multiple of the widest access or of nothing, so that a growing length has two classes."""
    return Number(value, size(value, wide).dtype, DEFAULT_ALIGNMENT if value % DEFAULT_ALIGNMENT == 0 else 1)


def real(value: float, dtype: DataType = DataType.FLOAT) -> Number:
    """A float32 or a float64."""
    return Number(_float_bits(value, dtype), dtype)


@traceable
def _float_bits(value: float, dtype: DataType) -> int:
    return int.from_bytes(dtype.numpy.type(value).tobytes(), "little")


def cdiv(count: int, step: int) -> int:
    return -(-count // step)


def power_of_two(count: int, low: int = 1, high: int = 2**62) -> int:
    """The smallest one that is at least `count`, kept within the limits."""
    return int(larger(low, smaller(1 << larger(count - 1, 0).bit_length(), high)))
