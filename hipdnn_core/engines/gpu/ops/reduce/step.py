"""The step that a lowering fills with rounds of totals and with the results that follow from them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from typing import Self

from .....graph.layout import Shape, packed_strides, stride_order
from .....graph.tensor import DEFAULT_ALIGNMENT, TensorAttributes
from .....graph.types import DataType
from .....ops.reduction import aligned
from ...codegen.accessors import Space
from ...configs.reduce import (
    ReductionConfig,
    ReductionProblem,
    block_config,
    finishing_configs,
    fits_registers,
    looped_configs,
    partials_config,
    persistent_configs,
)
from ...fusion.planner import Planner
from ...fusion.steps import Step
from ...ir.expressions import Epilogue, Expr, Load, Partials, Result, Term, load, walk
from ...ir.launch import Launch
from ...ir.scalars import cdiv
from ...ir.views import View, temporary
from .passes import ColumnSums, Matrix, Pass, Round, Stores, identity, restored, substituted


class Reduction(Step[ReductionConfig]):
    """Reduces `dims` to `kept_dims`, in at most two rounds, which `reduce` and `column_sums` describe before `add`.

    `data` is the input whose layout the tiles follow. Each element keeps `live_values` of its type in registers.
    """

    def __init__(self, planner: Planner, dims: Shape, kept_dims: Shape, data: Expr, live_values: int = 1) -> None:
        self._planner = planner
        self.kept_dims = aligned(kept_dims, len(dims))
        self._lay_out(dims, data, live_values)
        self._partials: list[Partials] = []
        self._symbols = Epilogue(())
        self._rounds: list[Round] = []
        self._column_round: Round | None = None
        self._column_dims: Shape = ()
        self._epilogues: list[tuple[str, Epilogue]] = []
        self._meanings: dict[tuple[Epilogue, int], Expr] = {}
        self._earlier_stores: Stores = ()

    def _lay_out(self, dims: Shape, data: Expr, live_values: int) -> None:
        model = widest_load(data)
        self.matrix = matrix = as_matrix(dims, self.kept_dims, model)
        vector = min(model.vector, 8) if model else 4
        registers = live_values * data.dtype.bits // 32
        self._problem = ReductionProblem(
            matrix.rows, matrix.columns, matrix.along, matrix.inner, matrix.spans_batch, vector, registers
        )

    @property
    def is_persistent(self) -> bool:
        """Whether a further round costs no further read. A row that has the batch in it is never persistent, because
        the code would depend on the batch size."""
        return fits_registers(self._problem, self._planner.target) and not self.matrix.spans_batch

    def reduce(self, how: str, *terms: Expr) -> Sequence[Expr]:
        """Each row's `sum`, `product`, `max` or `min`. A round may have two sums. All terms are of one type."""
        self._rounds.append(self._round(how, terms))
        return self._rounds[-1].totals

    def reduce_once(self, how: str, like: TensorAttributes, *terms: Expr) -> Sequence[Expr]:
        """The only round of a step that has only row results. The terms may come from `Planner.to_reduce` of `like`."""
        if terms[0].epilogue:
            strides = packed_strides(like.dims, stride_order(like.dims, like.strides))
            for term in terms:
                partials = Partials(how, self.kept_dims, temporary(like.dims, term.dtype, strides))
                self._planner.store(Term(term.dtype, (term,), partials), partials.terms)
                self._partials.append(partials)
            terms = tuple(load(partials.view) for partials in self._partials)
        return self.reduce(how, *terms)

    def column_sums(self, dims: Shape, *terms: Expr) -> Sequence[Expr]:
        """One or two sums down to `dims`, which need `is_persistent`."""
        self._column_round = self._round("sum", terms)
        self._column_dims = aligned(dims, len(self.matrix.dims))
        kept = sorted(self.matrix.kept, key=lambda axis: self._column_dims[axis] == 1)
        self.matrix = replace(self.matrix, kept=tuple(kept))
        return self._column_round.totals

    def result(self, kind: str, dims: Shape, value: Expr) -> Expr:
        """A value for each `element`, each `row` or each `column`, as later nodes may use it."""
        epilogue = next((each for its_kind, each in self._epilogues if its_kind == kind and each.dims == dims), None)
        if epilogue is None:
            self._epilogues.append((kind, epilogue := Epilogue(dims)))
        result = epilogue.result(value.dtype)
        self._meanings[identity(result)] = value
        return result

    def add(self, **outputs: Iterable[tuple[TensorAttributes | None, Expr]]) -> None:
        """Add the step and define the outputs, which are listed by the kinds of `result`."""
        results = [
            (tensor, self.result(kind, tensor.dims, value))
            for kind, pairs in outputs.items()
            for tensor, value in pairs
            if tensor
        ]
        if not self._partials:
            self._absorb_pointwise()
        epilogues = [epilogue for _, epilogue in self._epilogues]
        self._planner.add(self, *epilogues, writes=[view for _, view in self._earlier_stores])
        for tensor, result in results:
            self._planner.define(tensor, result)

    def choices(self) -> Sequence[ReductionConfig]:
        if self._partials:
            return finishing_configs(self._of_partials()._problem, self._planner.target)
        problem, target = replace(self._problem, sources=self._pass().sources), self._planner.target
        if self.is_persistent:
            return persistent_configs(problem, target, sums_columns=bool(self._column_round))
        return looped_configs(problem, target)

    def launches(self, config: ReductionConfig) -> Iterable[Launch]:
        if self._partials:
            return self._of_partials().launches(config)
        work = self._pass()
        if not config.persistent:
            return self._split(work, config) if config.splits > 1 else [work.looped(config)]
        programs = self._planner.target.compute_units * config.splits if config.grid_stride else 0
        if self._column_round:
            return self._with_column_sums(work, config, self._column_round, programs)
        return [work.persistent(config, min(programs, cdiv(self.matrix.rows, config.m)))]

    def _of_partials(self) -> Self:
        """The same step on what the kernel before it leaves of the terms, with the config that it was given last."""
        step, terms = copy(self), [load(partials.view) for partials in self._partials]
        step._lay_out(self._partials[0].view.dims, terms[0], len(terms))
        step._rounds, step._partials = [self._rounds[0]._replace(terms=terms)], []
        return step

    def _pass(self) -> Pass:
        return Pass(self.matrix, self._rounds, self._stores("row"), [*self._earlier_stores, *self._stores("element")])

    def _round(self, how: str, terms: Sequence[Expr]) -> Round:
        return Round("sums" if len(terms) == 2 else how, terms, [self._symbols.result(term.dtype) for term in terms])

    def _stores(self, kind: str) -> Stores:
        def meaning(expr: Expr) -> Expr | None:
            return replace(self._meanings[identity(expr)], labels=expr.labels) if isinstance(expr, Result) else None

        epilogues = [epilogue for its_kind, epilogue in self._epilogues if its_kind == kind]
        return restored([store for epilogue in epilogues for store in epilogue.stores], meaning)

    def _absorb_pointwise(self) -> None:
        rounds = [*self._rounds, *filter(None, [self._column_round])]
        values = [*(term for each in rounds for term in each.terms), *self._meanings.values()]
        self._earlier_stores, recomputed = self._planner.absorb_pointwise(self.matrix.dims, values)
        changed = iter(substituted(values, recomputed.get))
        self._rounds = [each._replace(terms=[next(changed) for _ in each.terms]) for each in rounds]
        if self._column_round:
            self._column_round = self._rounds.pop()
        self._meanings = dict(zip(self._meanings, changed))

    def _with_column_sums(self, work: Pass, config: ReductionConfig, sums: Round, programs: int) -> Iterator[Launch]:
        matrix, dims = self.matrix, self._column_dims
        runs = math.prod(dims[axis] for axis in matrix.kept)
        parts = max(min(programs // max(runs, 1), cdiv(matrix.rows // max(runs, 1), config.m)), 1)
        outer = [axis for axis in matrix.kept if dims[axis] != 1]
        partial_dims = [size if axis in (*outer, *matrix.reduced) else 1 for axis, size in enumerate(matrix.dims)]
        partials = _partials(sums, parts, partial_dims, [*outer, *matrix.reduced])
        space = Space(partials[0].dims, [*_after_first(outer), 0], _after_first(matrix.reduced))
        yield work.persistent(config, parts, ColumnSums(sums, runs, space, partials))
        summed = [axis for axis in matrix.reduced if dims[axis] == 1]
        kept = [axis for axis in (*outer, *matrix.reduced) if axis not in summed]
        inner = matrix.inner if matrix.along and not summed else 1
        yield self._finish(sums, partials, kept, summed, inner, self._stores("column"))

    def _split(self, work: Pass, config: ReductionConfig) -> Iterator[Launch]:
        """Each round is a launch that leaves partial totals and a small one that finishes them."""
        matrix = self.matrix
        early, last = (work.element_stores, ()) if work.is_one_pass else ((), work.element_stores)
        saved: dict[object, Expr] = {}

        def known(expr: Expr) -> Expr | None:
            return saved.get(identity(expr))

        def save(values: Iterable[Expr]) -> Stores:
            views = {value: _per_row(matrix, self.kept_dims, value.dtype) for value in values}
            stores = restored(list(views.items()), known)
            saved.update({identity(value): load(view) for value, view in views.items()})
            return stores

        for each in work.rounds:
            each = each._replace(terms=substituted(each.terms, known))
            parts = _partials(each, config.splits, self.kept_dims, matrix.kept)
            space = Space(parts[0].dims, _after_first(matrix.kept), [0])
            yield Pass(matrix, [each], list(zip(each.totals, parts)), early, space).looped(config)
            if each.totals is work.rounds[-1].totals:
                stores = [*restored(work.row_stores, known), *save(self._row_values(last))]
            else:
                stores = list(save(each.totals))
            yield self._finish(each, parts, matrix.kept, [], 1 if matrix.along else matrix.inner, stores)
        if last:
            yield Pass(matrix, element_stores=restored(last, known)).elementwise_pass(
                block_config(self._problem, self._planner.target)
            )

    def _row_values(self, stores: Stores) -> list[Expr]:
        """The largest subexpressions of these stores that are the same along a row, and that take work or totals."""
        values = [value for value, _ in stores]
        every = walk(values)
        varying = {expr for expr in every if self.matrix.varies(expr, self.matrix.reduced)}
        used = [*values, *(operand for expr in every if expr in varying for operand in expr.operands)]
        steady = [expr for expr in dict.fromkeys(used) if expr not in varying]
        return [expr for expr in steady if expr.epilogue or any(isinstance(each, Load) for each in expr.subexpressions)]

    def _finish(
        self, done: Round, parts: Sequence[View], kept: Sequence[int], summed: Sequence[int], inner: int,
        stores: Stores,
    ) -> Launch:  # fmt: skip
        matrix = Matrix(parts[0].dims, _after_first(kept), (0, *_after_first(summed)), False, inner)
        work = Pass(matrix, [done._replace(terms=[load(view) for view in parts])], stores)
        return work.looped(partials_config(matrix.rows, self._planner.target))


def widest_load(data: Expr) -> View | None:
    """The memory whose layout the tiles should follow."""
    views = [each.source for each in data.subexpressions if isinstance(each, Load)]
    return max(views, key=lambda view: (math.prod(view.dims), view.bits), default=None)


def as_matrix(dims: Shape, kept_dims: Shape, model: View | None) -> Matrix:
    strides = model.broadcast_to(dims).strides if model else packed_strides(dims)
    # An axis along which the data repeats is as good as outermost.
    order = [axis for axis in stride_order(dims, [step or 2**63 for step in strides]) if dims[axis] != 1]
    kept = tuple(axis for axis in order if kept_dims[axis] != 1)
    reduced = tuple(axis for axis in order if kept_dims[axis] == 1)
    along = not order or order[-1] in reduced
    batch = [0] if 0 in order[:-1] else []
    inner = math.prod(dims[axis] for axis in (reduced if along else kept) if axis not in batch)
    is_broken = bool(model and len(model.broadcast_to(dims).runs(reduced)) > 1)
    return Matrix(dims, kept, reduced, along, inner, spans_batch=bool(batch) and 0 in reduced, static=is_broken)


def _after_first(axes: Sequence[int]) -> Shape:
    """The same axes, in partial results, whose first axis counts the parts."""
    return tuple(axis + 1 for axis in axes)


def _per_row(matrix: Matrix, dims: Shape, dtype: DataType) -> View:
    return temporary(dims, dtype, packed_strides(dims, matrix.kept))


def _partials(of: Round, count: int, dims: Sequence[int], order: Sequence[int]) -> list[View]:
    pitch = cdiv(max(math.prod(dims), 1), DEFAULT_ALIGNMENT) * DEFAULT_ALIGNMENT
    return [temporary((count, *dims), term.dtype, (pitch, *packed_strides(dims, order))) for term in of.terms]
