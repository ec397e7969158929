"""Numbers that record what is computed from them, so that work done for one size can be replayed for others.

Arithmetic on a `Traced` gives another. Whatever turns one into a plain value leaves a guard: a comparison must come out
the same again, and any other use, such as `range`, `hash` or `str`, needs the very same number. So a replay that passes
its guards gives what running the code again would, whatever the code is.
"""

from __future__ import annotations

import dataclasses
import math
import operator
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


class Trace:
    """Straight-line Python, in which each distinct computation and guard stands once."""

    def __init__(self, count: int) -> None:
        self._parameters = [f"x{index}" for index in range(count)]
        self._lines: list[str] = []
        self._known: dict[str, Traced] = {}
        self._guards: set[str] = set()
        self._globals: dict[str, Any] = {}

    def variable(self, index: int, value: int) -> Any:
        return Traced(self, self._parameters[index], value)

    def computed(self, text: str, value: float) -> Traced:
        if text not in self._known:
            self._known[text] = Traced(self, f"t{len(self._known)}", value)
            self._lines.append(f"{self._known[text].name} = {text}")
        return self._known[text]

    def guard(self, condition: str, holds: bool) -> None:
        if condition not in self._guards:
            self._guards.add(condition)
            self._lines.append(f"if {'not ' * holds}{condition}: return")

    def replayer(self, result: object) -> Callable[..., Any]:
        """A function of the variables that makes `result` anew, or gives None if a guard fails.

        Traced numbers are found inside lists, tuples, dicts and dataclasses.
        """
        body = "".join(f"    {line}\n" for line in (*self._lines, f"return {self.source_of(result)}"))
        namespace = dict(self._globals)
        exec(f"def replay({', '.join(self._parameters)}):\n{body}", namespace)
        return namespace.pop("replay")

    def source_of(self, value: Any) -> str:
        """Only names and ints are ever spelled out, so no caller's text gets into the code."""
        kind = type(value)
        if kind is Traced:
            assert value.trace is self, "a number of an earlier trace was kept"
            return str(value.name)
        if kind is int:
            return f"({value})"
        if kind is dict:
            return f"{{{', '.join(f'{self.source_of(key)}: {self.source_of(each)}' for key, each in value.items())}}}"
        if kind in (list, tuple):
            members = "".join(f"{self.source_of(each)}, " for each in value)
            return f"[{members}]" if kind is list else f"({members})"
        if isinstance(value, tuple):  # a NamedTuple
            return self.call(kind, value)
        if dataclasses.is_dataclass(kind):
            return self.call(kind, [getattr(value, field.name) for field in dataclasses.fields(kind)])
        name = f"g{id(value)}"
        self._globals[name] = value
        return name

    def call(self, function: Callable[..., Any], arguments: Sequence[Any]) -> str:
        name = f"g{id(function)}"
        self._globals[name] = function
        return f"{name}({', '.join(map(self.source_of, arguments))})"


def _arithmetic(symbol: str, function: Callable[[Any, Any], Any], neutral: int | None = None) -> tuple[Any, Any]:
    def forward(self: Traced, other: Any) -> Any:
        if not isinstance(other, int | float):
            return NotImplemented
        if type(other) is int and other == neutral:
            return self
        text = f"{self.name} {symbol} {self.trace.source_of(other)}"
        return self.trace.computed(text, function(self.value, _plain(other)))

    def reflected(self: Traced, other: Any) -> Any:
        if not isinstance(other, int | float):
            return NotImplemented
        if symbol in ("+", "*"):
            return forward(self, other)
        return self.trace.computed(f"{self.trace.source_of(other)} {symbol} {self.name}", function(other, self.value))

    return forward, reflected


def _comparison(symbol: str, function: Callable[[Any, Any], bool]) -> Any:
    def compare(self: Traced, other: Any) -> Any:
        if not isinstance(other, int | float):
            return function(self.pinned(), other) if hasattr(other, "__index__") else NotImplemented
        holds = function(self.value, _plain(other))
        if other is not self:
            self.trace.guard(f"{self.name} {symbol} {self.trace.source_of(other)}", holds)
        return holds

    return compare


class Traced:
    """An int or a float of a trace. `isinstance` takes it for one."""

    __slots__ = ("name", "trace", "value")

    def __init__(self, trace: Trace, name: str, value: Any) -> None:
        self.trace, self.name, self.value = trace, name, value

    __add__, __radd__ = _arithmetic("+", operator.add, neutral=0)
    __sub__, __rsub__ = _arithmetic("-", operator.sub, neutral=0)
    __mul__, __rmul__ = _arithmetic("*", operator.mul, neutral=1)
    __truediv__, __rtruediv__ = _arithmetic("/", operator.truediv)
    __floordiv__, __rfloordiv__ = _arithmetic("//", operator.floordiv)
    __mod__, __rmod__ = _arithmetic("%", operator.mod)
    __pow__, __rpow__ = _arithmetic("**", operator.pow)
    __lshift__, __rlshift__ = _arithmetic("<<", operator.lshift)
    __rshift__, __rrshift__ = _arithmetic(">>", operator.rshift)
    __and__, __rand__ = _arithmetic("&", operator.and_)
    __eq__ = _comparison("==", operator.eq)
    __ne__ = _comparison("!=", operator.ne)
    __lt__ = _comparison("<", operator.lt)
    __le__ = _comparison("<=", operator.le)
    __gt__ = _comparison(">", operator.gt)
    __ge__ = _comparison(">=", operator.ge)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)

    def pinned(self) -> Any:
        """The plain number, which a replay must then have too."""
        self.trace.guard(f"{self.name} == {self.trace.source_of(self.value)}", True)
        return self.value

    def __getattr__(self, name: str) -> Any:
        return getattr(self.pinned(), name)

    def __deepcopy__(self, _: object) -> Traced:
        return self

    def __neg__(self) -> Traced:
        return self.trace.computed(f"-{self.name}", -self.value)

    def __abs__(self) -> Traced:
        return self if self >= 0 else -self

    def bit_length(self) -> Traced:
        return self.trace.computed(f"{self.name}.bit_length()", self.value.bit_length())

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        return operator.index(self.pinned())

    def __int__(self) -> int:
        return self.pinned() if type(self.value) is int else int(truncated(self))

    def __float__(self) -> float:
        return float(self.pinned())

    def __hash__(self) -> int:
        return hash(self.pinned())

    def __repr__(self) -> str:
        return repr(self.pinned())

    def __format__(self, specification: str) -> str:
        return format(self.pinned(), specification)


def _plain(value: Any) -> Any:
    return value.value if type(value) is Traced else value


def untraced(value: Any) -> Any:
    """The plain number, without a guard: only for a choice that stays valid for any other number."""
    return _plain(value)


def traceable(function: Function) -> Function:
    """Has a pure function of numbers, which returns one, recorded as a single step instead of pinning its arguments."""

    @wraps(function)
    def recorded(*arguments: Any) -> Any:
        for each in arguments:
            if type(each) is Traced:
                return each.trace.computed(each.trace.call(function, arguments), function(*map(_plain, arguments)))
        return function(*arguments)

    return recorded  # type: ignore[return-value]


gcd = traceable(math.gcd)
truncated = traceable(math.trunc)
larger = traceable(max)
"""Like `smaller`, it leaves no guard on which number it takes, where the builtin does."""
smaller = traceable(min)
