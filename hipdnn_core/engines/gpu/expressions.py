"""Pointwise work that has not been given to a kernel yet.

An expression has a value at each index. Its leaves broadcast as in NumPy, so it has no dims of its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from ...graph.layout import Shape
from ...graph.tensor import TensorAttributes
from ...graph.types import DataType
from .memory import Indexing, View
from .storage import STORAGE, convert, holds


@dataclass(eq=False)
class Expr:
    dtype: DataType
    operands: tuple[Expr, ...]
    nodes: tuple[str, ...] = field(default=(), kw_only=True)
    """The names of the nodes whose result it is, for `explain`."""

    @cached_property
    def parts(self) -> list[Expr]:
        """Itself and all that it is made of, each once and after its operands."""
        return [*parts_of(self.operands), self]

    @property
    def outlet(self) -> Outlet | None:
        """The kernel that alone can compute it, if there is one."""
        return next((part.source for part in self.parts if isinstance(part, Result)), None)

    @property
    def ready(self) -> int:
        """The position of the last step that writes something that it loads."""
        return max((part.written_by for part in self.parts if isinstance(part, Load)), default=-1)

    @property
    def view(self) -> View | None:
        """Its memory, if it is nothing but a load."""
        return self.source if isinstance(self, Load) and not self.operands else None

    @property
    def narrowest(self) -> Expr:
        """The same values, without the conversions on top that change none."""
        while isinstance(self, Cast) and holds(self.dtype, self.operands[0].dtype):
            self = self.operands[0]
        return self

    def to(self, dtype: DataType) -> Expr:
        source = self if self.dtype == dtype else self.narrowest
        return source if source.dtype == dtype else Cast(dtype, (source,), convert("{0}", source.dtype, dtype))

    def rewritten(self, change: Callable[[Expr], Expr]) -> Expr:
        """A copy in which each part, once its operands are replaced, is replaced by `change` of it."""
        done: dict[Expr, Expr] = {}
        for part in self.parts:
            done[part] = change(replace(part, operands=tuple(done[operand] for operand in part.operands)))
        return done[self]

    def reindexed(self, dims: Sequence[int], change: Callable[[Indexing], Indexing | None]) -> Expr | None:
        """A view of its values over `dims`, such as a transpose; None if strides cannot say that for every leaf."""
        leaves = [part.source for part in self.parts if isinstance(part, Load | Iota)]
        changed = {leaf: change(leaf.broadcast_to(dims)) for leaf in leaves}
        if self.outlet or None in changed.values():
            return None
        return self.rewritten(lambda p: replace(p, source=changed[p.source]) if isinstance(p, Load | Iota) else p)  # type: ignore[arg-type]


@dataclass(eq=False)
class Load(Expr):
    """With an operand, each element is taken from that many elements further on."""

    source: View
    written_by: int


@dataclass(eq=False)
class Iota(Expr):
    """The number that an indexing gives each index."""

    source: Indexing


@dataclass(eq=False)
class Scalar(Expr):
    """A tensor that is passed by value."""

    tensor: TensorAttributes


@dataclass(eq=False)
class Result(Expr):
    """One of the values that a kernel hands to its outlet."""

    source: Outlet
    place: int


@dataclass(eq=False)
class Apply(Expr):
    """Triton source with {0}, {1} and so on for the operands. It may call `tl` and the modules of `kernels`."""

    template: str


class Cast(Apply):
    pass


@dataclass(eq=False)
class Outlet:
    """Where a kernel has results in registers, one for each index within `dims`. Its stores are its epilogue."""

    dims: Shape
    results: list[Expr] = field(default_factory=list)
    stores: list[tuple[Expr, View]] = field(default_factory=list)
    position: int = -1
    needs_barrier: bool = False
    """ptxas before CUDA 13 takes a Hopper product's sum for the zero that it starts as, if its bits are worked on next.
    So each result first passes through an operation that the assembler cannot see through."""

    def result(self, dtype: DataType) -> Expr:
        """Declare the next of the values that the kernel passes to the outlet's writer."""
        self.results.append(Result(dtype, (), self, len(self.results)))
        return self.results[-1]

    @property
    def parts(self) -> list[Expr]:
        return parts_of(value for value, _ in self.stores)


def parts_of(expressions: Iterable[Expr]) -> list[Expr]:
    return list(dict.fromkeys(part for expression in expressions for part in expression.parts))


def load(view: View, shift: Expr | None = None) -> Expr:
    """Call this after the step that writes the view has been added."""
    return Load(view.dtype, (shift,) if shift else (), view, view.buffer.ready)


def iota(dims: Sequence[int], strides: Sequence[int]) -> Expr:
    """The sum of index times stride: INT32 where that is enough, else INT64."""
    indexing = Indexing(tuple(dims), tuple(strides), 0)
    return Iota(DataType.INT64 if indexing.is_wide else DataType.INT32, (), indexing)


def index_along(axis: int, dims: Sequence[int]) -> Expr:
    return iota(dims, [int(other == axis % len(dims)) for other in range(len(dims))])


def apply(template: str, dtype: DataType, *operands: Expr) -> Expr:
    """Do arithmetic in 32 or 64 bits only: convert 16-bit operands first."""
    return Apply(dtype, operands, template)


def literal(value: float) -> str:
    """A number as source."""
    return repr(value) if math.isfinite(value) else f'float("{value}")'


def constant(value: float, dtype: DataType = DataType.FLOAT) -> Expr:
    """A value that is compiled in. For one that should cost no compile when it changes, use `number`."""
    return apply(f"tl.full((), {literal(value)}, {STORAGE[dtype].carrier})", dtype)


def number(value: float, dtype: DataType = DataType.FLOAT) -> Expr:
    """A value that is passed at launch."""
    return Scalar(dtype, (), TensorAttributes(dtype.numpy.type(value)).set_data_type(dtype))
