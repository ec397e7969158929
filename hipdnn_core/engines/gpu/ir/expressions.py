"""Pointwise work that has not been given to a kernel yet.

An expression has a value at each index. Its leaves broadcast as in NumPy, so it has no dims of its own. Python's
operators build expressions, except `==` and `!=`, which compare identities: use `equals` and `differs`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from ....graph.layout import Shape
from ....graph.tensor import TensorAttributes
from ....graph.types import DataType
from .dtypes import holds
from .primitives import Op, result_type
from .scalars import Number, real
from .views import Indexing, View


def _operator(op: Op) -> Callable[[Expr, Expr | float], Expr]:
    return lambda left, right: apply(op, left, right)


def _reflected(op: Op) -> Callable[[Expr, float], Expr]:
    return lambda right, left: apply(op, left, right)


@dataclass(eq=False)
class Expr:
    dtype: DataType
    operands: tuple[Expr, ...]
    labels: tuple[str, ...] = field(default=(), kw_only=True)
    """The names of the graph's nodes whose result it is, for `explain`."""

    __add__, __radd__ = _operator(Op.ADD), _reflected(Op.ADD)
    __sub__, __rsub__ = _operator(Op.SUB), _reflected(Op.SUB)
    __mul__, __rmul__ = _operator(Op.MUL), _reflected(Op.MUL)
    __truediv__, __rtruediv__ = _operator(Op.DIV), _reflected(Op.DIV)
    __floordiv__ = _operator(Op.INT_DIV)
    __mod__ = _operator(Op.INT_MOD)
    __and__ = _operator(Op.AND)
    __or__ = _operator(Op.OR)
    __rshift__ = _operator(Op.SHIFT_RIGHT)
    __lt__ = _operator(Op.LT)
    __le__ = _operator(Op.LE)
    __gt__ = _operator(Op.GT)
    __ge__ = _operator(Op.GE)
    equals = _operator(Op.EQ)
    differs = _operator(Op.NE)

    def __neg__(self) -> Expr:
        return apply(Op.NEG, self)

    def __abs__(self) -> Expr:
        return apply(Op.ABS, self)

    @cached_property
    def subexpressions(self) -> list[Expr]:
        """Itself and all that it is made of, each once and after its operands."""
        return [*walk(self.operands), self]

    @property
    def epilogue(self) -> Epilogue | None:
        """The epilogue that alone can compute it, if it uses a kernel's results."""
        return next((each.source for each in self.subexpressions if isinstance(each, Result)), None)

    @property
    def ready(self) -> int:
        """The position of the last step that writes something that it loads."""
        return max((each.written_by for each in self.subexpressions if isinstance(each, Load)), default=-1)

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
        return source if source.dtype == dtype else Cast(dtype, (source,))

    def rewritten(self, change: Callable[[Expr], Expr]) -> Expr:
        """A copy in which each subexpression, once its operands are replaced, is replaced by `change` of it."""
        done: dict[Expr, Expr] = {}
        for each in self.subexpressions:
            done[each] = change(replace(each, operands=tuple(done[operand] for operand in each.operands)))
        return done[self]

    def substituted(self, replacements: Mapping[Expr, Expr]) -> Expr:
        """A copy with others in the place of some subexpressions."""
        done = dict(replacements)
        for each in self.subexpressions:
            if each not in done:
                done[each] = replace(each, operands=tuple(done[operand] for operand in each.operands))
        return done[self]

    def reindexed(self, dims: Sequence[int], change: Callable[[Indexing], Indexing | None]) -> Expr | None:
        """A view of its values over `dims`, such as a transpose; None if strides cannot say that for every leaf."""
        leaves = [each.source for each in self.subexpressions if isinstance(each, Load | Iota)]
        changed = {leaf: change(leaf.broadcast_to(dims)) for leaf in leaves}
        if self.epilogue or None in changed.values():
            return None
        return self.rewritten(lambda e: replace(e, source=changed[e.source]) if isinstance(e, Load | Iota) else e)  # type: ignore[arg-type]


@dataclass(eq=False)
class Load(Expr):
    """With an operand, it is a gather: each element is taken from that many elements further on."""

    source: View
    written_by: int


@dataclass(eq=False)
class Iota(Expr):
    """The number that an indexing gives each index."""

    source: Indexing


@dataclass(eq=False)
class Scalar(Expr):
    """A value that is passed at launch: a pass-by-value tensor, or a lowering's own number."""

    source: TensorAttributes | Number


@dataclass(eq=False)
class Constant(Expr):
    """A value that is compiled in."""

    value: float


class Literal(Constant):
    """A Python number among an operation's operands. It takes the type of the others."""


@dataclass(eq=False)
class Result(Expr):
    """One of the values that a kernel hands to its epilogue."""

    source: Epilogue
    index: int


@dataclass(eq=False)
class Apply(Expr):
    op: Op


class Cast(Expr):
    """Rounds as the reference engine does: to the nearest, ties to even, saturating in integers and narrow floats."""


class Decode(Expr):
    """The value of a type of 8 bits or fewer from its code."""


class Truncate(Expr):
    """An integer in another width, where it is known to fit."""


@dataclass(eq=False)
class RoundUp(Expr):
    """From a float32 that is not negative to the next value of `within`, or else its largest, as a float32."""

    within: DataType


@dataclass(eq=False)
class Partials:
    """What a kernel leaves in memory of a reduction to `kept_dims`."""

    how: str
    kept_dims: Shape
    terms: View
    totals: View | None = None
    """In place of the terms, if the kernel reduces its tiles. Generating its code sets this, as only a config says how
    many tiles there are."""

    @property
    def view(self) -> View:
        return self.totals or self.terms


@dataclass(eq=False)
class Term(Expr):
    """The same value, stored only to be reduced. A writer may store each tile's total in its place."""

    source: Partials


@dataclass(eq=False)
class Epilogue:
    """The results that a kernel has in registers, one for each index within `dims`, and what is stored of them."""

    dims: Shape
    results: list[Expr] = field(default_factory=list)
    stores: list[tuple[Expr, View]] = field(default_factory=list)
    position: int = -1
    tiled_axes: Sequence[Sequence[int]] = ()
    """Groups of axes along which the kernel can reduce its tiles."""
    hides_results: bool = False
    """Whether each result first passes through a neutral operation: see `Target.miscompiles_mma_registers`."""

    def result(self, dtype: DataType) -> Expr:
        """Declare the next of the values that the kernel passes to the epilogue's writer."""
        self.results.append(Result(dtype, (), self, len(self.results)))
        return self.results[-1]

    @property
    def subexpressions(self) -> list[Expr]:
        return walk(value for value, _ in self.stores)


def walk(expressions: Iterable[Expr]) -> list[Expr]:
    """All of their subexpressions, each once and after its operands."""
    return list(dict.fromkeys(each for expression in expressions for each in expression.subexpressions))


def operation_count(subexpressions: Iterable[Expr]) -> int:
    """Arithmetic with a literal inside one node's formula is too cheap to count."""
    operations = (each for each in subexpressions if not isinstance(each, Literal))
    return sum(bool(each.labels) or Literal not in map(type, each.operands) for each in operations)


def load(view: View, shift: Expr | None = None) -> Expr:
    """What the view holds after the steps that have been added so far."""
    return Load(view.dtype, (shift,) if shift else (), view, view.buffer.ready)


def iota(dims: Sequence[int], strides: Sequence[int]) -> Expr:
    """The sum of index times stride: INT32 where that is enough, else INT64."""
    indexing = Indexing(tuple(dims), tuple(strides), 0)
    return Iota(DataType.INT64 if indexing.is_wide else DataType.INT32, (), indexing)


def index_along(axis: int, dims: Sequence[int]) -> Expr:
    return iota(dims, [int(other == axis % len(dims)) for other in range(len(dims))])


def apply(op: Op, *given: Expr | float) -> Expr:
    operands = tuple(each if isinstance(each, Expr) else _literal(each) for each in given)
    values = operands[1:] if op is Op.WHERE else operands
    types = [each.dtype for each in values if not isinstance(each, Literal)]
    if all(dtype.is_integer for dtype in types):
        types += [each.dtype for each in values if isinstance(each, Literal) and not each.dtype.is_integer]
    return Apply(result_type(op, types or [DataType.INT32]), operands, op)


def _literal(value: float) -> Literal:
    return Literal(DataType.FLOAT if isinstance(value, float) else DataType.INT32, (), value)


def where(condition: Expr, if_true: Expr | float, if_false: Expr | float) -> Expr:
    return apply(Op.WHERE, condition, if_true, if_false)


def maximum(a: Expr, b: Expr | float) -> Expr:
    return apply(Op.MAX, a, b)


def minimum(a: Expr, b: Expr | float) -> Expr:
    return apply(Op.MIN, a, b)


def item(values: Expr, index: int, dtype: DataType) -> Expr:
    """A member of a TUPLE, or of a result that is one."""
    return Apply(dtype, (values, _literal(index)), Op.ITEM)


def constant(value: float, dtype: DataType = DataType.FLOAT) -> Expr:
    """A value that is compiled in. For one that should cost no compile when it changes, use `number`."""
    return Constant(dtype, (), value)


def number(value: float, dtype: DataType = DataType.FLOAT) -> Expr:
    """A value of 32 or 64 bits that is passed at launch."""
    return Scalar(dtype, (), Number(value, dtype) if dtype.is_integer else real(value, dtype))  # type: ignore[arg-type]
