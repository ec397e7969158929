"""Matrix products."""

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
from ...codegen.accessors import Space
from ...configs.tiles import Tiles
from ...fusion.planner import Planner, lowers
from ...fusion.steps import Step
from ...ir.expressions import Epilogue, Expr, apply, constant, index_along, load, where
from ...ir.launch import Descriptor, Launch
from ...ir.primitives import Op
from ...ir.scalars import extent, size
from ...ir.views import View
from .products import (
    WORTH_A_COPY,
    Arithmetic,
    Product,
    padded_strides,
    partial_sums,
    plain_writer,
    rank_tiles,
    sum_parts,
)

_EPILOGUE_ROOM = 33 * 1024


class Matrices(NamedTuple):
    """An operand as the copy engine sees it."""

    view: View
    flipped: bool

    @classmethod
    def of(cls, view: View | None, space: Space) -> "Matrices | None":
        runs = [view.broadcast_to(space.dims).runs(group) or [(1, 0)] for group in space.groups] if view else []
        if view is None or any(len(run) > 1 for run in runs):
            return None
        dims, strides = zip(*(run[0] for run in runs))
        flat = replace(view, dims=(dims[0] if strides[0] else 1, *dims[1:]), strides=strides)
        return next((cls(flat, axis == 1) for axis in (2, 1) if flat.fits_descriptor(axis)), None)

    def in_tiles(self, rows: int, columns: int) -> Descriptor:
        if self.flipped:
            return Descriptor(self.view.transposed((0, 2, 1)), (1, columns, rows))
        return Descriptor(self.view, (1, rows, columns))


class Matmul(Step):
    tunable = "m n k warps stages splits variant"

    def __init__(self, node: Node, a: Expr, b: Expr, arithmetic: Arithmetic, target: Target) -> None:
        self.a, self.bs, self.arithmetic, self.target = a, [b], arithmetic, target
        self.epilogue, self.mma_types = Epilogue(node["c"].dims), [arithmetic.a]
        *batch, rows, columns = node["c"].dims
        depth, outer, m, n = node["a"].dims[-1], list(range(len(batch))), len(batch), len(batch) + 1
        a_dims = (*batch, rows, depth)
        # Where all batches share B, their rows are one tall matrix.
        lines_up = rows < 64 or not a.view or len(a.view.broadcast_to(a_dims).runs([*outer, m])) <= 1
        folds = math.prod(node["b"].dims[:-2]) == 1 and "k_override" not in node and lines_up
        groups = ([], [*outer, m], [n]) if folds else (outer, [m], [n])
        self.a_space, self.c_space = Space(a_dims, *groups, uniform=1), Space(node["c"].dims, *groups, uniform=1)
        self.b_space = Space((*batch, depth, columns), groups[0], [m], [n], uniform=1)
        count, rows, columns = self.c_space.sizes
        self.product = Product(count, rows, columns, depth)
        self.promotes = arithmetic.promotes(target, node.compute_type)

    def choices(self) -> Sequence[Tiles]:
        product = replace(self.product, columns=self.product.columns * len(self.bs))
        is_shallow = product.depth * self.arithmetic.bytes <= 512  # then the stores take the time
        largest = 2**14 if self.promotes or is_shallow else 2**15
        ranked = rank_tiles(product, self.arithmetic, self.target, largest, may_split=len(self.bs) == 1)
        return [self._with_variant(replace(tiles, n=max(tiles.n // len(self.bs), 16))) for tiles in ranked]

    def launches(self, tiles: Tiles) -> Iterable[Launch]:
        product, arithmetic = self.product, self.arithmetic
        tiles = tiles if len(self.bs) == 1 and product.depth else replace(tiles, splits=1)
        parts = partial_sums(product, tiles, arithmetic.total) if tiles.splits > 1 else None
        writer = self.c_space.writer(self.epilogue)
        along_rows = [self.a.view, *(view for _, view in self.epilogue.stores)]
        rows_are_contiguous = any(view and view.strides[-2:-1] == (1,) and view.dims[-1] > 1 for view in along_rows)
        arguments = {
            "c": plain_writer(parts) if parts else writer,
            "batch": size(product.batch),
            "rows": (extent if rows_are_contiguous else size)(product.rows),
            "columns": extent(product.columns),
            "depth": extent(product.depth),
            "chunk": extent(product.chunk(tiles)),
            "BM": tiles.m,
            "BN": tiles.n,
            "BK": tiles.k,
            "TWO": len(self.bs) == 2,
            "TOTAL": arithmetic.total,
            "PRECISION": arithmetic.precision,
            "PROMOTE": self.promotes,
        }
        yield self._copied(tiles, arguments) if tiles.has("copy") else self._pointed(tiles, arguments)
        if parts:
            yield sum_parts(product, parts, writer)

    def _with_variant(self, tiles: Tiles) -> Tiles:
        if not (self.target.has_tma and self.arithmetic.is_fast and tiles.m >= 64 and self._described()):
            return tiles
        if len(self.bs) == 2:  # flattening a loop of two products stops them from overlapping
            return replace(tiles, stages=4, variant="copy")
        room = self.target.shared_memory - _EPILOGUE_ROOM
        stage = (tiles.m + tiles.n) * tiles.k * self.arithmetic.bytes
        if tiles.warps == 4 and 6 * stage <= room and self.product.tile_count(tiles) > self.target.compute_units:
            # Two programs share each multiprocessor, so that one's epilogue runs beside the other's products.
            return replace(tiles, stages=min(room // (2 * stage), 4), variant="copy+flat+pairs")
        return replace(tiles, stages=min(room // stage, 6), variant="copy+flat")

    def _described(self) -> list[Matrices]:
        """A and the Bs, if the copy engine can fetch them all."""
        found = [Matrices.of(self.a.view, self.a_space), *(Matrices.of(b.view, self.b_space) for b in self.bs)]
        usable = [matrices for matrices in found if matrices]
        return usable if len(usable) == len(found) else []

    def _pointed(self, tiles: Tiles, arguments: dict[str, Any]) -> Launch:
        native = self.arithmetic.is_fp8
        arguments |= {
            "a": self.a_space.reader(self.a, native),
            "b": self.b_space.reader(self.bs[0], native),
            "TAIL": self.product.depth % tiles.k != 0,
            "DIES": self.target.xcds,
        }
        arguments["b2"] = self.b_space.reader(self.bs[1], native) if arguments["TWO"] else None
        return Launch("gemm.kernels.gemm.matmul", self.product.tile_count(tiles) * tiles.splits, tiles, arguments, True)

    def _copied(self, tiles: Tiles, arguments: dict[str, Any]) -> Launch:
        if not (described := self._described()):
            raise unsupported("the variant `copy` needs operands in memory, with strides of multiples of 16 bytes")
        a, *bs = described
        count = self.product.tile_count(tiles) * tiles.splits
        arguments |= {
            "a": a.in_tiles(tiles.m, tiles.k),
            "b": bs[0].in_tiles(tiles.k, tiles.n),
            "b2": bs[1].in_tiles(tiles.k, tiles.n) if arguments["TWO"] else None,
            "tiles": size(count),
            "FLIP_A": a.flipped,
            "FLIP_B": bs[0].flipped,
            "FLATTEN": tiles.has("flat"),
        }
        programs = min(count, self.target.compute_units * (2 if tiles.has("pairs") else 1))
        return Launch("gemm.kernels.gemm.copied_matmul", programs, tiles, arguments)


def _operand(planner: Planner, tensor: TensorAttributes, dtype: DataType, uses: int, depth_axis: int) -> Expr:
    value, rank = planner.read(tensor).to(dtype), len(tensor.dims)
    if planner.minimal_workspace or uses <= WORTH_A_COPY or tensor.volume < 2**16:
        return value
    axes = [depth_axis] if dtype.bits != 16 and not planner.target.transposes_any_operand else [rank - 1, rank - 2]
    kept = next((axis for axis in axes if tensor.strides[axis] == 1), depth_axis)

    def fits(view: View) -> bool:
        return any(view.fits_descriptor(axis) for axis in axes)

    return load(planner.view(tensor, dtype, fits, padded_strides(tensor.dims, kept, dtype, 128)))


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

    # Two products of one A whose results meet, as in a gated MLP, share a kernel.
    layout = right.view and (right.view.dims, right.view.strides, right.view.alignment)
    shared = (a, layout, arithmetic) if layout and len(node.inputs) == 2 else None
    step = shared and planner.join_sibling(shared, c, right)
    if isinstance(step, Matmul):
        step.bs.append(right)
    else:
        step = Matmul(node, left, right, arithmetic, planner.target)
        planner.add(step, step.epilogue)
        if shared:
            planner.await_sibling(shared, c)
    result = step.epilogue.result(arithmetic.total)
    if len(node.inputs) > 2:
        result = result.to(c.dtype if c.dtype.bits >= 32 else DataType.FLOAT)
        for port, axis in (("m_override", -2), ("n_override", -1)):
            result = _within(planner, node, port, result, index_along(axis, c.dims), node.attr("padding"))
    planner.define(c, result)
