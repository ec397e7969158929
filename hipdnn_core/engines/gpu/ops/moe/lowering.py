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
from ...configs.mma import Arithmetic, GemmProblem
from ...configs.moe import MoeConfig, combine_config, moe_configs, zero_fill_config
from ...fusion.planner import Planner, lowers
from ...fusion.steps import Step
from ...ir.expressions import Epilogue, Expr, constant, load, number, where
from ...ir.launch import Launch
from ...ir.scalars import cdiv, extent, size
from ...ir.views import temporary
from ..gemm.staging import WORTH_A_COPY


def _rows_and_columns(dims: Sequence[int]) -> Space:
    return Space(dims, [1], [2])


class _Grouped(Step[MoeConfig]):
    """`problem` is that of a group of average size."""

    def __init__(self, node: Node, planner: Planner, problem: GemmProblem, ports: Sequence[str], result: str) -> None:
        self.node = node
        self.target = planner.target
        self.problem = problem
        self.epilogue = Epilogue(node[result].dims)
        tensors = [node[port] for port in ports]
        accumulator = accumulator_type(node, *(tensor.dtype for tensor in tensors))
        a, b = map(planner.read, tensors)
        self.arithmetic = arithmetic = Arithmetic.of(a, b, accumulator, self.target, planner.tf32)
        self.a = load(planner.view(tensors[0], arithmetic.a)) if problem.n > WORTH_A_COPY else a.to(arithmetic.a)
        self.b = load(planner.view(tensors[1], arithmetic.b)) if problem.m > WORTH_A_COPY else b.to(arithmetic.b)
        self.offsets = planner.read(node["first_token_offset"])
        self.mma_types = [arithmetic.a]
        self.promotes = arithmetic.promotes(self.target, node.compute_type)

    def choices(self) -> Sequence[MoeConfig]:
        return moe_configs(self.problem, self.arithmetic, self.promotes, self.target)

    def _launch(self, kernel: str, programs: int, config: MoeConfig, arguments: dict[str, Any]) -> Launch:
        label = f"{config.m}x{config.n}x{config.k}"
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
        problem = GemmProblem(groups, cdiv(routed_rows(node), groups), columns, k)
        super().__init__(node, planner, problem, ("token", "weight"), "output")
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
        native = self.arithmetic.is_fp8
        rows = routed_rows(node)
        if self.mode == Mode.COMBINE:
            epilogue = Epilogue((1, self.routes, problem.n))
            epilogue.stores.append((epilogue.result(accumulator), slots := temporary(epilogue.dims, accumulator)))
        arguments = self._shared_arguments(config, node["weight"].dims[0]) | {
            "a": _rows_and_columns(node["token"].dims).reader(self.a, native),
            "b": Space(node["weight"].dims, [0], [1], [2], uniform=1).reader(self.b, native),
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
        super().__init__(node, planner, problem, ("token", "doutput"), "dweight")

    def launches(self, config: MoeConfig) -> Iterable[Launch]:
        node, native = self.node, self.arithmetic.is_fp8
        arguments = self._shared_arguments(config, self.problem.batch) | {
            "a": _rows_and_columns(node["token"].dims).reader(self.a, native),
            "b": _rows_and_columns(node["doutput"].dims).reader(self.b, native),
            "c": Space(self.epilogue.dims, [0], [1], [2], uniform=1).writer(self.epilogue),
            "K": size(routed_rows(node)),
            "M": extent(self.problem.m),
        }
        yield self._launch("grouped_wgrad", self.problem.tile_count(config), config, arguments)


@lowers(moe_grouped_matmul, moe_grouped_matmul_bwd)
def _grouped(node: Node, planner: Planner) -> None:
    step = (Forward if node.op is moe_grouped_matmul else Backward)(node, planner)
    planner.add(step, step.epilogue)
    planner.define(node.get("output") or node["dweight"], step.epilogue.result(step.arithmetic.accumulator))
