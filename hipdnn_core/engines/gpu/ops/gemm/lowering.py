"""GEMM's lowering."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from .....graph.errors import unsupported
from .....graph.node import Node
from .....graph.tensor import TensorAttributes
from .....graph.types import DataType
from .....ops.matmul import accumulator_type, matmul
from .....runtime.targets import Target
from ...codegen.accessors import Space, Tiling
from ...configs.gemm import GemmConfig, GemmTraits, gemm_configs
from ...configs.mma import Arithmetic, GemmProblem
from ...fusion.planner import Planner, lowers
from ...fusion.steps import Step
from ...ir.expressions import Epilogue, Expr, apply, constant, index_along, load, where
from ...ir.launch import Descriptor, Launch
from ...ir.primitives import Op
from ...ir.scalars import cdiv, extent, size
from ...ir.views import View
from .split_k import SplitK
from .staging import WORTH_A_COPY, padded_strides

_FEW_ROWS = 64
"""Batches of fewer rows are stacked into one matrix even if their rows are not evenly spaced."""
_SMALLEST_STAGED = 2**16
"""In elements. A smaller operand is not worth a launch."""
_CACHE_LINE = 128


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


class Gemm(Step[GemmConfig]):
    def __init__(self, node: Node, a: Expr, b: Expr, arithmetic: Arithmetic, target: Target) -> None:
        self.a = a
        self.bs = [b]
        self.arithmetic = arithmetic
        self.target = target
        self.promotes = arithmetic.promotes(target, node.compute_type)
        self.mma_types = [arithmetic.a]
        self.epilogue = Epilogue(node["c"].dims)

        *batch, m, n = node["c"].dims
        k = node["a"].dims[-1]
        a_dims = (*batch, m, k)
        outer, rows, columns = list(range(len(batch))), [len(batch)], [len(batch) + 1]
        # Where all batches share B, their rows are one tall matrix.
        shares_b = math.prod(node["b"].dims[:-2]) == 1 and "k_override" not in node
        rows_line_up = m < _FEW_ROWS or not a.view or len(a.view.broadcast_to(a_dims).runs(outer + rows)) <= 1
        groups = ([], outer + rows, columns) if shares_b and rows_line_up else (outer, rows, columns)
        self.a_space = Space(a_dims, *groups, uniform=1)
        self.b_space = Space((*batch, k, n), groups[0], rows, columns, uniform=1)
        self.c_space = Space(node["c"].dims, *groups, uniform=1)
        self.epilogue.tiled_axes = groups[1:]
        batches, m, n = self.c_space.sizes
        self.problem = GemmProblem(batches, m, n, k)

    @property
    def is_dual(self) -> bool:
        return len(self.bs) == 2

    def choices(self) -> Sequence[GemmConfig]:
        traits = GemmTraits(self.arithmetic, self.promotes, self.is_dual, fits_tma=bool(self._tma_operands()))
        return gemm_configs(self.problem, traits, self.target)

    def launches(self, config: GemmConfig) -> Iterable[Launch]:
        problem, arithmetic = self.problem, self.arithmetic
        if self.is_dual or not problem.k:
            config = replace(config, splits=1)
        tilings = [Tiling(1, cdiv(problem.m, config.m), config.m), Tiling(2, cdiv(problem.n, config.n), config.n)]
        writer = self.c_space.writer(self.epilogue, tilings if config.splits == 1 else ())
        split_k = SplitK(self.c_space.sizes, config.splits, arithmetic.accumulator, writer)
        along_m = [self.a.view, *(view for _, view in self.epilogue.stores)]
        m_is_contiguous = any(view and view.strides[-2:-1] == (1,) and view.dims[-1] > 1 for view in along_m)
        arguments = {
            "c": split_k.writer,
            "batch": size(problem.batch),
            "M": (extent if m_is_contiguous else size)(problem.m),
            "N": extent(problem.n),
            "k_per_split": extent(problem.k_per_split(config)),
            "BM": config.m,
            "BN": config.n,
            "BK": config.k,
            "DUAL": self.is_dual,
            "ACC": arithmetic.accumulator,
            "PRECISION": arithmetic.precision,
            "PROMOTE": self.promotes,
        }
        yield self._tma_launch(config, arguments) if config.tma else self._pointer_launch(config, arguments)
        yield from split_k.reduction()

    def _tma_operands(self) -> list[TmaOperand]:
        """A and the Bs, if TMA can load them all."""
        found = [TmaOperand.of(self.a.view, self.a_space), *(TmaOperand.of(b.view, self.b_space) for b in self.bs)]
        usable = [operand for operand in found if operand]
        return usable if len(usable) == len(found) else []

    def _label(self, config: GemmConfig) -> str:
        return f"{config.m}x{config.n}x{config.k}" + "_dual" * self.is_dual

    def _pointer_launch(self, config: GemmConfig, arguments: dict[str, Any]) -> Launch:
        native = self.arithmetic.is_fp8
        arguments |= {
            "a": self.a_space.reader(self.a, native),
            "b": self.b_space.reader(self.bs[0], native),
            "b2": self.b_space.reader(self.bs[1], native) if self.is_dual else None,
            "K": extent(self.problem.k),
            "TAIL": self.problem.k % config.k != 0,
            "XCDS": self.target.xcds,
        }
        tiles = self.problem.tile_count(config) * config.splits
        label = self._label(config)
        return Launch("gemm.kernels.gemm.gemm", tiles, config, arguments, nonnegative_offsets=True, label=label)

    def _tma_launch(self, config: GemmConfig, arguments: dict[str, Any]) -> Launch:
        if not (operands := self._tma_operands()):
            raise unsupported("the variant `tma` needs operands in memory, with strides of multiples of 16 bytes")
        a, *bs = operands
        tiles = self.problem.tile_count(config) * config.splits
        arguments |= {
            "a": a.descriptor(config.m, config.k),
            "b": bs[0].descriptor(config.k, config.n),
            "b2": bs[1].descriptor(config.k, config.n) if self.is_dual else None,
            "tiles": size(tiles),
            "A_COLUMN_MAJOR": a.is_column_major,
            "B_COLUMN_MAJOR": bs[0].is_column_major,
            "FLATTEN": config.flatten,
        }
        programs = min(tiles, self.target.compute_units * (2 if config.pairs else 1))
        return Launch("gemm.kernels.gemm.gemm_tma", programs, config, arguments, label=self._label(config))


def _operand(planner: Planner, tensor: TensorAttributes, dtype: DataType, uses: int, k_axis: int) -> Expr:
    value, rank = planner.read(tensor).to(dtype), len(tensor.dims)
    if planner.minimal_workspace or uses <= WORTH_A_COPY or tensor.volume < _SMALLEST_STAGED:
        return value
    axes = [k_axis] if dtype.bits != 16 and not planner.target.transposes_any_operand else [rank - 1, rank - 2]
    kept = next((axis for axis in axes if tensor.strides[axis] == 1), k_axis)

    def fits(view: View) -> bool:
        return any(view.fits_descriptor(axis) for axis in axes)

    return load(planner.view(tensor, dtype, fits, padded_strides(tensor.dims, kept, dtype, _CACHE_LINE)))


def _within(planner: Planner, node: Node, port: str, value: Expr, index: Expr, outside: float) -> Expr:
    if port not in node:
        return value
    limit = planner.read(node[port]).to(DataType.INT64)
    return where(index < limit, value, constant(outside, value.dtype))


@lowers(matmul)
def _matmul(node: Node, planner: Planner) -> None:
    a, b, c = node["a"], node["b"], node["c"]
    accumulator = accumulator_type(node, a.dtype, b.dtype)
    values = [planner.read(tensor) for tensor in (a, b)]
    if "k_override" in node:  # what is not a plain load cannot stay in fp8
        values = [apply(Op.IDENTITY, value.narrowest) for value in values]
    arithmetic = Arithmetic.of(values[0], values[1], accumulator, planner.target, planner.tf32)
    left = _operand(planner, a, arithmetic.a, c.volume * a.dims[-1] // max(a.volume, 1), len(a.dims) - 1)
    right = _operand(planner, b, arithmetic.b, c.volume * a.dims[-1] // max(b.volume, 1), len(b.dims) - 2)
    left = _within(planner, node, "k_override", left, index_along(-1, a.dims), 0)
    right = _within(planner, node, "k_override", right, index_along(-2, b.dims), 0)
    for port in ("m_override", "n_override"):
        if port in node:
            planner.read(node[port])  # stores it before the GEMM, whose epilogue loads it

    # Two GEMMs of one A whose results meet, as in a gated MLP, share a kernel.
    layout = right.view and (right.view.dims, right.view.strides, right.view.alignment)
    shared = (a, layout, arithmetic) if layout and len(node.inputs) == 2 else None
    step = shared and planner.join_sibling(shared, c, right)
    if isinstance(step, Gemm):
        step.bs.append(right)
    else:
        step = Gemm(node, left, right, arithmetic, planner.target)
        planner.add(step, step.epilogue)
        if shared:
            planner.await_sibling(shared, c)
    result = step.epilogue.result(arithmetic.accumulator)
    if len(node.inputs) > 2:
        result = result.to(c.dtype if c.dtype.bits >= 32 else DataType.FLOAT)
        for port, axis in (("m_override", -2), ("n_override", -1)):
            result = _within(planner, node, port, result, index_along(axis, c.dims), node.attr("padding"))
    planner.define(c, result)
