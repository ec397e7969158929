"""Reductions with any combining function, over segments of the columns: custom reductions, and groups of rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from .....graph.layout import Shape, packed_strides
from .....graph.node import Node
from .....graph.types import DataType
from .....ops.custom_reduction import custom_reduction, kept_dims, streams_of
from ...codegen.accessors import Space
from ...configs.elementwise import TileConfig
from ...configs.reduce import fold_config, fold_splits
from ...fusion.planner import Planner, lowers
from ...fusion.steps import Step
from ...ir.expressions import Epilogue, Expr, Result, index_along, item, load, minimum, number
from ...ir.launch import Launch
from ...ir.scalars import cdiv, size
from ...ir.views import INT32_LIMIT, View, temporary
from ..pointwise.lowering import callback_result
from .passes import as_tuple, restored
from .step import as_matrix, widest_load

Bounds = tuple[Expr, Expr]
"""The first column of a segment, and the one after its last."""


class Monoid(NamedTuple):
    """An identity for each stream, and how two values of each are combined."""

    identities: Sequence[Expr]
    combine: Callable[[list[Expr], list[Expr]], Sequence[Expr]]


class Fold(Step[TileConfig]):
    """Reduces terms over `dims` to `kept`. Each is one stream, in the type of its identity."""

    def __init__(self, planner: Planner, monoid: Monoid, terms: Sequence[Expr], dims: Shape, kept: Shape) -> None:
        self._planner, self._monoid, self._terms, self._kept = planner, monoid, terms, kept
        self._matrix = matrix = as_matrix(dims, kept, widest_load(as_tuple(terms)))
        self._config = fold_config(matrix.inner, matrix.along, len(terms), planner.target)
        self._segments: Shape = ()
        self._bounds = number(0, DataType.INT64), number(matrix.columns, DataType.INT64)

    def splits(self, groups: int = 1) -> int:
        """How many programs should share the columns of a row, or those of each of its groups."""
        return fold_splits(self._matrix.rows, self._matrix.columns, groups, self._config, self._planner.target)

    def add(self, dims: Shape) -> list[Expr]:
        """Add the step. Its results have these dims, which leave out no kept axis."""
        self._epilogue = Epilogue(dims)
        self._planner.add(self, self._epilogue)
        return [self._epilogue.result(term.dtype) for term in self._terms]

    def add_partials(self, groups: int, bounds: Bounds | None = None) -> list[View]:
        """Add the step with each group's columns split evenly. The views have the dims (groups, splits, *kept).

        `bounds` vary along the first axis of (groups, splits). Without them, a group is all columns.
        """
        self._segments = groups, splits = groups, self.splits(groups)
        first, last = bounds or self._bounds
        count, step = number(splits, DataType.INT64), number(self._config.n, DataType.INT64)
        share = (last - first + count * step - 1) // (count * step) * step
        start = first + index_along(1, self._segments) * share
        self._bounds = start, minimum(start + share, last)
        dims = (*self._segments, *self._kept)
        strides = packed_strides(dims, [0, 1, *(axis + 2 for axis in self._matrix.kept)])
        views = [temporary(dims, term.dtype, strides) for term in self._terms]
        for result, view in zip(self.add(dims), views):
            self._planner.store(result, view)
        return views

    def choices(self) -> Sequence[TileConfig]:
        return [self._config]

    def launches(self, config: TileConfig) -> Iterable[Launch]:
        matrix, dims = self._matrix, self._epilogue.dims
        segments = Space(self._segments, range(len(self._segments)), uniform=1)
        operands = Epilogue(())
        left, right = (self._members(operands.result(DataType.FLOAT)) for _ in range(2))
        written = Epilogue(dims)
        totals = self._members(written.result(DataType.FLOAT))
        stores = restored(self._epilogue.stores, lambda each: totals[each.index] if isinstance(each, Result) else None)
        rows = [axis + len(dims) - len(matrix.dims) for axis in matrix.kept]
        arguments = {
            "x": matrix.space.mapper(Epilogue(()), as_tuple(self._terms)),
            "identity": Space(()).mapper(Epilogue(()), as_tuple(self._monoid.identities)),
            "combine": Space(()).mapper(operands, as_tuple(self._monoid.combine(left, right))),
            "bounds": segments.mapper(Epilogue(()), as_tuple(self._bounds)),
            "y": Space(dims, segments.groups[0], rows).writer(replace(written, stores=list(stores))),
            "rows": size(matrix.rows),
            "INDEX": DataType.INT64 if max(matrix.rows, matrix.columns) >= INT32_LIMIT // 2 else DataType.INT32,
            "BM": config.m,
            "BN": config.n,
            "LEVELS": config.n.bit_length() - 1,
        }
        yield Launch("reduce.kernels.fold", segments.sizes[0] * cdiv(matrix.rows, config.m), config, arguments)

    def _members(self, values: Expr) -> list[Expr]:
        return [item(values, stream, term.dtype) for stream, term in enumerate(self._terms)]


@lowers(custom_reduction)
def _custom_reduction(node: Node, planner: Planner) -> None:
    streams, kept = streams_of(node), kept_dims(node)

    def combine(left: list[Expr], right: list[Expr]) -> list[Expr]:
        known = dict(zip([each.lhs for each in streams] + [each.rhs for each in streams], left + right))
        return [callback_result(planner, each.combined, known).to(each.lhs.dtype) for each in streams]

    monoid = Monoid([planner.read(each.identity).to(each.lhs.dtype) for each in streams], combine)
    step = Fold(planner, monoid, [planner.read(each.x).to(each.lhs.dtype) for each in streams], node["x.0"].dims, kept)
    if step.splits() > 1:
        partials = step.add_partials(1)
        step = Fold(planner, monoid, [load(view) for view in partials], partials[0].dims, (1, 1, *kept))
    for stream, total in zip(streams, step.add(kept)):
        planner.define(stream.y, total)
