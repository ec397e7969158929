"""Sizes and types at the edges, which the case table leaves out."""

import numpy as np
import pytest

from hipdnn_core import DataType, MoeGroupedMatmulMode, RngDistribution
from hipdnn_core.testing import build_for, build_reference, run_plan
from hipdnn_core.testing.cases import Builder


def check(c, device):
    graph = c.lowered()
    c.check(run_plan(build_for(graph, device), c.inputs), run_plan(build_reference(graph), c.inputs))


def integers(c, values, dims):
    return c.input(dims, DataType.INT64, np.reshape(values, dims))


SIZES = [(0, 8, 8), (6, 0, 8), (6, 8, 0), (2, 1, 1)]


@pytest.mark.parametrize("mode", ["NONE", "GATHER", "SCATTER", "COMBINE"])
@pytest.mark.parametrize(("rows", "depth", "columns"), SIZES)
def test_grouped_matmul(mode, rows, depth, columns, device):
    c, routes = Builder(DataType.DOUBLE, "packed"), {}
    operands = c.input((1, rows, depth)), c.input((2, depth, columns)), integers(c, [-(2**40), 1], (2, 1, 1))
    if mode != "NONE":  # the first index is in range only if it is cut to 32 bits
        routes["token_index"] = integers(c, np.arange(rows) // 2 + 2**32 * (np.arange(rows) == 0), (1, rows, 1))
    if mode in ("SCATTER", "COMBINE"):
        routes |= {"token_ks": integers(c, np.arange(rows) % 2, (1, rows, 1)), "top_k": 2}
    if mode == "COMBINE":
        routes["top_k_scores"] = c.input((1, rows // 2, 2))
    y = c.graph.moe_grouped_matmul(*operands, mode=MoeGroupedMatmulMode[mode], **routes)
    c.output(c.graph.exp(y.set_data_type(c.dtype)), (1, rows // 2 if mode == "COMBINE" else rows, columns))
    check(c, device)


@pytest.mark.parametrize(("rows", "depth", "columns"), SIZES)
def test_grouped_matmul_backward(rows, depth, columns, device):
    c = Builder(DataType.HALF, "packed")
    operands = c.input((1, rows, columns)), c.input((1, rows, depth)), integers(c, [0, 2**40], (2, 1, 1))
    c.output(c.graph.moe_grouped_matmul_bwd(*operands), (2, depth, columns))
    check(c, device)


@pytest.mark.parametrize("dims", [(0, 2, 3, 8), (2, 2, 0, 8), (1, 1, 1, 2), (3, 40, 1, 16), (1, 2, 3, 600)])
def test_rope(dims, device):
    c = Builder(DataType.DOUBLE, "packed")
    x = c.graph.neg(c.input(dims))
    c.output(c.graph.abs(c.graph.rope(x, c.input((dims[2], 1, 1, dims[3])), position_table=True)), dims)
    check(c, device)


@pytest.mark.parametrize("dims", [(1, 1, 1), (2, 0, 3)])
def test_rng(dims, device):
    c = Builder(DataType.FLOAT, "packed")
    c.output(c.graph.node("rng", distribution=RngDistribution.NORMAL, seed_value=-1)["y"], dims)
    check(c, device)
