"""GEMM's lowering."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .....graph.errors import unsupported
from .....graph.node import Node
from .....graph.traced import smaller
from .....graph.types import DataType
from .....ops.matmul import accumulator_type, matmul
from .....runtime.targets import Target
from ...codegen.accessors import Space, Tiling
from ...configs.gemm import GemmConfig, GemmTraits, gemm_configs, has_short_k, in_subtiles
from ...configs.mma import Arithmetic, GemmProblem, tile_label
from ...fusion.planner import Planner, lowers
from ...fusion.steps import Step
from ...ir.expressions import Epilogue, Expr, Term, apply, constant, index_along, where
from ...ir.launch import Descriptor, Fused, Launch
from ...ir.primitives import Op
from ...ir.scalars import Number, cdiv, extent, size
from ...ir.views import Indexing, View
from .operands import Input, Operand, Operands, converted_operands, mma_operands
from .split_k import SplitK

_NARROWEST_SUBTILE = 16
_FEW_ROWS = 64
"""Batches of fewer rows are stacked into one matrix even if their rows are not evenly spaced."""


class TmaOperand(NamedTuple):
    view: View
    """Of dims (batch, rows, columns)."""
    is_column_major: bool

    @classmethod
    def of(cls, view: View | None, space: Space) -> "TmaOperand | None":
        runs = [view.broadcast_to(space.dims).runs(group) or [(1, 0)] for group in space.groups] if view else []
        if view is None or any(len(run) > 1 for run in runs):
            return None
        dims, strides = zip(*(run[0] for run in runs))
        flat = replace(view, dims=(dims[0] if strides[0] else 1, *dims[1:]), strides=strides)
        return next((cls(flat, axis == 1) for axis in (2, 1) if flat.fits_descriptor(axis)), None)

    def descriptor(self, rows: int, columns: int) -> Descriptor:
        if self.is_column_major:
            return Descriptor(self.view.transposed((0, 2, 1)), (1, columns, rows))
        return Descriptor(self.view, (1, rows, columns))


@dataclass(frozen=True)
class _Form:
    """A GEMM as its kernel sees it. The spaces of A and B are (matrix, row, k), and that of C is (matrix, m, n)."""

    a: Operand
    bs: Sequence[Operand]
    a_space: Space
    b_space: Space
    c_space: Space

    @property
    def problem(self) -> GemmProblem:
        batch, m, n = self.c_space.sizes
        return GemmProblem(batch, m, n, self.a_space.sizes[-1])

    @property
    def is_dual(self) -> bool:
        return len(self.bs) == 2

    def swapped(self) -> "_Form":
        batch, rows, columns = self.c_space.groups
        c_space = Space(self.c_space.dims, batch, columns, rows, uniform=1)
        return _Form(self.bs[0], [self.a], self.b_space, self.a_space, c_space)

    def tma_operands(self) -> list[TmaOperand]:
        """A and the Bs, if TMA can load them all."""
        found = [TmaOperand.of(self.a.view, self.a_space), *(TmaOperand.of(b.view, self.b_space) for b in self.bs)]
        usable = [operand for operand in found if operand]
        return usable if len(usable) == len(found) else []


def _form_of(node: Node, a: Operand, b: Operand) -> _Form:
    *batch, m, n = node["c"].dims
    k = node["a"].dims[-1]
    a_dims = (*batch, m, k)
    outer, rows, columns = list(range(len(batch))), [len(batch)], [len(batch) + 1]
    # Where all batches share B, their rows are one tall matrix.
    shares_b = math.prod(node["b"].dims[:-2]) == 1 and "k_override" not in node
    memory = a.value.view
    rows_line_up = m < _FEW_ROWS or not memory or len(memory.broadcast_to(a_dims).runs(outer + rows)) <= 1
    groups = ([], outer + rows, columns) if shares_b and rows_line_up else (outer, rows, columns)
    b_space = Space((*batch, k, n), groups[0], columns, rows, uniform=1)
    return _Form(a, [b], Space(a_dims, *groups, uniform=1), b_space, Space(node["c"].dims, *groups, uniform=1))


class Gemm(Step[GemmConfig]):
    def __init__(self, node: Node, operands: Operands, target: Target) -> None:
        self.form = _form_of(node, operands.a, operands.b)
        self.arithmetic = operands.arithmetic
        self.target = target
        self.promotes = self.arithmetic.promotes(target, node.compute_type)
        self.mma_types = [self.arithmetic.a]
        self.epilogue = Epilogue(node["c"].dims, tiled_axes=self.form.c_space.groups[1:])

    def add_sibling(self, b: Operand) -> None:
        self.form = replace(self.form, bs=[*self.form.bs, b])

    def choices(self) -> Sequence[GemmConfig]:
        return gemm_configs(self.form.problem, self._traits(), self.target)

    def launches(self, config: GemmConfig) -> Iterable[Launch]:
        config = self._checked(config)
        form = self.form.swapped() if config.swap_ab else self.form
        tiles = form.problem.tile_count(config)
        splittable = tiles % self.target.compute_units if config.split_tail else tiles
        split_tiles = splittable if config.splits > 1 else 0
        whole_tiles = tiles - split_tiles
        if whole_tiles:
            unsplit = replace(config, splits=1, split_tail=False)
            yield self._launch(form, unsplit, self._writer(form, unsplit), 0, whole_tiles)
        if split_tiles:
            partial_type, final_writer = self.arithmetic.accumulator, form.c_space.writer(self.epilogue)
            split_k = SplitK((split_tiles, config.rows, config.n), config.splits, partial_type, final_writer)
            config = in_subtiles(config, partial_type.bits // 8)
            yield self._launch(form, config, split_k.writer, whole_tiles, split_tiles)
            yield from split_k.reduction((size(whole_tiles), *self._sides(config)))

    def _traits(self) -> GemmTraits:
        stored_bytes = (cdiv(view.bits, 8) for value, view in self.epilogue.stores if not isinstance(value, Term))
        return GemmTraits(
            self.arithmetic,
            self.promotes,
            computes_a=self.form.a.is_computed,
            computes_b=self.form.bs[0].is_computed,
            is_dual=self.form.is_dual,
            fits_tma=bool(self.form.tma_operands()),
            reduces=self._reduces,
            loads_matrix=self._loads_matrix,
            stored_bytes=max(stored_bytes, default=1),
        )

    def _checked(self, config: GemmConfig) -> GemmConfig:
        """Without the settings that knobs may give and that do not apply here."""
        if config.subtile.bit_count() > 1 or 0 < config.subtile < _NARROWEST_SUBTILE:
            raise unsupported(
                f"the variant `subtile{config.subtile}` needs a power of two from {_NARROWEST_SUBTILE} on"
            )
        if self.form.is_dual or not self.form.problem.k:
            return replace(config, splits=1, swap_ab=False, halves=False, tall=False)
        traits, can_divide = self._traits(), config.tma and config.m >= 2 * _NARROWEST_SUBTILE
        tall = config.tall and can_divide and not traits.reduces
        config = replace(config, tall=tall, halves=config.halves and can_divide and not tall)
        return replace(config, split_tail=config.split_tail and traits.allows_split_tail)

    def _sides(self, config: GemmConfig) -> tuple[Number, Number]:
        """M and N of the kernel."""
        views = [self.form.a.value.view, *(view for _, view in self.epilogue.stores)]
        rows_are_contiguous = any(view and view.strides[-2:-1] == (1,) and view.dims[-1] > 1 for view in views)
        rows, columns = (extent if rows_are_contiguous else size)(self.form.problem.m), extent(self.form.problem.n)
        return (columns, rows) if config.swap_ab else (rows, columns)

    def _launch(self, form: _Form, config: GemmConfig, writer: Fused, first_tile: int, tiles: int) -> Launch:
        m, n = self._sides(config)
        arguments = {
            "c": writer,
            "first_tile": size(first_tile),
            "tiles": size(tiles),
            "M": m,
            "N": n,
            "steps_per_split": size(form.problem.steps_per_split(config)),
            "BM": config.rows,
            "BN": config.n,
            "BK": config.k,
            "SUBTILE": config.subtile or config.n,
            "DUAL": form.is_dual,
            "SPLIT": config.splits > 1,
            "ACC": self.arithmetic.accumulator,
            "PRECISION": self.arithmetic.precision,
            "PROMOTE": self.promotes,
        }
        return (self._tma_launch if config.tma else self._pointer_launch)(
            form, config, arguments, tiles * config.splits
        )

    @property
    def _reduces(self) -> bool:
        return any(isinstance(value, Term) for value, _ in self.epilogue.stores)

    @property
    def _loads_matrix(self) -> bool:
        """Whether the epilogue reads an element for each result."""
        views = (each.view for each in self.epilogue.subexpressions)
        return any(view and view.dims[-2:] == self.epilogue.dims[-2:] and all(view.strides[-2:]) for view in views)

    def _writer(self, form: _Form, config: GemmConfig) -> Fused:
        """A subtile beyond the last row or column stores neutral totals."""
        _, m, n = form.c_space.sizes
        width = min(config.subtile or config.n, config.n)
        down = Tiling(1, cdiv(m, config.m) * (config.m // config.upper_rows), config.upper_rows)
        return form.c_space.writer(self.epilogue, [down, Tiling(2, cdiv(n, config.n) * (config.n // width), width)])

    def _label(self, config: GemmConfig) -> str:
        return tile_label(config, self.arithmetic) + "_dual" * self.form.is_dual

    def _pointer_launch(self, form: _Form, config: GemmConfig, arguments: dict[str, Any], items: int) -> Launch:
        arguments |= {
            "a": form.a.left_record(form.a_space, self.target),
            "b": form.bs[0].record(form.b_space),
            "b2": form.bs[1].record(form.b_space) if form.is_dual else None,
            "K": (extent if any(each.may_run_along_k for each in (form.a, *form.bs)) else size)(form.problem.k),
            "TAIL": form.problem.k % config.k != 0,
            "XCDS": self.target.xcds,
        }
        label = self._label(config)
        return Launch("gemm.kernels.gemm.gemm", items, config, arguments, nonnegative_offsets=True, label=label)

    def _tma_launch(self, form: _Form, config: GemmConfig, arguments: dict[str, Any], items: int) -> Launch:
        if not (operands := form.tma_operands()):
            raise unsupported("the variant `tma` needs operands in memory, with strides of multiples of 16 bytes")
        (a, *bs), upper = operands, config.upper_rows
        arguments |= {
            "a": a.descriptor(upper, config.k),
            "a2": a.descriptor(config.rows - upper, config.k) if config.rows > upper else None,
            "b": bs[0].descriptor(config.n, config.k),
            "b2": bs[1].descriptor(config.n, config.k) if form.is_dual else None,
            "items": size(items),
            "A_COLUMN_MAJOR": a.is_column_major,
            "B_COLUMN_MAJOR": not bs[0].is_column_major,
            "FLATTEN": config.flatten,
            "UPPER": upper,
            # A tile's totals go where its first row says, and with a short K the masks cost more than they save.
            "INSET": not (self._reduces or has_short_k(form.problem, self.arithmetic)),
        }
        programs = smaller(items, self.target.compute_units * (2 if config.pairs else 1))
        return Launch("gemm.kernels.gemm.gemm_tma", programs, config, arguments, label=self._label(config))


def _within(planner: Planner, node: Node, port: str, value: Expr, index: Expr, outside: float) -> Expr:
    if port not in node:
        return value
    limit = planner.read(node[port]).to(DataType.INT64)
    return where(index < limit, value, constant(outside, value.dtype))


def _operands(node: Node, planner: Planner) -> Operands:
    a, b = node["a"], node["b"]
    products = node["c"].volume * a.dims[-1]
    inputs = Input(a, -1, products // max(a.volume, 1)), Input(b, -2, products // max(b.volume, 1))
    accumulator = accumulator_type(node, a.dtype, b.dtype)
    if "k_override" not in node:
        return mma_operands(planner, inputs, accumulator)
    # A masked operand is no plain load, so it cannot stay in fp8.
    computed = [apply(Op.IDENTITY, planner.read(tensor).narrowest) for tensor in (a, b)]
    arithmetic = Arithmetic.of(computed[0], computed[1], accumulator, planner.target, planner.tf32)
    whole = converted_operands(planner, inputs, arithmetic)
    left = _within(planner, node, "k_override", whole.a.value, index_along(-1, a.dims), 0)
    right = _within(planner, node, "k_override", whole.b.value, index_along(-2, b.dims), 0)
    return Operands(Operand(left, -1), Operand(right, -2), arithmetic)


@lowers(matmul)
def _matmul(node: Node, planner: Planner) -> None:
    a, c = node["a"], node["c"]
    operands = _operands(node, planner)
    right, arithmetic = operands.b, operands.arithmetic
    for port in ("m_override", "n_override"):
        if port in node:
            planner.read(node[port])  # stores it before the GEMM, whose epilogue loads it

    # Two GEMMs of one A whose results meet, as in a gated MLP, share a kernel.
    layout = right.view and (Indexing(right.view.dims, right.view.strides, 0), right.view.alignment)
    shared = (a, layout, arithmetic) if layout and len(node.inputs) == 2 else None
    step = shared and planner.join_sibling(shared, c, right.value)
    if isinstance(step, Gemm):
        step.add_sibling(right)
    else:
        step = Gemm(node, operands, planner.target)
        planner.add(step, step.epilogue)
        if shared:
            planner.await_sibling(shared, c)
    result = operands.product(step.epilogue.result(arithmetic.accumulator))
    if len(node.inputs) > 2:
        result = result.to(c.dtype if c.dtype.bits >= 32 else DataType.FLOAT)
        for port, axis in (("m_override", -2), ("n_override", -1)):
            result = _within(planner, node, port, result, index_along(axis, c.dims), node.attr("padding"))
    planner.define(c, result)
