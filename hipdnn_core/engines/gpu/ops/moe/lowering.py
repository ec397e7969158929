"""The lowering of grouped GEMMs."""

from collections.abc import Iterable, Sequence
from typing import Any

from .....graph.node import Node
from .....graph.types import DataType
from .....ops.matmul import accumulator_type
from .....ops.moe import MoeGroupedMatmulMode as Mode
from .....ops.moe import group_count, moe_grouped_matmul, moe_grouped_matmul_bwd, routed_rows
from ...codegen.accessors import Space
from ...configs.elementwise import TileConfig
from ...configs.gemm import GemmTraits
from ...configs.mma import GemmProblem, tile_label
from ...configs.moe import MoeConfig, combine_config, moe_configs, planned_rows, zero_fill_config
from ...fusion.planner import Planner, lowers
from ...fusion.steps import Step
from ...ir.expressions import Epilogue, Expr, constant, load, number, where
from ...ir.launch import Launch
from ...ir.scalars import cdiv, extent, size
from ...ir.views import temporary
from ..gemm.operands import Input, Operands, mma_operands


def _rows_and_columns(dims: Sequence[int]) -> Space:
    return Space(dims, [1], [2])


class _Grouped(Step[MoeConfig]):
    """`problem` is that of a group of average size."""

    def __init__(self, node: Node, planner: Planner, problem: GemmProblem, operands: Operands, result: str) -> None:
        self.node = node
        self.target = planner.target
        self.problem = problem
        self.operands = operands
        self.arithmetic = operands.arithmetic
        self.epilogue = Epilogue(node[result].dims)
        self.offsets = planner.read(node["first_token_offset"])
        self.mma_types = [self.arithmetic.a]
        self.promotes = self.arithmetic.promotes(self.target, node.compute_type)

    def choices(self) -> Sequence[MoeConfig]:
        traits = GemmTraits(self.arithmetic, self.promotes, self.operands.a.is_computed, self.operands.b.is_computed)
        return moe_configs(self.problem, traits, self.target)

    def _launch(self, kernel: str, programs: int, config: MoeConfig, arguments: dict[str, Any]) -> Launch:
        label = tile_label(config, self.arithmetic)
        return Launch(f"moe.kernels.{kernel}", programs, config, arguments, nonnegative_offsets=True, label=label)

    def _shared_arguments(self, config: MoeConfig, experts: int) -> dict[str, Any]:
        offsets = self.node["first_token_offset"]
        return {
            "offsets": Space(offsets.dims, [0]).reader(self.offsets),
            "count": size(offsets.volume),
            "groups": size(group_count(self.node, experts)),
            "experts": size(experts),
            "N": extent(self.problem.n),
            "BM": config.m,
            "BN": config.n,
            "BK": config.k,
            "ACC": self.arithmetic.accumulator,
            "PRECISION": self.arithmetic.precision,
            "PROMOTE": self.promotes,
            "XCDS": self.target.xcds,
        }


class Forward(_Grouped):
    def __init__(self, node: Node, planner: Planner) -> None:
        experts, k, columns = node["weight"].dims
        groups, self.mode = group_count(node, experts), node.attr("mode")
        problem = GemmProblem(groups, planned_rows(routed_rows(node), groups), columns, k)
        inputs = Input(node["token"], -1, problem.n), Input(node["weight"], -2, problem.m)
        operands = mma_operands(planner, inputs, accumulator_type(node, node["token"].dtype, node["weight"].dtype))
        super().__init__(node, planner, problem, operands, "output")
        self.scatters = self.mode in (Mode.SCATTER, Mode.COMBINE)
        self.routes = node["token"].dims[1]
        if self.mode == Mode.GATHER:
            self.route = planner.read(node["token_index"])
        if self.mode == Mode.COMBINE:
            self.routes, self.scores = node["top_k_scores"].volume, planner.read(node["top_k_scores"])
        if self.scatters:
            self.route, self.filled = _slots(node, planner, self.routes), temporary((self.routes,), DataType.UINT8)
            planner.store(constant(0, DataType.UINT8), self.filled)

    def launches(self, config: MoeConfig) -> Iterable[Launch]:
        node, problem, epilogue = self.node, self.problem, self.epilogue
        accumulator = self.arithmetic.accumulator
        rows = routed_rows(node)
        if self.mode == Mode.COMBINE:
            epilogue = Epilogue((1, self.routes, problem.n))
            epilogue.stores.append((epilogue.result(accumulator), slots := temporary(epilogue.dims, accumulator)))
        arguments = self._shared_arguments(config, node["weight"].dims[0]) | {
            "a": self.operands.a.left_record(Space(node["token"].dims, [], [1], [2]), self.target),
            "b": self.operands.b.record(Space(node["weight"].dims, [0], [2], [1], uniform=1)),
            "c": _rows_and_columns(epilogue.dims).writer(epilogue),
            "filled": self.filled if self.scatters else None,
            "rows": size(rows),
            "routes": size(self.routes),
            "K": extent(problem.k),
            "MODE": "scatter" if self.scatters else self.mode.name.lower(),
            "TAIL": problem.k % config.k != 0,
        }
        if self.mode == Mode.NONE:
            arguments |= {"route": None}
        else:
            arguments["route"] = Space((1, rows, 1), [1]).reader(self.route)
        # Each group may end in a partial tile, and so may the rows before the first and after the last.
        tiles_m = rows // config.m + problem.batch + 2 if rows else 0
        yield self._launch("grouped_gemm", tiles_m * cdiv(problem.n, config.n), config, arguments)
        if self.mode == Mode.SCATTER:
            yield self._finishing("zero_unfilled", zero_fill_config(problem.n), {})
        if self.mode == Mode.COMBINE:
            scores = _rows_and_columns(node["top_k_scores"].dims).reader(self.scores.to(accumulator))
            products = _rows_and_columns(slots.dims).reader(load(slots))
            arguments = {"slots": products, "scores": scores, "TOP_K": node.attr("top_k")}
            yield self._finishing("combine", combine_config(problem.n), arguments)

    def _finishing(self, kernel: str, config: TileConfig, arguments: dict[str, Any]) -> Launch:
        _, rows, columns = self.epilogue.dims
        arguments |= {
            "filled": self.filled,
            "c": _rows_and_columns(self.epilogue.dims).writer(self.epilogue),
            "rows": size(rows),
            "N": extent(columns),
            "BM": config.m,
            "BN": config.n,
            "ACC": self.arithmetic.accumulator,
        }
        programs = cdiv(rows, config.m) * cdiv(columns, config.n)
        return Launch(f"moe.kernels.{kernel}", programs, config, arguments, nonnegative_offsets=True)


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
        problem = GemmProblem(experts, rows, columns, cdiv(routed_rows(node), group_count(node, experts)))
        inputs = Input(node["token"], -2, problem.n), Input(node["doutput"], -2, problem.m)
        accumulator = accumulator_type(node, node["token"].dtype, node["doutput"].dtype)
        super().__init__(
            node, planner, problem, mma_operands(planner, inputs, accumulator, in_whole_steps=False), "dweight"
        )

    def launches(self, config: MoeConfig) -> Iterable[Launch]:
        node = self.node
        arguments = self._shared_arguments(config, self.problem.batch) | {
            "a": self.operands.a.left_record(
                Space(node["token"].dims, [], [2], [1]), self.target, in_whole_steps=False
            ),
            "b": self.operands.b.record(Space(node["doutput"].dims, [], [2], [1]), in_whole_steps=False),
            "c": Space(self.epilogue.dims, [0], [1], [2], uniform=1).writer(self.epilogue),
            "K": size(routed_rows(node)),
            "M": extent(self.problem.m),
        }
        yield self._launch("grouped_wgrad", self.problem.tile_count(config), config, arguments)


@lowers(moe_grouped_matmul, moe_grouped_matmul_bwd)
def _grouped(node: Node, planner: Planner) -> None:
    step = (Forward if node.op is moe_grouped_matmul else Backward)(node, planner)
    planner.add(step, step.epilogue)
    product = step.operands.product(step.epilogue.result(step.arithmetic.accumulator))
    planner.define(node.get("output") or node["dweight"], product)
