"""Grouped matrix products."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...graph.types import DataType, TensorReordering
from ...ops.moe import MoeGroupedMatmulMode
from .table import Builder, case

STARTS = (0, 1, 1, 70, 75, 90)
"""Two batches of three experts over 90 rows. Some groups are empty, and one is longer than a small tile."""


def _offsets(c: Builder, starts: Sequence[int] = STARTS) -> Any:
    return c.input((len(starts), 1, 1), DataType.INT32, np.reshape(starts, (-1, 1, 1)))


def _column(c: Builder, values: np.ndarray) -> Any:
    return c.input((1, len(values), 1), DataType.INT32, values.reshape(1, -1, 1))


def _product(c: Builder, rows: int, mode: str = "NONE", starts: Sequence[int] = STARTS) -> dict[str, Any]:
    operands = {
        "token": c.input((1, rows, 48)),
        "weight": c.input((3, 48, 40)),
        "first_token_offset": _offsets(c, starts),
    }
    return operands | {"mode": MoeGroupedMatmulMode[mode]}


def _slots(c: Builder, dropped: int = 0) -> dict[str, Any]:
    index, ks = np.divmod(c.random.permutation(90), 2)
    index[:dropped] = -1
    return {"token_index": _column(c, index), "token_ks": _column(c, ks), "top_k": 2}


@case("moe_grouped_matmul")
def routed(c: Builder) -> None:
    c.output(c.graph.moe_grouped_matmul(**_product(c, 90)), (1, 90, 40))


@case("moe_grouped_matmul", (DataType.HALF,))
def rows_outside_groups(c: Builder) -> None:
    c.output(c.graph.moe_grouped_matmul(**_product(c, 90, starts=(3, 20, 21, 50))), (1, 90, 40))


@case("moe_grouped_matmul", (DataType.BFLOAT16,), ("packed",))
def many_groups(c: Builder) -> None:
    """Some offsets are out of range."""
    starts = np.sort(c.random.integers(-5, 100, 135))
    c.output(c.graph.moe_grouped_matmul(**_product(c, 90, starts=starts.tolist())), (1, 90, 40))


@case("moe_grouped_matmul", (DataType.HALF,), ("packed", "permuted"))
def long_groups(c: Builder) -> None:
    operands = c.input((1, 700, 264)), c.input((2, 264, 272)), _offsets(c, (0, 301))
    c.output(c.graph.moe_grouped_matmul(*operands), (1, 700, 272))


@case("moe_grouped_matmul")
def gather(c: Builder) -> None:
    operands = _product(c, 45, "GATHER")
    index = _column(c, c.random.integers(-1, 47, 90))
    c.output(c.graph.moe_grouped_matmul(**operands, token_index=index), (1, 90, 40))


@case("moe_grouped_matmul")
def scatter(c: Builder) -> None:
    c.output(c.graph.relu(c.graph.moe_grouped_matmul(**_product(c, 90, "SCATTER"), **_slots(c))), (1, 90, 40))


@case("moe_grouped_matmul", (DataType.HALF,))
def scatter_dropped(c: Builder) -> None:
    c.output(c.graph.moe_grouped_matmul(**_product(c, 90, "SCATTER", (3, 20, 21, 80)), **_slots(c, 9)), (1, 90, 40))


@case("moe_grouped_matmul")
def combine(c: Builder) -> None:
    operands = _product(c, 90, "COMBINE") | _slots(c, 5)
    c.output(c.graph.moe_grouped_matmul(**operands, top_k_scores=c.input((1, 45, 2), DataType.FLOAT)), (1, 45, 40))


@case("moe_grouped_matmul", (DataType.FP8_E4M3, DataType.INT8), ("packed", "permuted"))
def eight_bits(c: Builder) -> None:
    c.output(c.graph.moe_grouped_matmul(**_product(c, 90)), (1, 90, 40), DataType.BFLOAT16)


@case("moe_grouped_matmul", (DataType.HALF,))
def int4_weights(c: Builder) -> None:
    token, weight = c.input((1, 90, 64)), c.input((3, 64, 40), DataType.INT4)
    weight = c.graph.block_scale_dequantize(weight, c.input((3, 2, 40)), [32, 1], is_negative_scale=True)
    c.output(c.graph.moe_grouped_matmul(token, weight.set_data_type(c.dtype), _offsets(c)), (1, 90, 40))


@case("moe_grouped_matmul", (DataType.FP4_E2M1, DataType.FP8_E4M3), ("packed",))
def mx_gather(c: Builder) -> None:
    def dequantized(dims: Sequence[int], strides: Sequence[int], blocks: Sequence[int]) -> Any:
        counts = [size // block for size, block in zip(dims, (1, *blocks))]
        scales = c.input(counts, DataType.FP8_E8M0, 2.0 ** c.random.integers(-3, 3, counts))
        return c.graph.block_scale_dequantize(c.input(dims, strides=strides), scales, blocks)

    token = dequantized((1, 45, 160), (7200, 160, 1), [1, 32])
    weight = dequantized((3, 160, 40), (6400, 1, 160), [32, 1])
    routing = {"token_index": _column(c, c.random.integers(-1, 47, 90)), "mode": MoeGroupedMatmulMode.GATHER}
    c.output(c.graph.moe_grouped_matmul(token, weight, _offsets(c), **routing), (1, 90, 40), DataType.FLOAT)


@case("moe_grouped_matmul", (DataType.FP4_E2M1, DataType.FP8_E4M3), ("packed",))
def scales_tiled_by_groups(c: Builder) -> None:
    scales = c.input((1, 512, 4), DataType.FP8_E8M0, 2.0 ** c.random.integers(-3, 3, (1, 512, 4)))
    scales.set_reordering_type(TensorReordering.F8_128x4)
    token = c.graph.block_scale_dequantize(c.input((1, 170, 96)), scales, [1, 32])
    product = c.graph.moe_grouped_matmul(token, c.input((2, 96, 24)), _offsets(c, (3, 20, 20, 30)))
    c.output(product, (1, 170, 24), DataType.FLOAT)


@case("moe_grouped_matmul_bwd")
def expert_per_group(c: Builder) -> None:
    c.output(c.graph.moe_grouped_matmul_bwd(c.input((1, 90, 40)), c.input((1, 90, 48)), _offsets(c)), (6, 48, 40))


@case("moe_grouped_matmul_bwd", (DataType.BFLOAT16,))
def batches_summed(c: Builder) -> None:
    operands = c.input((1, 90, 40)), c.input((1, 90, 48)), _offsets(c, (2, 5, 5, 60, 61, 70, 85))
    c.output(c.graph.moe_grouped_matmul_bwd(*operands), (3, 48, 40))
