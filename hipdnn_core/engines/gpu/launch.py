"""What a lowering says about one kernel launch."""

import math
import struct
from dataclasses import dataclass
from typing import Any

from ...graph.tensor import DEFAULT_ALIGNMENT
from .expressions import Expr
from .memory import INT32_LIMIT, View


@dataclass(frozen=True)
class Tiles:
    """One way to run a step. What the sizes and the variant mean is up to its kernel."""

    m: int = 0
    n: int = 0
    k: int = 0
    warps: int = 4
    stages: int = 1
    splits: int = 1
    variant: str = ""
    """Words joined by `+`."""
    registers: int = 0
    """NVIDIA: the most that a thread may use."""
    waves: int = 0
    """AMD: how many waves should fit one execution unit."""
    matrix_size: int = 0
    """AMD: 16 or 32, the side of the matrix instruction."""

    def has(self, word: str) -> bool:
        return word in self.variant.split("+")


@dataclass(frozen=True)
class Number:
    """An argument whose value is passed at launch. The code depends only on its type and on `multiple`."""

    value: int
    type: str
    multiple: int = 1


@dataclass(frozen=True)
class Native:
    """A pointer to fp8 data in Triton's own type for it, where a plain view gives bytes."""

    view: View


@dataclass(frozen=True)
class Described:
    """A tensor descriptor of a view that `fits_descriptor` along its last axis, for targets with a copy engine.

    It is made on the host, since making one costs each program a microsecond.
    """

    view: View
    block: tuple[int, ...]
    native: bool = True
    """Whether fp8 data comes in Triton's own type, and not as bytes."""

    @property
    def numbers(self) -> tuple[int, ...]:
        """The dims and the strides, which follow the descriptor among the arguments."""
        view = self.view
        outer = (stride if size != 1 else view.vector for size, stride in zip(view.dims[:-1], view.strides))
        return *view.dims, *outer, 1


@dataclass(frozen=True)
class Fused:
    """A generated function. Given as the argument `x`, it arrives as `x` and `X`, and is called as `X(x, ...)`."""

    name: str
    text: str
    arguments: tuple[Any, ...]
    parts: list[Expr]


@dataclass(frozen=True)
class Record:
    """Arguments that arrive together as `kind`, which is `module.NamedTuple` of the `kernels` package.

    A field that is None keeps its default.
    """

    kind: str
    fields: dict[str, Any]


@dataclass(frozen=True)
class Launch:
    """A call of `kernel`, which is `module.function` of the `kernels` package.

    An argument is a View, a Native, a Described, a Number, a Fused, a tuple of arguments, or is
    compiled in: a DataType (its carrier), or a plain bool, int, float, str or None.
    """

    kernel: str
    programs: int | tuple[int, ...]
    """The grid. Only its first size may be over 65535."""
    tiles: Tiles
    arguments: dict[str, Any]
    forward_only: bool = False
    """A promise that no term of any address is negative unless a stride is, which allows AMD's buffer accesses."""


def size(value: int, wide: bool = False) -> Number:
    """An integer of which the code knows nothing, such as a batch or a length: a new value costs no compile."""
    return Number(value, "i64" if wide or abs(value) >= INT32_LIMIT - 2**20 else "i32")


def extent(value: int, vector: int = DEFAULT_ALIGNMENT, wide: bool = False) -> Number:
    """An integer of which the code knows a factor of up to `vector`, so that masks and offsets keep accesses wide."""
    return Number(value, size(value, wide).type, math.gcd(value, vector))


def stride(view: View, step: int) -> Number | int:
    """A stride of a view. 0 and 1 are compiled in."""
    return step if step in (0, 1) else extent(step, view.vector, view.is_wide)


def strides(view: View) -> tuple[Number | int, ...]:
    """An axis of size 1 gets a stride that shares its code with the larger sizes."""
    pairs = zip(view.dims, view.strides)
    return tuple(extent(0, view.vector, view.is_wide) if size == 1 else stride(view, step) for size, step in pairs)


def real(value: float) -> Number:
    """A float32."""
    return Number(int.from_bytes(struct.pack("<f", value), "little"), "fp32")


def cdiv(count: int, step: int) -> int:
    return -(-count // step)


def power_of_two(count: int, low: int = 1, high: int = 2**62) -> int:
    """The smallest one that is at least `count`, kept within the limits."""
    return max(low, min(1 << max(count - 1, 0).bit_length(), high))
