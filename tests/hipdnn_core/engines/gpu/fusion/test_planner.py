import gc
import time

import numpy as np
import pytest
import torch

from hipdnn_core import DataType, find_device
from hipdnn_core.testing import build_for
from hipdnn_core.testing.cases import CASES
from tests.gpu_graphs import checked_plan, kernels, new_case


@pytest.mark.parametrize(
    ("row", "launches"),
    [
        ("pointwise/activations", 1),
        ("matmul/bias_gelu", 1),
        ("matmul/swiglu", 1),
        ("matmul/scaled_operand", 1),
        ("reshape/around_matmul", 1),
        ("slice/between_pointwise", 1),
        ("transpose/between_pointwise", 1),
    ],
)
def test_pointwise_work_and_views_cost_no_launch_and_no_workspace(row, launches, device):
    plan = checked_plan(CASES[row].on(DataType.HALF, "packed"), device)
    assert (len(kernels(plan)), plan.workspace_size) == (launches, 0)


def test_explain_names_the_nodes_of_each_kernel(device):
    c = new_case()
    first = c.graph.relu(c.graph.matmul(c.input((1, 8, 16)), c.input((1, 16, 16)), name="one"), name="two")
    c.output(c.graph.matmul(first, c.input((1, 16, 8)), name="three"), (1, 8, 8))
    assert [step.nodes for step in checked_plan(c, device).explain()] == [("one", "two"), ("three",)]


def test_a_product_is_written_straight_into_its_place_in_a_concatenation(device):
    c = new_case(DataType.FLOAT)
    parts = [c.graph.matmul(c.input((1, 9, 16)), c.input((1, 16, width))) for width in (8, 5)]
    c.output(c.graph.concatenate(parts, 2), (1, 9, 13))
    plan = checked_plan(c, device)
    assert (len(kernels(plan)), plan.workspace_size) == (2, 0)


def test_intermediates_share_the_workspace(device):
    c = new_case(DataType.FLOAT)
    x, weight = c.input((1, 32, 32)), c.input((1, 32, 32), values=np.eye(32)[None, ::-1])
    for _ in range(8):
        x = c.graph.matmul(x, weight)
    c.output(x, (1, 32, 32))
    assert 0 < checked_plan(c, device).workspace_size < 3 * 32 * 32 * 4


def test_a_result_with_many_outputs_overflows_into_further_kernels(device):
    c = new_case()
    product = c.graph.matmul(c.input((1, 8, 16)), c.input((1, 16, 8)))
    for _ in range(40):
        c.output(c.graph.add(product, c.input((1, 1, 8))), (1, 8, 8))
    assert 1 < len(kernels(checked_plan(c, device))) < 6


def test_an_operand_that_a_later_kernel_writes_is_not_fused_into_an_earlier_one(device):
    c = new_case()
    early = c.graph.matmul(c.input((1, 8, 16)), c.input((1, 16, 8)))
    late = c.graph.matmul(c.input((1, 1, 16)), c.input((1, 16, 8)))
    c.output(c.graph.add(early, late), (1, 8, 8))
    assert kernels(checked_plan(c, device))[2:] == ["pointwise"]


def chain(length):
    c = new_case(DataType.FLOAT)
    x, step = c.input((4, 8)), c.input((1, 8))
    for turn in range(length):
        x = c.graph.add(x, step) if turn % 2 else c.graph.neg(x)
    c.output(x, (4, 8))
    return c


def test_ten_thousand_nodes_run(device):
    assert len(kernels(checked_plan(chain(10_000), device))) < 200


def test_planning_time_is_linear():
    def seconds(length):
        graph, start = chain(length).lowered(), time.process_time()
        build_for(graph, find_device("interpreter:gfx942"))
        return time.process_time() - start

    gc.disable()  # its passes cost more as the heap grows, whatever we do
    try:
        short, long = (min(seconds(length) for _ in range(3)) for length in (250, 4000))
    finally:
        gc.enable()
    assert long < 64 * short  # 16 times as long if it is linear, 256 times if it is quadratic


@pytest.mark.parametrize("op", ["relu", "matmul"])
def test_a_stride_past_32_bits_reads_as_a_compact_copy(op, device):
    c, dims, strides = new_case(), (3, 1, 4, 8), (2**30 + 64, 32, 8, 1)
    x = c.input(dims, strides=strides)
    y = c.graph.relu(x) if op == "relu" else c.graph.matmul(x, c.graph.transpose(x, [0, 1, 3, 2]))
    compact = torch.from_numpy(c.inputs[1]).to("cpu" if device.ordinal < 0 else "cuda")
    want = compact.relu() if op == "relu" else (compact.double() @ compact.double().mT).half()
    c.output(y, want.shape, strides=strides)
    # Memory that is never touched costs nothing.
    given, got = (compact.new_empty(2**31 + 256).as_strided(shape, strides) for shape in (dims, want.shape))
    build_for(c.lowered(), device).run({1: given.copy_(compact), 2: got.fill_(np.nan)}, None, device, 0)
    torch.testing.assert_close(got, want)
