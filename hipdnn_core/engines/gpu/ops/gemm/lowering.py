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
from ...configs.gemm import GemmConfig, GemmTraits, gemm_configs
from ...configs.mma import Arithmetic, GemmProblem, tile_label
from ...fusion.planner import Planner, lowers
from ...fusion.steps import Step
from ...ir.expressions import Epilogue, Expr, Term, apply, constant, index_along, where
from ...ir.launch import Descriptor, Fused, Launch
from ...ir.primitives import Op
from ...ir.scalars import cdiv, extent, size
from ...ir.views import Indexing, View
from .operands import Input, Operand, Operands, converted_operands, mma_operands
from .split_k import SplitK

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
        form = self.form
        stored_bytes = [cdiv(view.bits, 8) for value, view in self.epilogue.stores if not isinstance(value, Term)]
        traits = GemmTraits(
            self.arithmetic,
            self.promotes,
            is_dual=form.is_dual,
            fits_tma=bool(form.tma_operands()),
            computes_a=form.a.is_computed,
            computes_b=form.bs[0].is_computed,
            stored_bytes=max(stored_bytes, default=1),
        )
        return gemm_configs(form.problem, traits, self.target)

    def launches(self, config: GemmConfig) -> Iterable[Launch]:
        if self.form.is_dual:
            config = replace(config, splits=1, swap_ab=False, subtile=0)
        if config.subtile.bit_count() > 1:
            raise unsupported(f"the variant `subtile{config.subtile}` needs a power of two")
        form = self.form.swapped() if config.swap_ab else self.form
        problem, arithmetic = form.problem, self.arithmetic
        if not problem.k:
            config = replace(config, splits=1)
        split_k = SplitK(form.c_space.sizes, config.splits, arithmetic.accumulator, self._writer(form, config))
        views = [self.form.a.value.view, *(view for _, view in self.epilogue.stores)]
        rows_are_contiguous = any(view and view.strides[-2:-1] == (1,) and view.dims[-1] > 1 for view in views)
        rows, columns = (extent if rows_are_contiguous else size)(self.form.problem.m), extent(self.form.problem.n)
        arguments = {
            "c": split_k.writer,
            "batch": size(problem.batch),
            "M": columns if config.swap_ab else rows,
            "N": rows if config.swap_ab else columns,
            "steps_per_split": size(problem.steps_per_split(config)),
            "BM": config.m,
            "BN": config.n,
            "BK": config.k,
            "SUBTILE": config.subtile or config.n,
            "DUAL": form.is_dual,
            "ACC": arithmetic.accumulator,
            "PRECISION": arithmetic.precision,
            "PROMOTE": self.promotes,
        }
        yield (self._tma_launch if config.tma else self._pointer_launch)(form, config, arguments)
        yield from split_k.reduction()

    def _writer(self, form: _Form, config: GemmConfig) -> Fused:
        """A subtile beyond the last column stores neutral totals."""
        _, m, n = form.c_space.sizes
        width = min(config.subtile or config.n, config.n)
        tilings = Tiling(1, cdiv(m, config.m), config.m), Tiling(2, cdiv(n, config.n) * (config.n // width), width)
        return form.c_space.writer(self.epilogue, tilings if config.splits == 1 else ())

    def _label(self, config: GemmConfig) -> str:
        return tile_label(config, self.arithmetic) + "_dual" * self.form.is_dual

    def _pointer_launch(self, form: _Form, config: GemmConfig, arguments: dict[str, Any]) -> Launch:
        arguments |= {
            "a": form.a.record(form.a_space),
            "b": form.bs[0].record(form.b_space),
            "b2": form.bs[1].record(form.b_space) if form.is_dual else None,
            "K": extent(form.problem.k),
            "TAIL": form.problem.k % config.k != 0,
            "XCDS": self.target.xcds,
        }
        tiles = form.problem.tile_count(config) * config.splits
        label = self._label(config)
        return Launch("gemm.kernels.gemm.gemm", tiles, config, arguments, nonnegative_offsets=True, label=label)

    def _tma_launch(self, form: _Form, config: GemmConfig, arguments: dict[str, Any]) -> Launch:
        if not (operands := form.tma_operands()):
            raise unsupported("the variant `tma` needs operands in memory, with strides of multiples of 16 bytes")
        a, *bs = operands
        tiles = form.problem.tile_count(config) * config.splits
        arguments |= {
            "a": a.descriptor(config.m, config.k),
            "b": bs[0].descriptor(config.n, config.k),
            "b2": bs[1].descriptor(config.n, config.k) if form.is_dual else None,
            "tiles": size(tiles),
            "A_COLUMN_MAJOR": a.is_column_major,
            "B_COLUMN_MAJOR": not bs[0].is_column_major,
            "FLATTEN": config.flatten,
        }
        programs = smaller(tiles, self.target.compute_units * (2 if config.pairs else 1))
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
