"""The step that a lowering fills with rounds of totals and with the results that follow from them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ....graph.layout import Shape, packed_strides, stride_order
from ....graph.tensor import DEFAULT_ALIGNMENT, TensorAttributes
from ....graph.types import DataType
from ....ops.reduction import aligned
from ..access import Space
from ..expressions import Expr, Load, Outlet, Result, load, parts_of
from ..launch import Launch, Tiles, cdiv
from ..memory import View, temporary
from ..planner import Planner
from ..steps import Pointwise, Step
from .sweeps import Across, Frame, Round, Stores, Sweep, identity, restored, substituted
from .tiles import Demand, block_tiles, finishing_tiles, held_tiles, streamed_tiles


class Fold(Step):
    """Reduces `dims` to `kept_dims`, in at most two rounds. Use it in this order:

    1. Get the inputs, and describe the rounds with `totals` and any `sums_across`.
    2. Call `add`, with the outputs' values as expressions of the inputs and the totals.

    `data` is the input whose layout the tiles follow, and `registers` the 32-bit values that each element keeps alive.
    """

    tunable = "warps stages splits"

    def __init__(self, planner: Planner, dims: Shape, kept_dims: Shape, data: Expr, registers: int = 1) -> None:
        self._planner, self.kept_dims = planner, aligned(kept_dims, len(dims))
        views = [part.source for part in data.parts if isinstance(part, Load)]
        model = max(views, key=lambda view: (math.prod(view.dims), view.bits), default=None)
        self.frame = _frame(dims, self.kept_dims, model)
        vector = min(model.vector, 8) if model else 4
        self._demand = Demand(self.frame, planner.target, vector, registers)
        self._symbols = Outlet(())
        self._rounds: list[Round] = []
        self._across: Round | None = None
        self._across_dims: Shape = ()
        self._outlets: dict[tuple[str, Shape], Outlet] = {}
        self._meanings: dict[tuple[Outlet, int], Expr] = {}
        self._earlier_stores: Stores = ()

    @property
    def holds_rows(self) -> bool:
        """Whether a further round costs no further read. A row that has the batch in it is never held, because
        the code would depend on the batch size."""
        return self._demand.can_hold and not self.frame.spans_batch

    def totals(self, how: str, *terms: Expr) -> Sequence[Expr]:
        """Each row's `sum`, `product`, `max` or `min`. A round may have two sums. All terms are of one type."""
        self._rounds.append(self._round(how, terms))
        return self._rounds[-1].totals

    def sums_across(self, dims: Shape, *terms: Expr) -> Sequence[Expr]:
        """One or two sums down to `dims`, which need `holds_rows`."""
        self._across, self._across_dims = self._round("sum", terms), aligned(dims, len(self.frame.dims))
        kept = sorted(self.frame.kept, key=lambda axis: self._across_dims[axis] == 1)
        self.frame = replace(self.frame, kept=tuple(kept))
        return self._across.totals

    def result(self, kind: str, dims: Shape, value: Expr) -> Expr:
        """A value for each `element`, each `row` or each sum `across`, as later nodes may use it."""
        outlet = self._outlets.setdefault((kind, dims), Outlet(dims))
        result = outlet.result(value.dtype)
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
        self._absorb_pointwise()
        self._planner.add(self, *self._outlets.values())
        if self._earlier_stores:
            self._planner.steps[-1].writes = True
        for tensor, result in results:
            self._planner.define(tensor, result)

    def choices(self) -> Sequence[Tiles]:
        demand = replace(self._demand, sources=self._sweep().sources)
        return held_tiles(demand, bool(self._across)) if self.holds_rows else streamed_tiles(demand)

    def launches(self, tiles: Tiles) -> Iterable[Launch]:
        sweep = self._sweep()
        if not tiles.has("held"):
            return self._split(sweep, tiles) if tiles.splits > 1 else [sweep.streamed(tiles)]
        parts = self._planner.target.compute_units * tiles.splits if tiles.has("loop") else 0
        if self._across:
            return self._held_across(sweep, tiles, self._across, parts)
        return [sweep.held(tiles, min(parts, cdiv(self.frame.rows, tiles.m)))]

    def _sweep(self) -> Sweep:
        return Sweep(self.frame, self._rounds, self._stores("row"), [*self._earlier_stores, *self._stores("element")])

    def _round(self, how: str, terms: Sequence[Expr]) -> Round:
        return Round("sums" if len(terms) == 2 else how, terms, [self._symbols.result(term.dtype) for term in terms])

    def _stores(self, kind: str) -> Stores:
        def meaning(part: Expr) -> Expr | None:
            return replace(self._meanings[identity(part)], nodes=part.nodes) if isinstance(part, Result) else None

        outlets = [outlet for (its_kind, _), outlet in self._outlets.items() if its_kind == kind]
        return restored([store for outlet in outlets for store in outlet.stores], meaning)

    def _absorb_pointwise(self) -> None:
        """Take over the pointwise kernel just before, such as a residual add that is also an output."""
        steps = self._planner.steps
        last = steps[-1].step if steps else None
        if not (isinstance(last, Pointwise) and last.outlet.dims == self.frame.dims):
            return
        written = {view: value for value, view in last.outlet.stores}
        rounds = [*self._rounds, *filter(None, [self._across])]
        values = [*(term for each in rounds for term in each.terms), *self._meanings.values()]
        loads = [part for part in parts_of(values) if isinstance(part, Load)]
        needed = [part for part in loads if part.written_by == len(steps) - 1]
        touched = {*written, *(part.view for part in last.outlet.parts)}
        saves_a_read = any(part.source in touched and part.source.dims == self.frame.dims for part in loads)
        if not saves_a_read or any(part.view not in written for part in needed):
            return
        recomputed = {part: written[part.source] for part in needed}
        changed = iter(substituted(values, recomputed.get))  # type: ignore[arg-type]
        rounds = [each._replace(terms=[next(changed) for _ in each.terms]) for each in rounds]
        self._across, self._rounds = rounds.pop() if self._across else None, rounds
        self._meanings = dict(zip(self._meanings, changed))
        self._earlier_stores = last.outlet.stores
        steps.pop()

    def _held_across(self, sweep: Sweep, tiles: Tiles, across: Round, programs: int) -> Iterator[Launch]:
        frame, dims = self.frame, self._across_dims
        runs = math.prod(dims[axis] for axis in frame.kept)
        parts = max(min(programs // max(runs, 1), cdiv(frame.rows // max(runs, 1), tiles.m)), 1)
        outer = [axis for axis in frame.kept if dims[axis] != 1]
        share_dims = [size if axis in (*outer, *frame.reduced) else 1 for axis, size in enumerate(frame.dims)]
        shares = _partials(across, parts, share_dims, [*outer, *frame.reduced])
        space = Space(shares[0].dims, [*_after_first(outer), 0], _after_first(frame.reduced))
        yield sweep.held(tiles, parts, Across(across, runs, space, shares))
        summed = [axis for axis in frame.reduced if dims[axis] == 1]
        kept = [axis for axis in (*outer, *frame.reduced) if axis not in summed]
        inner = frame.inner if frame.along and not summed else 1
        yield self._finish(across, shares, kept, summed, inner, self._stores("across"))

    def _split(self, sweep: Sweep, tiles: Tiles) -> Iterator[Launch]:
        """Each round is a launch that leaves partial totals and a small one that finishes them."""
        frame = self.frame
        early, last = (sweep.element_stores, ()) if sweep.is_one_pass else ((), sweep.element_stores)
        saved: dict[object, Expr] = {}

        def known(part: Expr) -> Expr | None:
            return saved.get(identity(part))

        def save(values: Iterable[Expr]) -> Stores:
            views = {value: _per_row(frame, self.kept_dims, value.dtype) for value in values}
            stores = restored(list(views.items()), known)
            saved.update({identity(value): load(view) for value, view in views.items()})
            return stores

        for each in sweep.rounds:
            each = each._replace(terms=substituted(each.terms, known))
            parts = _partials(each, tiles.splits, self.kept_dims, frame.kept)
            space = Space(parts[0].dims, _after_first(frame.kept), [0])
            yield Sweep(frame, [each], list(zip(each.totals, parts)), early, space).streamed(tiles)
            if each.totals is sweep.rounds[-1].totals:
                stores = [*restored(sweep.row_stores, known), *save(self._row_values(last))]
            else:
                stores = list(save(each.totals))
            yield self._finish(each, parts, frame.kept, [], 1 if frame.along else frame.inner, stores)
        if last:
            yield Sweep(frame, element_stores=restored(last, known)).last_pass(block_tiles(self._demand))

    def _row_values(self, stores: Stores) -> list[Expr]:
        """The largest parts of these stores that are the same along a row, and that take work or totals."""
        values = [value for value, _ in stores]
        parts = parts_of(values)
        varying = {part for part in parts if self.frame.varies(part, self.frame.reduced)}
        used = [*values, *(operand for part in parts if part in varying for operand in part.operands)]
        steady = [part for part in dict.fromkeys(used) if part not in varying]
        return [part for part in steady if part.outlet or any(isinstance(each, Load) for each in part.parts)]

    def _finish(
        self, done: Round, parts: Sequence[View], kept: Sequence[int], summed: Sequence[int], inner: int,
        stores: Stores,
    ) -> Launch:  # fmt: skip
        frame = Frame(parts[0].dims, _after_first(kept), (0, *_after_first(summed)), False, inner)
        sweep = Sweep(frame, [done._replace(terms=[load(view) for view in parts])], stores)
        return sweep.streamed(finishing_tiles(frame, self._planner.target))


def _frame(dims: Shape, kept_dims: Shape, model: View | None) -> Frame:
    strides = model.broadcast_to(dims).strides if model else packed_strides(dims)
    # An axis along which the data repeats is as good as outermost.
    order = [axis for axis in stride_order(dims, [step or 2**63 for step in strides]) if dims[axis] != 1]
    kept = tuple(axis for axis in order if kept_dims[axis] != 1)
    reduced = tuple(axis for axis in order if kept_dims[axis] == 1)
    along = not order or order[-1] in reduced
    batch = [0] if 0 in order[:-1] else []
    inner = math.prod(dims[axis] for axis in (reduced if along else kept) if axis not in batch)
    is_broken = bool(model and len(model.broadcast_to(dims).runs(reduced)) > 1)
    return Frame(dims, kept, reduced, along, inner, spans_batch=bool(batch) and 0 in reduced, static=is_broken)


def _after_first(axes: Sequence[int]) -> Shape:
    """The same axes, in partial results, whose first axis counts the parts."""
    return tuple(axis + 1 for axis in axes)


def _per_row(frame: Frame, dims: Shape, dtype: DataType) -> View:
    return temporary(dims, dtype, packed_strides(dims, frame.kept))


def _partials(of: Round, count: int, dims: Sequence[int], order: Sequence[int]) -> list[View]:
    pitch = cdiv(max(math.prod(dims), 1), DEFAULT_ALIGNMENT) * DEFAULT_ALIGNMENT
    return [temporary((count, *dims), term.dtype, (pitch, *packed_strides(dims, order))) for term in of.terms]
