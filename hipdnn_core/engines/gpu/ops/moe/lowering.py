"""Grouped matrix products."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from .....graph.node import Node
from .....graph.types import DataType
from .....ops.matmul import accumulator_type
from .....ops.moe import MoeGroupedMatmulMode as Mode
from .....ops.moe import group_count, moe_grouped_matmul, moe_grouped_matmul_bwd, routed_rows
from ...codegen.accessors import Space
from ...configs.tiles import Tiles
from ...fusion.planner import Planner, lowers
from ...fusion.steps import Step
from ...ir.expressions import Epilogue, Expr, constant, load, number, where
from ...ir.launch import Launch
from ...ir.scalars import cdiv, extent, power_of_two, size
from ...ir.views import temporary
from ..gemm.products import WORTH_A_COPY, Arithmetic, Product, rank_tiles


def _rows_and_columns(dims: Sequence[int]) -> Space:
    return Space(dims, [1], [2])


class _Grouped(Step):
    """`product` is that of a group of average size."""

    tunable = "m n k warps stages"

    def __init__(self, node: Node, planner: Planner, product: Product, ports: Sequence[str], result: str) -> None:
        self.node, self.target, self.product, self.epilogue = node, planner.target, product, Epilogue(node[result].dims)
        tensors = [node[port] for port in ports]
        accumulator = accumulator_type(node, *(tensor.dtype for tensor in tensors))
        a, b = map(planner.read, tensors)
        self.arithmetic = arithmetic = Arithmetic.of(a, b, accumulator, self.target, planner.tf32)
        self.a, self.b = (
            load(planner.view(tensor, dtype)) if uses > WORTH_A_COPY else value.to(dtype)
            for tensor, value, dtype, uses in zip(
                tensors, (a, b), (arithmetic.a, arithmetic.b), (product.columns, product.rows)
            )
        )
        self.offsets, self.mma_types = planner.read(node["first_token_offset"]), [arithmetic.a]
        self.promotes = arithmetic.promotes(self.target, node.compute_type)

    def choices(self) -> Sequence[Tiles]:
        largest = 2**14 if self.promotes or self.target.is_amd else 2**15
        ranked = rank_tiles(self.product, self.arithmetic, self.target, largest, may_split=False)
        return [
            replace(tiles, warps=8) if self.promotes and tiles.m * tiles.n == largest else tiles for tiles in ranked
        ]

    def _shared_arguments(self, tiles: Tiles, experts: int) -> dict[str, Any]:
        offsets = self.node["first_token_offset"]
        return {
            "offsets": Space(offsets.dims, [0]).reader(self.offsets),
            "count": size(offsets.volume),
            "groups": size(group_count(self.node, experts)),
            "experts": size(experts),
            "columns": extent(self.product.columns),
            "BM": tiles.m,
            "BN": tiles.n,
            "BK": tiles.k,
            "TOTAL": self.arithmetic.total,
            "PRECISION": self.arithmetic.precision,
            "PROMOTE": self.promotes,
            "DIES": self.target.xcds,
        }


class Forward(_Grouped):
    def __init__(self, node: Node, planner: Planner) -> None:
        experts, depth, columns = node["weight"].dims
        groups, self.mode = group_count(node, experts), node.attr("mode")
        product = Product(groups, cdiv(routed_rows(node), groups), columns, depth)
        super().__init__(node, planner, product, ("token", "weight"), "output")
        self.scatters = self.mode in (Mode.SCATTER, Mode.COMBINE)
        self.routes = node["token"].dims[1]
        if self.mode == Mode.GATHER:
            self.route = planner.read(node["token_index"])
        if self.mode == Mode.COMBINE:
            self.routes, self.scores = node["top_k_scores"].volume, planner.read(node["top_k_scores"])
        if self.scatters:
            self.route, self.filled = _slots(node, planner, self.routes), temporary((self.routes,), DataType.UINT8)
            planner.store(constant(0, DataType.UINT8), self.filled)

    def launches(self, tiles: Tiles) -> Iterable[Launch]:
        node, product, total, rows = self.node, self.product, self.arithmetic.total, routed_rows(self.node)
        native, epilogue = self.arithmetic.is_fp8, self.epilogue
        if self.mode == Mode.COMBINE:
            epilogue = Epilogue((1, self.routes, product.columns))
            epilogue.stores.append((epilogue.result(total), slots := temporary(epilogue.dims, total)))
        arguments = self._shared_arguments(tiles, node["weight"].dims[0]) | {
            "a": _rows_and_columns(node["token"].dims).reader(self.a, native),
            "b": Space(node["weight"].dims, [0], [1], [2], uniform=1).reader(self.b, native),
            "c": _rows_and_columns(epilogue.dims).writer(epilogue),
            "filled": self.filled if self.scatters else None,
            "rows": size(rows),
            "routes": size(self.routes),
            "depth": extent(product.depth),
            "MODE": "scatter" if self.scatters else self.mode.name.lower(),
            "TAIL": product.depth % tiles.k != 0,
        }
        if self.mode == Mode.NONE:
            arguments |= {"route": None}
        else:
            arguments["route"] = Space((1, rows, 1), [1]).reader(self.route)
        down = rows // tiles.m + product.batch + 2 if rows else 0
        yield Launch(
            "moe.kernels.grouped_matmul",
            down * cdiv(product.columns, tiles.n),
            tiles,
            arguments,
            nonnegative_offsets=True,
        )
        if self.mode == Mode.SCATTER:
            yield self._finishing("zero_unfilled", 8192, {})
        if self.mode == Mode.COMBINE:
            scores = _rows_and_columns(node["top_k_scores"].dims).reader(self.scores.to(total))
            products = _rows_and_columns(slots.dims).reader(load(slots))
            yield self._finishing("combine", 1024, {"slots": products, "scores": scores, "TOP_K": node.attr("top_k")})

    def _finishing(self, kernel: str, elements: int, arguments: dict[str, Any]) -> Launch:
        _, rows, columns = self.epilogue.dims
        n = power_of_two(columns, 16, 256)
        tiles = Tiles(elements // n, n)
        arguments |= {
            "filled": self.filled,
            "c": _rows_and_columns(self.epilogue.dims).writer(self.epilogue),
            "rows": size(rows),
            "columns": extent(columns),
            "BM": tiles.m,
            "BN": tiles.n,
            "TOTAL": self.arithmetic.total,
        }
        return Launch(
            f"moe.kernels.{kernel}", cdiv(rows, tiles.m) * cdiv(columns, n), tiles, arguments, nonnegative_offsets=True
        )


def _slots(node: Node, planner: Planner, count: int) -> Expr:
    """Where each row goes; -1 if its index or its k is out of range."""
    index, ks = (planner.read(node[port]).to(DataType.INT64) for port in ("token_index", "token_ks"))
    top_k = node.attr("top_k")
    tokens = number(count // top_k, DataType.INT64)
    is_valid = (index >= 0) & (index < tokens) & (ks >= 0) & (ks < top_k)
    return where(is_valid, index * top_k + ks, -1)


class Backward(_Grouped):
    def __init__(self, node: Node, planner: Planner) -> None:
        experts, rows, columns = node["dweight"].dims
        product = Product(experts, rows, columns, cdiv(routed_rows(node), group_count(node, experts)))
        super().__init__(node, planner, product, ("token", "doutput"), "dweight")

    def launches(self, tiles: Tiles) -> Iterable[Launch]:
        node, native = self.node, self.arithmetic.is_fp8
        arguments = self._shared_arguments(tiles, self.product.batch) | {
            "a": _rows_and_columns(node["token"].dims).reader(self.a, native),
            "b": _rows_and_columns(node["doutput"].dims).reader(self.b, native),
            "c": Space(self.epilogue.dims, [0], [1], [2], uniform=1).writer(self.epilogue),
            "depth": size(routed_rows(node)),
            "rows": extent(self.product.rows),
        }
        yield Launch(
            "moe.kernels.weight_gradient", self.product.tile_count(tiles), tiles, arguments, nonnegative_offsets=True
        )


@lowers(moe_grouped_matmul, moe_grouped_matmul_bwd)
def _grouped(node: Node, planner: Planner) -> None:
    step = (Forward if node.op is moe_grouped_matmul else Backward)(node, planner)
    planner.add(step, step.epilogue)
    planner.define(node.get("output") or node["dweight"], step.epilogue.result(step.arithmetic.total))
