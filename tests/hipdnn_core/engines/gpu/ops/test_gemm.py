import re
import subprocess

import numpy as np
import pytest
import triton

from hipdnn_core import (
    DataType,
    Device,
    DeviceKind,
    GraphError,
    Handle,
    NumericalNote,
    Program,
    find_device,
    find_target,
)
from hipdnn_core.testing import build_for
from tests.gpu_graphs import checked_plan, kernels, new_case


@pytest.fixture
def hopper(device):
    if device.kind is DeviceKind.GPU and not device.target.has_tma:
        pytest.skip("this GPU has no TMA")
    return device if device.kind is DeviceKind.GPU else Device(device.kind, find_target("sm_90"))


def operand(c, dims, column_major, dtype=None):
    _, rows, columns = dims
    pitch = -(-(rows if column_major else columns) // 16) * 16
    strides = (pitch * columns, 1, pitch) if column_major else (pitch * rows, pitch, 1)
    return c.input(dims, dtype, strides=strides)


@pytest.mark.parametrize("variant", ["plain", "copy", "copy+flat", "copy+flat+pairs"])
@pytest.mark.parametrize(
    ("a", "b", "flips", "splits"),
    [
        ((1, 150, 100), (1, 100, 72), (False, True), 1),
        ((2, 64, 40), (2, 40, 136), (True, False), 1),
        ((1, 70, 300), (3, 300, 40), (False, False), 3),
        ((3, 70, 64), (1, 64, 33), (False, True), 4),
    ],
)
def test_every_variant_gives_the_product(variant, a, b, flips, splits, hopper):
    c = new_case()
    product = c.graph.matmul(operand(c, a, flips[0]), operand(c, b, flips[1]))
    c.output(c.graph.relu(c.graph.add(product, c.input((1, 1, b[2])))), (max(a[0], b[0]), a[1], b[2]))
    knobs = {"variant": variant, "tile_m": 64, "tile_n": 64, "tile_k": 32, "splits": splits}
    expected = ["gemm" if variant == "plain" else "gemm_tma"] + ["reduce_split_k"] * (splits > 1)
    assert kernels(checked_plan(c, hopper, knobs)) == expected


@pytest.mark.parametrize("dtype", [DataType.BFLOAT16, DataType.FP8_E4M3, DataType.INT8])
def test_two_products_of_one_operand_share_the_tma_kernel(dtype, hopper):
    c = new_case(dtype)
    x = operand(c, (1, 130, 96), False)
    compute = DataType.INT32 if dtype.is_integer else DataType.FLOAT
    gate, up = (c.graph.matmul(x, operand(c, (1, 96, 80), True), compute) for _ in range(2))
    c.output(c.graph.mul(c.graph.relu(gate), up), (1, 130, 80), DataType.BFLOAT16)
    assert kernels(checked_plan(c, hopper, {"variant": "copy", "tile_m": 64, "tile_n": 32})) == ["gemm_tma"]


def test_the_tma_variant_is_refused_for_operands_that_it_cannot_fetch(hopper):
    c = new_case()
    c.output(c.graph.matmul(c.input((1, 64, 33)), c.input((1, 33, 64))), (1, 64, 64))
    with pytest.raises(GraphError, match="multiples of 16 bytes"):
        build_for(c.lowered(), hopper, {"variant": "copy"})


def test_a_misaligned_operand_that_is_used_often_is_laid_out_first(hopper):
    c = new_case()
    c.output(c.graph.matmul(c.input((1, 260, 259)), c.input((1, 259, 264))), (1, 260, 264))
    assert kernels(checked_plan(c, hopper))[0] == "pointwise"


def test_a_workspace_limit_stops_the_sum_from_being_split(device):
    c = new_case()
    c.output(c.graph.matmul(c.input((1, 8, 8192)), c.input((1, 8192, 16))), (1, 8, 16))
    assert checked_plan(c, device).workspace_size > 0
    assert checked_plan(c, device, {"global.workspace_size_limit": 0}).workspace_size == 0


def test_tf32_is_a_further_plan_that_says_so(hopper):
    c = new_case(DataType.FLOAT)
    c.output(c.graph.matmul(c.input((1, 64, 64)), c.input((1, 64, 64))), (1, 64, 64))
    program = Program(c.lowered().copy()[0])
    program.lower(Handle(hopper))
    program.create_plans()
    rounds = [NumericalNote.DOWN_CONVERT_INPUTS in entry.candidate.numerical_notes for entry in program.plans]
    assert rounds == [bool(entry.knobs.get("tf32")) for entry in program.plans]
    assert (rounds[0], rounds[-1]) == (False, True)


def test_each_batch_takes_its_own_sizes(device):
    c = new_case()
    a = c.random.standard_normal((3, 20, 40))
    a[1, :, 7:] = np.nan
    sizes = {
        f"{axis}_override": c.input((3, 1, 1), DataType.INT32, np.reshape(values, (3, 1, 1)))
        for axis, values in {"m": [20, 3, 0], "n": [5, 24, 24], "k": [40, 7, 11]}.items()
    }
    ports = {"a": c.input(a.shape, values=a), "b": c.input((1, 40, 24)), "padding": -2.0, **sizes}
    c.output(c.graph.matmul(**ports), (3, 20, 24))
    checked_plan(c, device)


@pytest.mark.parametrize("arch", ["gfx942", "sm_90"])
def test_another_row_count_or_batch_gives_the_same_code(arch):
    def code(batch, rows):
        c = new_case()
        tensors = [c.graph.tensor(dims) for dims in ([batch, rows, 512], [batch, 512, 4096])]
        c.output(c.graph.relu(c.graph.matmul(*tensors)), (batch, rows, 4096))
        return [binary.code for binary in build_for(c.lowered(), find_device(f"interpreter:{arch}")).plan.binaries]

    assert code(1, 16384) == code(3, 9001) == code(8, 4096)


@pytest.mark.parametrize("op", ["neg", "abs"])
def test_nvidias_assembler_keeps_a_product_whose_only_use_is_on_its_bits(op, tmp_path):
    c = new_case()
    product = c.graph.matmul(c.input((7, 33, 17)), c.input((7, 17, 1)))
    c.output(getattr(c.graph, op)(product), (7, 33, 1), DataType.FLOAT)
    plan = build_for(c.lowered(), Device(DeviceKind.GPU, find_target("sm_90"))).plan
    (tmp_path / "code").write_bytes(plan.binaries[-1].code)
    assembly = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-sass", tmp_path / "code"], text=True)
    assert re.search(r"GMMA\S* R[0-9]", assembly)
