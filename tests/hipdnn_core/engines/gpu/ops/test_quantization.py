import numpy as np
import pytest

from hipdnn_core import DataType, TensorReordering, find_device
from hipdnn_core.engines.gpu.engine import plan_steps
from hipdnn_core.testing import build_for, build_reference, run_plan
from hipdnn_core.testing.cases import CASES, Builder


@pytest.mark.parametrize("scale_type", [DataType.FP8_E8M0, DataType.FP8_E4M3, DataType.HALF, DataType.FLOAT])
def test_special_blocks_are_quantized_as_the_reference_does(scale_type, device):
    x = np.random.default_rng(0).standard_normal((1, 7, 32)).astype(np.float32)
    x[0, 0, 3], x[0, 1, 20], x[0, 2], x[0, 3, 5] = np.nan, -np.inf, 0, 3e38
    x[0, 4] *= 1e-39
    x[0, 5] *= 1e-7
    c = Builder(DataType.FLOAT, "packed")
    y, scale = c.graph.block_scale_quantize(c.input(x.shape, values=x), 16)
    c.output(y, x.shape, DataType.FP8_E4M3)
    c.output(scale, (1, 7, 2), scale_type)
    graph = c.lowered()
    got, want = (run_plan(built, c.inputs) for built in (build_for(graph, device), build_reference(graph)))
    for uid in want:
        np.testing.assert_array_equal(got[uid].astype(np.float32), want[uid].astype(np.float32))


@pytest.mark.parametrize("option", ["mx_matmul", "nvfp4_matmul"])
def test_scaled_operands_are_multiplied_as_bfloat16_in_one_kernel(option):
    graph = CASES[f"block_scale_dequantize/{option}"].on(DataType.FP4_E2M1, "packed").lowered()
    (planned,) = plan_steps(graph, find_device("interpreter:gfx942"), {}).steps
    assert planned.step.mma_types == [DataType.BFLOAT16]


@pytest.mark.parametrize("is_reordered", [False, True])
@pytest.mark.parametrize(
    ("dims", "block", "axis"),
    [((0, 3, 8), 4, 2), ((2, 0, 8), 4, 2), ((2, 3, 0), 4, 2), ((2, 3, 5), 1, 0), ((2, 3, 5), 64, 1), ((1, 1, 1), 2, 2)],
)
def test_a_round_trip_at_the_edges(dims, block, axis, is_reordered, device):
    c = Builder(DataType.FLOAT, "packed")
    y, scale = c.graph.block_scale_quantize(c.input(dims), block, axis)
    y.set_data_type(DataType.INT4)
    scale.set_data_type(DataType.FP8_E5M2)
    if is_reordered:
        scale.set_reordering_type(TensorReordering.F8_128x4)
    c.output(c.graph.block_scale_dequantize(y, scale, [block if at == axis else 1 for at in range(3)]), dims)
    graph = c.lowered()
    c.check(run_plan(build_for(graph, device), c.inputs), run_plan(build_reference(graph), c.inputs))
