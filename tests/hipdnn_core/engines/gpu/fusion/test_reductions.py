"""Reductions that begin in the epilogue of a GEMM or a convolution."""

import numpy as np
import pytest

from hipdnn_core import DataType, ReductionMode
from hipdnn_core.testing import build_for, run_plan
from hipdnn_core.testing.cases import CASES
from tests.gpu_graphs import checked_plan, kernels, new_case

KEPT = [(1, 1, 70), (2, 1, 70), (2, 100, 1), (1, 100, 1), (2, 1, 1), (1, 1, 1), (1, 100, 70)]


def reduced_product(mode, kept, b_batch=2):
    c = new_case()
    a, b = c.input((2, 100, 64)), c.input((b_batch, 64, 70))
    c.output(c.graph.reduction(c.graph.abs(c.graph.matmul(a, b)), mode), kept, DataType.FLOAT)
    return c


@pytest.mark.parametrize("name", ["bias_gradient_of_matmul", "row_maxima_of_matmul", "amax_of_matmul"])
def test_only_the_totals_of_tiles_go_to_memory(name, device):
    built = CASES[f"reduction/{name}"].on(DataType.HALF, "permuted")
    plan = checked_plan(built, device)
    largest = max(tensor.volume for tensor in built.lowered().outputs)
    assert len(kernels(plan)) == 2 and plan.workspace_size < largest


@pytest.mark.parametrize("b_batch", [1, 2])
@pytest.mark.parametrize("kept", KEPT)
def test_any_axes_may_be_kept(kept, b_batch, device):
    checked_plan(reduced_product(ReductionMode.AVG, kept, b_batch), device)


@pytest.mark.parametrize("knobs", [{"splits": 2, "tile_k": 32}, {"tile_m": 16, "tile_n": 32}, {"tile_m": 128}])
@pytest.mark.parametrize("mode", [ReductionMode.MIN, ReductionMode.NORM2])
def test_the_totals_follow_the_tiles(mode, knobs, device):
    built = reduced_product(mode, (1, 1, 70))
    (got,) = run_plan(build_for(built.lowered(), device, knobs), built.inputs).values()
    terms = np.abs(np.matmul(*(each.astype(np.float64) for each in built.inputs.values())))
    want = terms.min((0, 1)) if mode is ReductionMode.MIN else np.sqrt((terms**2).sum((0, 1)))
    np.testing.assert_allclose(got.ravel(), want, rtol=1e-5, atol=1e-5)


def test_a_nan_reaches_its_own_total_only(device):
    built = reduced_product(ReductionMode.AMAX, (2, 100, 1))
    next(iter(built.inputs.values()))[1, 99, 5] = np.nan
    (got,) = run_plan(build_for(built.lowered(), device), built.inputs).values()
    assert np.argwhere(np.isnan(got)).tolist() == [[1, 99, 0]]
