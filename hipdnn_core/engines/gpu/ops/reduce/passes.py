"""One launch of a kernel of `kernels`: its expressions, sorted into the functions that the kernel calls."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .....graph.layout import Shape
from .....graph.types import DataType
from ...codegen.accessors import Space
from ...configs.reduce import ReductionConfig
from ...ir.expressions import Epilogue, Expr, Iota, Load, Result, Scalar, apply, constant, item, walk
from ...ir.launch import Fused, Launch
from ...ir.primitives import Op
from ...ir.scalars import cdiv, extent, size
from ...ir.views import INT32_LIMIT, View

Stores = Sequence[tuple[Expr, View]]
_ROW, _COLUMN, _ELEMENT = range(3)


class Round(NamedTuple):
    """Terms, and the results that stand for their totals in later expressions."""

    how: str
    terms: Sequence[Expr]
    totals: Sequence[Expr]


@dataclass(frozen=True)
class Matrix:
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
        leaves = [expr.source.broadcast_to(self.dims) for expr in value.subexpressions if isinstance(expr, Load | Iota)]
        return any(leaf.strides[axis] for leaf in leaves for axis in axes)


def as_tuple(values: Sequence[Expr]) -> Expr:
    """A tuple of values. Triton cannot return an empty one."""
    return apply(Op.TUPLE, *(values or [constant(0)]))


def substituted(values: Sequence[Expr], replacement: Callable[[Expr], Expr | None]) -> list[Expr]:
    """Copies with each subexpression replaced that has a replacement. Unlike `rewritten`, it shows the originals."""
    done: dict[Expr, Expr] = {}
    for expr in walk(values):
        operands = tuple(done[operand] for operand in expr.operands)
        done[expr] = replacement(expr) or (expr if operands == expr.operands else replace(expr, operands=operands))
    return [done[value] for value in values]


def restored(stores: Stores, replacement: Callable[[Expr], Expr | None]) -> Stores:
    return list(zip(substituted([value for value, _ in stores], replacement), (view for _, view in stores)))


def identity(expr: Expr) -> Any:
    """What is equal for two copies of one leaf."""
    match expr:
        case Result():
            return expr.source, expr.index
        case Scalar():
            return expr.source
    return expr.view or expr


@dataclass(frozen=True)
class Pass:
    matrix: Matrix
    rounds: Sequence[Round] = ()
    row_stores: Stores = ()
    element_stores: Stores = ()
    row_space: Space | None = None
    """For row stores that have an entry for each split."""

    def looped(self, config: ReductionConfig) -> Launch:
        tuples = _Tuples(self, [])
        arguments = self._arguments(tuples, config) | self._rounds(tuples, config)
        arguments |= {"splits": size(config.splits), "K": config.k, "ONE_PASS": self.is_one_pass}
        # Pipelined tiles lie in shared memory anyway, and all warps asking for the same few values takes microseconds.
        arguments["SPREAD_ROWS"] = not self.matrix.along and config.stages == 1
        return self._launch("looped_reduction", cdiv(self.matrix.rows, config.m) * config.splits, config, arguments)

    def elementwise_pass(self, config: ReductionConfig) -> Launch:
        matrix = self.matrix
        arguments = self._arguments(_Tuples(self, []), config) | {"K": config.k, "SPREAD_ROWS": not matrix.along}
        programs = cdiv(matrix.rows, config.m) * cdiv(matrix.columns, config.k * config.n)
        return self._launch("elementwise_pass", programs, config, arguments)

    def persistent(self, config: ReductionConfig, programs: int = 0, sums: "ColumnSums | None" = None) -> Launch:
        """With `programs`, that many programs loop over each run of rows; without, each tile has a program."""
        matrix = self.matrix
        runs = sums.runs if sums else 1
        tuples = _Tuples(self, sums.round.terms if sums else [], late=config.late_loads)
        pieces = max(cdiv(matrix.columns, config.n), 1)
        count = programs or cdiv(matrix.rows, config.m)
        arguments = self._arguments(tuples, config) | {
            **self._rounds(tuples, config),
            "down": sums and tuples.mapper(sums.round.terms),
            "a": sums and _Tuples.writer_of_totals(sums.space, sums.partials),
            "DOWN_HOW": sums.round.how if sums else "",
            "programs": size(count),
            "K": pieces,
            "MASK_TAIL": pieces * config.n != matrix.columns,
            "SPREAD": matrix.along,
            "GRID_STRIDE": bool(programs),
            "PREFETCH": config.prefetch,
        }
        if runs > 1:
            arguments["rows"] = size(matrix.rows // runs)
        return self._launch("persistent_reduction", runs * count, config, arguments)

    @property
    def sources(self) -> int:
        """How many tensors it reads element by element."""
        return len(_Tuples(self, []).loads[_ELEMENT])

    @property
    def is_one_pass(self) -> bool:
        return len(self.rounds) == 1 and not any(value.epilogue for value, _ in self.element_stores)

    @property
    def values(self) -> list[Expr]:
        stored = [value for value, _ in (*self.row_stores, *self.element_stores)]
        return [*(term for each in self.rounds for term in each.terms), *stored]

    def _arguments(self, tuples: "_Tuples", config: ReductionConfig) -> dict[str, Any]:
        matrix = self.matrix
        arguments: dict[str, Any] = {}
        for name, loads in zip(("row", "column", "element"), tuples.loads):
            arguments[name] = matrix.space.mapper(Epilogue(()), as_tuple(loads))
        counts = [size(matrix.rows), size(matrix.columns)]
        counts[matrix.along] = replace(counts[matrix.along], multiple=extent(matrix.inner).multiple)
        return arguments | {
            "y": tuples.writer(matrix.space, self.element_stores),
            "rows": counts[0],
            "columns": counts[1],
            "INDEX": DataType.INT64 if max(matrix.rows, matrix.columns) >= INT32_LIMIT // 2 else DataType.INT32,
            "BM": config.m,
            "BN": config.n,
        }

    def _rounds(self, tuples: "_Tuples", config: ReductionConfig) -> dict[str, Any]:
        arguments: dict[str, Any] = {"s": tuples.writer(self.row_space or self.matrix.space, self.row_stores)}
        for name, each in zip(("first", "second"), (*self.rounds, None)):
            arguments[name] = each and tuples.mapper(each.terms)
            arguments[f"{name.upper()}_HOW"] = each.how if each else ""
        return arguments | {"TYPE": self.rounds[0].terms[0].dtype, "STAGES": config.stages}

    def _launch(self, kernel: str, programs: int, config: ReductionConfig, arguments: dict[str, Any]) -> Launch:
        functions = [each for each in arguments.values() if isinstance(each, Fused)]
        gathers = any(isinstance(expr, Load) and expr.operands for each in functions for expr in each.subexpressions)
        path = f"reduce.kernels.{kernel}"
        return Launch(path, programs, config, arguments, nonnegative_offsets=not gathers, reads_what_it_writes=True)


class ColumnSums(NamedTuple):
    """Sums over each of `runs` equal runs of rows. Partial sums are stored at (program, column) of `space`."""

    round: Round
    runs: int
    space: Space
    partials: Sequence[View]


class _Tuples:
    """Gives each load of a pass a slot in the tuple of the row, the column or the element, so that it is done once.

    With `late`, what varies along the columns and only the stores need is left for them to load, to save registers.
    """

    def __init__(self, work: Pass, more_terms: Sequence[Expr], late: bool = False) -> None:
        self._matrix = matrix = work.matrix
        self._epilogue = Epilogue(())
        tuples = [self._epilogue.result(DataType.FLOAT) for _ in range(3)]
        self.loads: list[list[Expr]] = [[], [], []]
        self._members: dict[Any, Expr] = {}
        terms = [*(term for each in work.rounds for term in each.terms), *more_terms]
        early = {identity(expr) for expr in walk(terms)}
        for expr in walk([*work.values, *more_terms]):
            if isinstance(expr, Load | Scalar) and not expr.epilogue and identity(expr) not in self._members:
                by_row, by_column = matrix.varies(expr, matrix.kept), matrix.varies(expr, matrix.reduced)
                kind = _ROW if not by_column else _ELEMENT if by_row or expr.operands else _COLUMN
                # Only the element's loader has both coordinates, which a gather takes.
                if (kind == _ROW and expr.operands) or (late and kind != _ROW and identity(expr) not in early):
                    continue
                self._members[identity(expr)] = _member(tuples[kind], len(self.loads[kind]), expr)
                self.loads[kind].append(expr)
        totals = [total for each in work.rounds for total in each.totals]
        for index, total in enumerate(totals, max(len(self.loads[_ROW]), 1)):
            self._members[identity(total)] = _member(tuples[_ROW], index, total)

    def mapper(self, terms: Sequence[Expr]) -> Fused:
        return self._matrix.space.mapper(self._epilogue, as_tuple(substituted(terms, self._replacement)))

    def writer(self, space: Space, stores: Stores) -> Fused | None:
        epilogue = Epilogue((), self._epilogue.results, list(restored(stores, self._replacement)))
        return space.writer(epilogue) if stores else None

    @staticmethod
    def writer_of_totals(space: Space, views: Sequence[View]) -> Fused:
        epilogue = Epilogue(())
        totals, *_ = (epilogue.result(views[0].dtype) for _ in range(3))
        epilogue.stores += [(_member(totals, index, totals), view) for index, view in enumerate(views)]
        return space.writer(epilogue)

    def _replacement(self, expr: Expr) -> Expr | None:
        return self._members.get(identity(expr))


def _member(values: Expr, index: int, like: Expr) -> Expr:
    return item(values, index, like.dtype)
