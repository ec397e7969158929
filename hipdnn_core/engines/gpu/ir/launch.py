"""What a lowering says about one kernel launch."""

from dataclasses import dataclass
from typing import Any, ClassVar

from .expressions import Expr
from .scalars import Number, extent
from .views import View


@dataclass(frozen=True, kw_only=True)
class Config:
    """The launch settings that every kernel has. `configs` has a subclass for each kernel, with its tiles."""

    tunable: ClassVar[tuple[str, ...]] = ()
    """The fields that knobs may set and that may be shrunk to fit shared memory; `variant` stands for its flags."""
    is_gluon: ClassVar[bool] = False
    """Whether its kernel is written in Gluon, which has no interpreter. A portable config always follows such a one."""

    warps: int = 4
    stages: int = 1
    max_registers: int = 0
    """For each thread. Like the next two, it is left to the compiler if 0, or if the target has no such setting."""
    waves_per_eu: int = 0
    mfma_size: int = 0
    """16 or 32, the side of the matrix instruction."""


@dataclass(frozen=True)
class Native:
    """A pointer to fp8 data in Triton's own type for it, where a plain view gives bytes."""

    view: View


@dataclass(frozen=True)
class Descriptor:
    """A TMA descriptor of a view that `fits_descriptor` along its last axis.

    It is made on the host, since making one costs each program a microsecond.
    """

    view: View
    block: tuple[int, ...]
    native: bool = True
    """Whether fp8 data comes in Triton's own type, and not as bytes."""
    as_matrix: bool = False
    """Whether compiled code sees the block as (1, ..., rows, columns), which is how it lies in shared memory anyway.

    A block that the kernel had to reshape would reach the matrix units through registers: see docs/kernels.md.
    """

    @property
    def numbers(self) -> tuple[int, ...]:
        """The dims and the strides, which follow the descriptor among the arguments."""
        view = self.view
        outer = (stride if size != 1 else view.vector for size, stride in zip(view.dims[:-1], view.strides))
        return *view.dims, *outer, 1


@dataclass(frozen=True)
class Fused:
    """A generated function. Given as the argument `x`, it arrives as `x` and `X`, and is called as `X(x, ...)`.

    Where None is given in its place, `X` is None.
    """

    name: str
    text: str
    arguments: tuple[Any, ...]
    subexpressions: list[Expr]
    stores: tuple[View, ...] = ()
    """What it writes, after all of its loads. A kernel calls it at most once for each element."""


@dataclass(frozen=True)
class Record:
    """Arguments that arrive together as `kind`, a NamedTuple that is named as a kernel is.

    A field that is None keeps its default.
    """

    kind: str
    fields: dict[str, Any]


@dataclass(frozen=True)
class Launch:
    """A call of `kernel`, which is a function's path below `gpu.ops`, such as `rope.kernels.rope`.

    It is a name because importing a kernel imports Triton, which a cached build does without. An argument is a View,
    a Native, a Descriptor, a Number, a Fused, a Record or a tuple of arguments, or else is compiled in: a DataType (the
    type of its values in a kernel), or a plain bool, int, float, str or None.
    """

    kernel: str
    programs: int | tuple[int, ...]
    """The grid. Only its first size may be over 65535."""
    config: Config
    arguments: dict[str, Any]
    nonnegative_offsets: bool = False
    """A promise that no term of any address is negative unless a stride is, which allows buffer loads and stores."""
    label: str = ""
    """What a profiler should show after the kernel's name and type, such as `d128_causal`. The default is the op."""
    reads_what_it_writes: bool = False
    """A promise that its fused functions read an element only in the program that writes that element, and before."""

    @property
    def grid(self) -> tuple[int, ...]:
        sizes = self.programs if isinstance(self.programs, tuple) else (self.programs,)
        return (*sizes, 1, 1)[:3]


def stride(view: View, step: int) -> Number | int:
    """A stride of a view. 0 and 1 are compiled in."""
    return step if step in (0, 1) else extent(step, view.vector, view.is_wide)


def strides(view: View) -> tuple[Number | int, ...]:
    """An axis of size 1 gets a stride that shares its code with the larger sizes."""
    pairs = zip(view.dims, view.strides)
    return tuple(extent(0, view.vector, view.is_wide) if size == 1 else stride(view, step) for size, step in pairs)
