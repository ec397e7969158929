import re
import subprocess
from dataclasses import replace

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
    ReductionMode,
    find_device,
    find_target,
)
from hipdnn_core.testing import build_for, build_reference, run_plan
from hipdnn_core.testing.cases import CASES
from tests.gpu_graphs import checked_plan, kernels, new_case
from tests.in_place import run_over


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


@pytest.mark.parametrize(
    "variant",
    [
        *("plain", "swap_ab+subtile32", "tma+swap_ab", "tma+flatten+subtile16", "copy+flat+pairs"),
        *("tma+flatten+halves", "tma+tall", "tma+flatten+tall+swap_ab+subtile32", "tall+halves"),
    ],
)
@pytest.mark.parametrize(
    ("a", "b", "flips", "splits"),
    [
        ((1, 150, 100), (1, 100, 72), (False, True), 1),
        ((2, 64, 40), (2, 40, 136), (True, False), 1),
        ((1, 70, 300), (3, 300, 40), (False, False), 3),
        ((3, 70, 64), (1, 64, 33), (False, True), 4),
        ((2, 105, 264), (2, 264, 85), (True, False), 1),
        ((1, 200, 264), (1, 264, 88), (False, True), 2),
    ],
)
def test_every_variant_gives_the_product(variant, a, b, flips, splits, hopper):
    c = new_case()
    product = c.graph.matmul(operand(c, a, flips[0]), operand(c, b, flips[1]))
    c.output(c.graph.relu(c.graph.add(product, c.input((1, 1, b[2])))), (max(a[0], b[0]), a[1], b[2]))
    knobs = {"variant": variant, "tile_m": 64, "tile_n": 64, "tile_k": 32, "splits": splits}
    expected = ["gemm_tma" if re.match("tma|copy", variant) else "gemm"] + ["reduce_split_k"] * (splits > 1)
    assert kernels(checked_plan(c, hopper, knobs)) == expected


@pytest.mark.parametrize("variant", ["tma+flatten", "tma+tall", "tma+halves+swap_ab"])
def test_edge_tiles_that_overlap_their_neighbours_add_to_a_result_once(variant, hopper):
    c = new_case()
    product = c.graph.matmul(c.input((1, 104, 264)), c.input((1, 264, 88)))
    total = c.input((1, 104, 88))
    result = c.output(c.graph.add(product, total), total.dims)
    graph, knobs = c.lowered(), {"variant": variant, "tile_m": 64, "tile_n": 64, "splits": 1}
    got = run_over(build_for(graph, hopper, knobs), c.inputs, {result.uid: (total.uid, 0)})
    c.check(got, run_plan(build_reference(graph), c.inputs))


@pytest.mark.parametrize("variant", ["split_tail", "tma+flatten+split_tail+swap_ab"])
def test_only_the_last_wave_is_split(variant, hopper):
    few_units = replace(hopper, target=hopper.target.sized(8, hopper.target.shared_memory))
    c = new_case()
    product = c.graph.matmul(operand(c, (2, 150, 200), False), operand(c, (2, 200, 72), True))
    c.output(c.graph.relu(c.graph.add(product, c.input((2, 1, 72)))), (2, 150, 72))
    plan = checked_plan(c, few_units, {"variant": variant, "tile_m": 64, "tile_n": 64, "tile_k": 32, "splits": 2})
    assert [step.details["programs"] for step in plan.explain()[:-1]] == [8, 4 * 2]


@pytest.mark.parametrize("dtype", [DataType.BFLOAT16, DataType.FP8_E4M3, DataType.INT8])
def test_two_products_of_one_operand_share_the_tma_kernel(dtype, hopper):
    c = new_case(dtype)
    x = operand(c, (1, 130, 96), False)
    compute = DataType.INT32 if dtype.is_integer else DataType.FLOAT
    gate, up = (c.graph.matmul(x, operand(c, (1, 96, 80), True), compute) for _ in range(2))
    c.output(c.graph.mul(c.graph.relu(gate), up), (1, 130, 80), DataType.BFLOAT16)
    assert kernels(checked_plan(c, hopper, {"variant": "copy+subtile16", "tile_m": 64, "tile_n": 32})) == ["gemm_tma"]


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


@pytest.mark.parametrize("is_allowed", [False, True])
def test_tf32_is_a_plan_that_says_so_and_comes_first_only_if_allowed(is_allowed, hopper, monkeypatch):
    monkeypatch.setenv("HIPDNN_ALLOW_TF32", str(int(is_allowed)))
    c = new_case(DataType.FLOAT)
    c.output(c.graph.matmul(c.input((1, 64, 64)), c.input((1, 64, 64))), (1, 64, 64))
    program = Program(c.lowered().copy()[0])
    program.lower(Handle(hopper))
    program.create_plans()
    rounds = [NumericalNote.DOWN_CONVERT_INPUTS in entry.candidate.numerical_notes for entry in program.plans]
    assert rounds == [bool(entry.knobs.get("tf32")) for entry in program.plans]
    assert (rounds[0], rounds[-1]) == (is_allowed, not is_allowed)


def float_product(a, b, device):
    c = new_case(DataType.FLOAT)
    c.output(c.graph.matmul(c.input(a.shape, values=a), c.input(b.shape, values=b)), (1, a.shape[1], b.shape[2]))
    (result,) = run_plan(build_for(c.lowered(), device), c.inputs).values()
    return result


@pytest.mark.parametrize("k", [4, 64, 2048])
@pytest.mark.parametrize("mean", [0, 1])
def test_split_products_are_as_accurate_as_float32(k, mean, hopper):
    random = np.random.default_rng(0)
    a, b = (random.normal(mean, 1, dims).astype(np.float32) for dims in ((1, 64, k), (1, k, 64)))
    exact, chained = a.astype(np.float64) @ b, np.zeros((1, 64, 64), np.float32)
    for at in range(k):  # fused multiply-adds
        chained = (chained + a[:, :, at, None].astype(np.float64) * b[:, None, at]).astype(np.float32)
    assert np.linalg.norm(float_product(a, b, hopper) - exact) <= 2 * np.linalg.norm(chained - exact)


def test_split_products_keep_every_bit_and_the_special_values(hopper):
    largest = np.finfo(np.float32).max
    values = np.float32([1 + 2**-23, 1 / 3, -1e-25, largest, -largest, np.inf, -np.inf, np.nan, 0])
    a = np.zeros((1, len(values), 16), np.float32)
    a[0, :, 3] = values
    b = np.resize(np.float32([1, -0.5]), (1, 16, 2))
    np.testing.assert_array_equal(float_product(a, b, hopper)[0], np.outer(values, [1, -0.5]))


@pytest.mark.parametrize(
    ("row", "dtype"),
    [
        ("block_scale_dequantize/mx_matmul", DataType.FP4_E2M1),
        ("block_scale_dequantize/mx_matmul", DataType.FP8_E5M2),
        ("block_scale_dequantize/mx_plain_scales", DataType.FP8_E4M3),
        ("moe_grouped_matmul/mx_gather", DataType.FP4_E2M1),
    ],
)
def test_mx_operands_reach_the_scaled_instruction_without_a_copy(row, dtype):
    plan = checked_plan(CASES[row].on(dtype, "packed"), find_device("interpreter:gfx950"), {"splits": 1})
    (step,) = plan.explain()
    assert "_mxfp" in step.kernel and plan.workspace_size == 0


@pytest.mark.parametrize("columns", [16, 272])
def test_e4m3_is_multiplied_as_fnuz_with_minus_zero_and_nan_kept(columns):
    c = new_case(DataType.FP8_E4M3)
    codes = np.where(np.eye(256, dtype=bool), np.arange(256), 0x80).astype(np.uint8)[None]
    b = c.input((1, 256, columns), values=np.resize([1, -0.0, -2], (1, 256, columns)))
    c.output(
        c.graph.matmul(c.input(codes.shape, values=codes.view(c.dtype.numpy)), b), (1, 256, columns), DataType.FLOAT
    )
    plan = checked_plan(c, find_device("interpreter:gfx942"))
    assert plan.explain()[-1].kernel.startswith("gemm_fp8e4b8")
    assert ("pointwise" in kernels(plan)) == (columns > 256)


@pytest.mark.parametrize("tile_k", [32, 256])
@pytest.mark.parametrize("variant", ["plain", "swap_ab"])
def test_packed_weights_with_zero_points(tile_k, variant, device):
    """The zero points make a masked weight differ from 0, and blocks are longer or shorter than a step."""
    c = new_case()
    codes = c.input((1, 328, 24), DataType.INT4, strides=(7872, 1, 328))
    weights = c.graph.block_scale_dequantize(c.graph.sub(codes, c.input((1, 1, 24))), c.input((1, 6, 24)), [64, 1])
    c.output(c.graph.matmul(c.input((1, 5, 328)), weights.set_data_type(c.dtype)), (1, 5, 24))
    plan = checked_plan(c, device, {"tile_k": tile_k, "variant": variant, "stages": 2})
    assert device.kind is DeviceKind.GPU or b"load_bits" not in plan.binaries[0].code


def column_and_row_maxima(k):
    c = new_case()
    product = c.graph.matmul(c.input((1, 70, k)), c.input((1, k, 72)))
    for dims in ((1, 1, 72), (1, 70, 1)):
        c.output(c.graph.reduction(product, mode=ReductionMode.MAX), dims, DataType.FLOAT)
    return c


def test_column_and_row_sums_of_subtiles(device):
    checked_plan(column_and_row_maxima(32), device, {"tile_m": 64, "tile_n": 64, "variant": "subtile16+swap_ab"})


@pytest.mark.parametrize("variant", ["subtile16+swap_ab", "tma+halves", "tma+tall"])
def test_column_and_row_sums_of_hoppers_tiles(variant, hopper):
    checked_plan(column_and_row_maxima(264), hopper, {"tile_m": 64, "tile_n": 64, "variant": variant, "splits": 1})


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


def last_assembly(plan, folder):
    (folder / "code").write_bytes(plan.binaries[-1].code)
    return subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-sass", folder / "code"], text=True)


@pytest.mark.parametrize("op", ["neg", "abs"])
def test_nvidias_assembler_keeps_a_product_whose_only_use_is_on_its_bits(op, tmp_path):
    c = new_case()
    product = c.graph.matmul(c.input((7, 33, 17)), c.input((7, 17, 1)))
    c.output(getattr(c.graph, op)(product), (7, 33, 1), DataType.FLOAT)
    plan = build_for(c.lowered(), Device(DeviceKind.GPU, find_target("sm_90"))).plan
    assembly = last_assembly(plan, tmp_path)
    assert re.search(r"GMMA\S* R[0-9]", assembly)


def test_no_product_is_in_flight_while_a_computed_left_operand_is_loaded(tmp_path):
    c = new_case(DataType.BFLOAT16)
    weights = c.input((1, 512, 128), DataType.INT8, strides=(65536, 1, 512))
    c.output(c.graph.matmul(c.input((1, 16, 512)), weights), (1, 16, 128))
    plan = build_for(c.lowered(), Device(DeviceKind.GPU, find_target("sm_90")), {"splits": 1}).plan
    assembly = last_assembly(plan, tmp_path)
    assert re.search(r"GMMA\S* R[0-9]+, R[0-9]", assembly)
    assert set(re.findall(r"WARPGROUP.DEPBAR.LE gsb0, (\w+)", assembly)) == {"0x0"}


@pytest.mark.parametrize(
    ("dtype", "sizes", "word"),
    [(DataType.FP8_E4M3, (4096, 4096, 1024), "halves"), (DataType.BFLOAT16, (480, 5248, 4352), "tall")],
)
def test_a_tile_of_two_products_neither_spills_nor_waits_for_each_instruction(dtype, sizes, word, tmp_path):
    (m, n, k), c = sizes, new_case(dtype)
    a, b = c.input((1, m, k), values=0), c.input((1, k, n), values=0, strides=(k * n, 1, k))
    c.output(c.graph.matmul(a, b), (1, m, n), DataType.BFLOAT16)
    plan = build_for(c.lowered(), Device(DeviceKind.GPU, find_target("sm_90"))).plan
    assembly = last_assembly(plan, tmp_path)
    assert word in plan.explain()[-1].details["variant"] and " STL" not in assembly
    assert 4 * assembly.count("WARPGROUP.DEPBAR") <= assembly.count("GMMA")


def test_tile_knobs_give_the_tile_that_they_name_where_the_default_is_tall():
    c, hopper = new_case(), find_device("interpreter:sm_90")
    c.output(c.graph.matmul(c.input((1, 480, 4352), values=0), c.input((1, 4352, 5248), values=0)), (1, 480, 5248))
    default, tuned = (build_for(c.lowered(), hopper, knobs).plan for knobs in ({}, {"tile_m": 128, "tile_n": 128}))
    assert "_192x128x" in default.explain()[0].kernel and "_128x128x" in tuned.explain()[0].kernel
