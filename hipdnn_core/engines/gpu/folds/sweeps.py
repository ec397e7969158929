"""One launch of a kernel of `kernels.folds`: its expressions, sorted into the functions that the kernel calls."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ....graph.layout import Shape
from ....graph.tensor import DEFAULT_ALIGNMENT
from ....graph.types import DataType
from ..access import Space
from ..expressions import Expr, Iota, Load, Outlet, Result, Scalar, apply, constant, parts_of
from ..launch import Fused, Launch, Tiles, cdiv, size
from ..memory import INT32_LIMIT, View

Stores = Sequence[tuple[Expr, View]]
_ROW, _COLUMN, _ELEMENT = range(3)


class Round(NamedTuple):
    """Terms, and the results that stand for their totals in later expressions."""

    how: str
    terms: Sequence[Expr]
    totals: Sequence[Expr]


@dataclass(frozen=True)
class Frame:
    """A tensor seen as a matrix: the axes that a reduction keeps are its rows, and the others its columns."""

    dims: Shape
    kept: Shape
    reduced: Shape
    """Like `kept`, from the outermost in memory to the innermost."""
    along: bool
    """Whether neighbours in memory are in one row."""
    inner: int = 1
    """The count of columns if `along`, else of rows, for a batch of 1. Code may depend on it."""
    spans_batch: bool = False
    """Whether the columns have the batch in them."""
    static: bool = False

    @property
    def rows(self) -> int:
        return math.prod(self.dims[axis] for axis in self.kept)

    @property
    def columns(self) -> int:
        return math.prod(self.dims[axis] for axis in self.reduced)

    @property
    def space(self) -> Space:
        return Space(self.dims, self.kept, self.reduced, static=self.static)

    def varies(self, value: Expr, axes: Sequence[int]) -> bool:
        leaves = [part.source.broadcast_to(self.dims) for part in value.parts if isinstance(part, Load | Iota)]
        return any(leaf.strides[axis] for leaf in leaves for axis in axes)


def together(values: Sequence[Expr]) -> Expr:
    """A tuple of values. Triton cannot return an empty one."""
    values = values or [constant(0)]
    return apply(f"({''.join(f'{{{place}}}, ' for place in range(len(values)))})", DataType.FLOAT, *values)


def substituted(values: Sequence[Expr], replacement: Callable[[Expr], Expr | None]) -> list[Expr]:
    """Copies in which each part that has a replacement is replaced. Unlike `rewritten`, it shows the original parts."""
    done: dict[Expr, Expr] = {}
    for part in parts_of(values):
        operands = tuple(done[operand] for operand in part.operands)
        done[part] = replacement(part) or (part if operands == part.operands else replace(part, operands=operands))
    return [done[value] for value in values]


def restored(stores: Stores, replacement: Callable[[Expr], Expr | None]) -> Stores:
    return list(zip(substituted([value for value, _ in stores], replacement), (view for _, view in stores)))


def identity(part: Expr) -> Any:
    """What is equal for two copies of one leaf."""
    match part:
        case Result():
            return part.source, part.place
        case Scalar():
            return part.tensor
    return part.view or part


@dataclass(frozen=True)
class Sweep:
    frame: Frame
    rounds: Sequence[Round] = ()
    row_stores: Stores = ()
    element_stores: Stores = ()
    row_space: Space | None = None
    """For row stores that have a place for each split."""

    def streamed(self, tiles: Tiles) -> Launch:
        tuples = _Tuples(self, [])
        arguments = self._arguments(tuples, tiles) | self._rounds(tuples, tiles)
        arguments |= {"splits": size(tiles.splits), "K": tiles.k, "EARLY": self.is_one_pass}
        return self._launch("streamed_rows", cdiv(self.frame.rows, tiles.m) * tiles.splits, tiles, arguments)

    def last_pass(self, tiles: Tiles) -> Launch:
        frame = self.frame
        arguments = self._arguments(_Tuples(self, []), tiles) | {"K": tiles.k}
        programs = cdiv(frame.rows, tiles.m) * cdiv(frame.columns, tiles.k * tiles.n)
        return self._launch("last_pass", programs, tiles, arguments)

    def held(self, tiles: Tiles, parts: int = 0, across: "Across | None" = None) -> Launch:
        """With `parts`, that many programs loop over each run of rows; without, each tile has a program."""
        frame, runs = self.frame, across.runs if across else 1
        tuples = _Tuples(self, across.round.terms if across else [], late=tiles.has("late"))
        pieces, count = max(cdiv(frame.columns, tiles.n), 1), parts or cdiv(frame.rows, tiles.m)
        arguments = self._arguments(tuples, tiles) | {
            **self._rounds(tuples, tiles),
            **_function("across", across and tuples.mapper(across.round.terms)),
            **_function("a", across and _Tuples.writer_of_totals(across.space, across.shares)),
            "ACROSS_HOW": across.round.how if across else "",
            "parts": size(count),
            "K": pieces,
            "RAGGED": pieces * tiles.n != frame.columns,
            "SPREAD": frame.along,
            "LOOP": bool(parts),
            "AHEAD": tiles.has("ahead"),
        }
        if runs > 1:
            arguments["rows"] = size(frame.rows // runs)
        return self._launch("held_rows", runs * count, tiles, arguments)

    @property
    def sources(self) -> int:
        """How many tensors it reads element by element."""
        return len(_Tuples(self, []).loads[_ELEMENT])

    @property
    def is_one_pass(self) -> bool:
        return len(self.rounds) == 1 and not any(value.outlet for value, _ in self.element_stores)

    @property
    def values(self) -> list[Expr]:
        stored = [value for value, _ in (*self.row_stores, *self.element_stores)]
        return [*(term for each in self.rounds for term in each.terms), *stored]

    def _arguments(self, tuples: "_Tuples", tiles: Tiles) -> dict[str, Any]:
        frame = self.frame
        arguments: dict[str, Any] = {}
        for name, loads in zip(("row", "column", "element"), tuples.loads):
            arguments[name] = frame.space.mapper(Outlet(()), together(loads))
        counts = [size(frame.rows), size(frame.columns)]
        counts[frame.along] = replace(counts[frame.along], multiple=math.gcd(frame.inner, DEFAULT_ALIGNMENT))
        return arguments | {
            **_function("y", tuples.writer(frame.space, self.element_stores)),
            "rows": counts[0],
            "columns": counts[1],
            "INDEX": DataType.INT64 if max(frame.rows, frame.columns) >= INT32_LIMIT // 2 else DataType.INT32,
            "BM": tiles.m,
            "BN": tiles.n,
        }

    def _rounds(self, tuples: "_Tuples", tiles: Tiles) -> dict[str, Any]:
        arguments = _function("s", tuples.writer(self.row_space or self.frame.space, self.row_stores))
        for name, each in zip(("first", "second"), (*self.rounds, None)):
            arguments |= _function(name, each and tuples.mapper(each.terms))
            arguments[f"{name.upper()}_HOW"] = each.how if each else ""
        return arguments | {"TYPE": self.rounds[0].terms[0].dtype, "STAGES": tiles.stages}

    def _launch(self, kernel: str, programs: int, tiles: Tiles, arguments: dict[str, Any]) -> Launch:
        functions = [each for each in arguments.values() if isinstance(each, Fused)]
        shifts = any(isinstance(part, Load) and part.operands for each in functions for part in each.parts)
        return Launch(f"folds.{kernel}", programs, tiles, arguments, forward_only=not shifts)


class Across(NamedTuple):
    """Sums over each of `runs` equal runs of rows. Each program stores its share, at (program, column) of `space`."""

    round: Round
    runs: int
    space: Space
    shares: Sequence[View]


def _function(name: str, function: Fused | None) -> dict[str, Any]:
    return {name: function} if function else {name: 0, name.upper(): None}


class _Tuples:
    """Gives each load of a sweep a place in the tuple of the row, the column or the element, so that it is done once.

    With `late`, what varies along the columns and only the stores need is left for them to load, to save registers.
    """

    def __init__(self, sweep: Sweep, more_terms: Sequence[Expr], late: bool = False) -> None:
        self._frame = frame = sweep.frame
        self._outlet = Outlet(())
        tuples = [self._outlet.result(DataType.FLOAT) for _ in range(3)]
        self.loads: list[list[Expr]] = [[], [], []]
        self._members: dict[Any, Expr] = {}
        terms = [*(term for each in sweep.rounds for term in each.terms), *more_terms]
        early = {identity(part) for part in parts_of(terms)}
        for part in parts_of([*sweep.values, *more_terms]):
            if isinstance(part, Load | Scalar) and not part.outlet and identity(part) not in self._members:
                by_row, by_column = frame.varies(part, frame.kept), frame.varies(part, frame.reduced)
                kind = _ROW if not by_column else _ELEMENT if by_row or part.operands else _COLUMN
                # Only the element's loader has both coordinates, which a shifted load takes.
                if (kind == _ROW and part.operands) or (late and kind != _ROW and identity(part) not in early):
                    continue
                self._members[identity(part)] = _member(tuples[kind], len(self.loads[kind]), part)
                self.loads[kind].append(part)
        totals = [total for each in sweep.rounds for total in each.totals]
        for place, total in enumerate(totals, max(len(self.loads[_ROW]), 1)):
            self._members[identity(total)] = _member(tuples[_ROW], place, total)

    def mapper(self, terms: Sequence[Expr]) -> Fused:
        return self._frame.space.mapper(self._outlet, together(substituted(terms, self._replacement)))

    def writer(self, space: Space, stores: Stores) -> Fused | None:
        outlet = Outlet((), self._outlet.results, list(restored(stores, self._replacement)))
        return space.writer(outlet) if stores else None

    @staticmethod
    def writer_of_totals(space: Space, views: Sequence[View]) -> Fused:
        outlet = Outlet(())
        totals, *_ = (outlet.result(views[0].dtype) for _ in range(3))
        outlet.stores += [(_member(totals, place, totals), view) for place, view in enumerate(views)]
        return space.writer(outlet)

    def _replacement(self, part: Expr) -> Expr | None:
        return self._members.get(identity(part))


def _member(values: Expr, place: int, like: Expr) -> Expr:
    return apply(f"{{0}}[{place}]", like.dtype, values)
