"""What the case table cannot say of the convolution kernels: their variants, launches, workspace and tile rules."""

import math
import random
from dataclasses import replace

import numpy as np
import pytest
import torch

from hipdnn_core import (
    ConvolutionMode,
    DataType,
    Device,
    DeviceKind,
    GraphError,
    ReductionMode,
    find_device,
    find_target,
)
from hipdnn_core.engines.gpu import engine
from hipdnn_core.engines.gpu.backend import build as building
from hipdnn_core.engines.gpu.ir import windows
from hipdnn_core.engines.gpu.ops.conv import addressing, staging
from hipdnn_core.engines.gpu.ops.resample import lowering as resample
from hipdnn_core.testing import build_for, run_plan
from hipdnn_core.testing.cases import CASES
from hipdnn_core.testing.cases import resample as resample_cases
from hipdnn_core.testing.cases.convolution import DIRECTIONS, Problem
from tests.gpu_graphs import checked_plan, kernels, new_case

HOPPER = find_device("interpreter:sm_90")
FLIPPED = ConvolutionMode.CONVOLUTION


def case_of(op, problem, dtype=DataType.HALF, layout="permuted"):
    DIRECTIONS[op](problem, case := new_case(dtype, layout))
    return case


def same(batch, side, channels, filters, taps=3, groups=1, stride=1):
    out = -(-side // stride)
    x, w = (batch, channels, side, side), (filters, channels // groups, taps, taps)
    return Problem(x, w, (batch, filters, out, out), (taps // 2,), stride=(stride,))


@pytest.fixture
def hopper(device):
    if device.kind is DeviceKind.GPU and not device.target.has_tma:
        pytest.skip("this GPU has no TMA")
    return device if device.kind is DeviceKind.GPU else Device(device.kind, find_target("sm_90"))


@pytest.fixture
def copies_always_pay(monkeypatch):
    monkeypatch.setattr(staging, "WORTH_A_COPY", 0)
    monkeypatch.setattr(staging, "_LEAST_WORK", 0)


SHAPES = {  # in each direction K is over 32, or there would be nothing to split
    "same": Problem((5, 40, 4, 6), (24, 40, 3, 3), (5, 24, 4, 6), (1,)),
    "flipped_groups": Problem((4, 128, 3, 4), (128, 64, 2, 3), (4, 128, 3, 3), (1, 0), (0, 1), mode=FLIPPED),
    "strided": Problem((6, 16, 7, 6), (40, 16, 3, 1), (6, 40, 2, 3), (1, 0), stride=(3, 2), dilation=(2,)),
    "folded": Problem((3, 64, 6, 12), (16, 64, 3, 4), (3, 16, 4, 4), (2, 1), stride=(2, 3)),
    "3d": Problem((4, 16, 2, 3, 4), (16, 16, 2, 1, 2), (4, 16, 1, 3, 3)),
    "one_by_one": Problem((3, 72, 5, 5), (80, 72, 1, 1), (3, 80, 5, 5)),
}
VARIANTS = [
    *((op, "swap", 2) for op in DIRECTIONS),
    ("conv_fprop", "copy+swap+store", 1),
    ("conv_fprop", "copy", 1),
    ("conv_dgrad", "copy+store", 1),
    ("conv_dgrad", "tma+swap", 3),
    ("conv_wgrad", "copy+row", 2),
    ("conv_wgrad", "tma+swap+blocks2", 1),
    ("conv_fprop", "tma+one_tile", 2),
]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("op", "variant", "splits"), VARIANTS)
def test_each_variant_matches_the_reference(op, variant, splits, shape, hopper):
    knobs = {"variant": variant, "splits": splits, "tile_m": 64, "tile_n": 64, "tile_k": 32}
    launched = kernels(checked_plan(case_of(op, SHAPES[shape]), hopper, knobs))
    assert launched[0].endswith("tma") == ("copy" in variant or "tma" in variant)
    assert launched[1:] == ["reduce_split_k"] * (splits > 1)


@pytest.mark.parametrize("form", ["plain", "tma", "tma+swap+blocks2"])
@pytest.mark.parametrize("units", [3, 5, 9])
def test_a_short_last_split_takes_the_rest_of_the_pixels(form, units, hopper):
    few_units = replace(hopper, target=replace(hopper.target, compute_units=units))
    knobs = {"variant": f"{form}+short_last", "splits": 3, "tile_m": 64, "tile_n": 64, "tile_k": 16}
    plan = checked_plan(case_of("conv_wgrad", same(25, 4, 88, 104, taps=1)), few_units, knobs)
    assert kernels(plan)[1:] == ["reduce_split_k"]


def test_a_wgrad_of_just_over_half_a_wave_gives_the_idle_compute_units_a_short_split():
    plan = build_for(planned("conv_wgrad", same(256, 7, 512, 512), "permuted"), HOPPER).plan
    details = plan.explain()[0].details
    assert (details["programs"], details["splits"]) == (2 * 72, 2) and "short_last" in details["variant"]


@pytest.mark.parametrize("op", ["conv_fprop", "conv_dgrad"])
def test_a_small_image_of_many_channels_takes_one_launch_with_tma(op, hopper):
    assert kernels(checked_plan(case_of(op, same(1, 5, 256, 256)), hopper)) == ["implicit_gemm_tma"]


@pytest.mark.slow
@pytest.mark.usefixtures("copies_always_pay")
@pytest.mark.parametrize(
    ("op", "problem", "dtype"),
    [
        ("conv_fprop", same(30, 4, 64, 56), DataType.HALF),
        ("conv_fprop", same(120, 3, 64, 256, stride=2), DataType.BFLOAT16),
        ("conv_fprop", same(16, 4, 128, 128), DataType.FP8_E4M3),
        ("conv_fprop", same(16, 4, 128, 128, groups=16), DataType.HALF),
        ("conv_dgrad", same(16, 4, 128, 128), DataType.INT8),
        ("conv_dgrad", same(15, 4, 120, 512, taps=1), DataType.HALF),
        ("conv_wgrad", same(17, 8, 128, 120), DataType.HALF),
        ("conv_wgrad", same(17, 8, 64, 64, groups=8), DataType.BFLOAT16),
    ],
)
def test_a_problem_that_fills_the_card_gets_tma(op, problem, dtype, hopper):
    one_unit = replace(hopper, target=replace(hopper.target, compute_units=1))
    assert any(name.endswith("tma") for name in kernels(checked_plan(case_of(op, problem, dtype), one_unit)))


@pytest.mark.parametrize("op", DIRECTIONS)
def test_the_tma_variant_is_refused_for_planar_images(op):
    with pytest.raises(GraphError, match="channels last"):
        build_for(case_of(op, SHAPES["same"], layout="packed").lowered(), HOPPER, {"variant": "copy"})


@pytest.mark.parametrize("seed", [*range(12), *(pytest.param(n, marks=pytest.mark.slow) for n in range(12, 120))])
def test_a_random_geometry_matches_the_reference(seed, device, request):
    draw = random.Random(seed)
    rank, groups, batch = draw.choice([1, 2, 2, 3]), draw.choice([1, 1, 2, 3, 6]), draw.randint(1, 3)
    channels, filters = draw.choice([1, 2, 3, 8, 24]), draw.choice([1, 2, 5, 8, 32])
    taps, stride, dilation, pre, post = (
        draw.choices(values, k=rank) for values in ([1, 2, 3, 4], [1, 1, 2, 3, 4], [1, 1, 2, 3], [0, 1, 5], [0, 1, 2])
    )
    room = [before + after - gap * (count - 1) - 1 for before, after, gap, count in zip(pre, post, dilation, taps)]
    size = [max(-left, 1) + draw.randrange(5) for left in room]
    out = [(count + left) // step + 1 for count, left, step in zip(size, room, stride)]
    dims = (batch, groups * channels, *size), (groups * filters, channels, *taps), (batch, groups * filters, *out)
    problem = Problem(*dims, pre, post, stride, dilation, draw.choice([FLIPPED, ConvolutionMode.CROSS_CORRELATION]))
    if seed % 2:
        request.getfixturevalue("copies_always_pay")
    layout = draw.choice(["packed", "permuted", "padded"])
    checked_plan(case_of(list(DIRECTIONS)[seed % 3], problem, layout=layout), device)


@pytest.mark.usefixtures("copies_always_pay")
@pytest.mark.parametrize("op", DIRECTIONS)
def test_planar_operands_are_copied_to_channels_last_where_that_pays(op, device):
    plan = checked_plan(case_of(op, SHAPES["same"], layout="packed"), device, {"splits": 1})
    assert kernels(plan)[:2] == ["pointwise"] * 2


@pytest.mark.usefixtures("copies_always_pay")
@pytest.mark.parametrize(("layout", "dtype"), [("packed", DataType.FP8_E4M3), ("permuted", DataType.HALF)])
@pytest.mark.parametrize("op", DIRECTIONS)
def test_odd_channels_are_padded_to_whole_loads_where_that_pays(op, layout, dtype, device):
    plan = checked_plan(case_of(op, same(2, 6, 3, 19, stride=2), dtype, layout), device, {"splits": 1})
    assert {"conv_fprop": "c4_k19", "conv_wgrad": "c4_k", "conv_dgrad": "_k3"}[op] in plan.explain()[-1].kernel
    assert kernels(plan)[:2] == ["pointwise"] * 2


@pytest.mark.usefixtures("copies_always_pay")
@pytest.mark.parametrize("op", DIRECTIONS)
def test_misaligned_buffers_need_no_more_workspace(op, device):
    checked_plan(case_of(op, SHAPES["same"]), device, skew=1)


@pytest.mark.parametrize(
    "name", ["conv_fprop/bias_residual_relu", "conv_fprop/scaled_image", "conv_dgrad/relu_gradient"]
)
def test_pointwise_work_on_either_side_shares_the_launch(name):
    assert len(kernels(build_for(CASES[name].on(DataType.HALF, "permuted").lowered(), HOPPER, {"splits": 1}).plan)) == 1


@pytest.mark.parametrize("layout", ["packed", "permuted"])
@pytest.mark.parametrize("op", DIRECTIONS)
def test_the_workspace_holds_no_patch_matrix(op, layout):
    problem = same(32, 56, 64, 64, taps=5)
    plan = build_for(planned(op, problem, layout), HOPPER).plan
    assert plan.workspace_size < 4 * 2 * np.prod(problem.x)  # the patches would take 25 times the image


def planned(op, problem, layout):
    """The graph, without the time that it takes to draw large inputs."""
    case = new_case(DataType.HALF, layout)
    case.input = lambda dims, declare=case.input: declare(dims, values=0)
    DIRECTIONS[op](problem, case)
    return case.lowered()


@pytest.mark.parametrize("arch", ["sm_90", "gfx942"])
@pytest.mark.parametrize("op", DIRECTIONS)
@pytest.mark.parametrize(
    ("problem", "layout"),
    [
        (same(0, 56, 64, 64), "permuted"),
        (same(0, 14, 256, 256), "permuted"),
        (same(0, 28, 128, 128), "packed"),
        (same(0, 28, 256, 64, taps=1), "permuted"),
        (same(0, 56, 128, 128, stride=2), "permuted"),
        (same(0, 112, 3, 64, taps=7, stride=2), "permuted"),
        (same(0, 28, 192, 192, taps=7, groups=192), "permuted"),
    ],
)
def test_large_batches_share_their_code_and_others_a_few_tiles(problem, layout, op, arch):
    def built(batch):
        resized = replace(problem, x=(batch, *problem.x[1:]), y=(batch, *problem.y[1:]))
        return building.build_kernels(engine.plan_steps(planned(op, resized, layout), device, {}), device, {})

    device = find_device(f"interpreter:{arch}")
    large = 2**29 // max(math.prod(problem.x[1:]), math.prod(problem.y[1:]))
    assert [each.entry.source for each in built(large)] == [each.entry.source for each in built(large * 3 // 4 + 1)]
    launches = [each.launch for batch in range(96, 256, 24) for each in built(batch)]
    assert len({(each.config.m, each.config.n) for each in launches if each.kernel.startswith("conv")}) <= 4


@pytest.mark.parametrize("op", ["conv_fprop", "conv_dgrad", "conv_wgrad"])
def test_a_stride_past_32_bits_reads_as_a_compact_copy(op, device):
    problem, place = same(3, 4, 2, 2), "cpu" if device.ordinal < 0 else "cuda"
    compact, spread = case_of(op, problem, layout="packed"), new_case()
    (want,) = run_plan(build_for(compact.lowered(), device), compact.inputs).values()
    far = lambda dims: (2**30 + 64, 16, 4, 1) if dims == problem.x else None  # noqa: E731
    spread.input = lambda dims, declare=spread.input: declare(dims, strides=far(dims))
    spread.output = lambda t, dims, dtype, declare=spread.output: declare(t, dims, dtype, far(dims))
    DIRECTIONS[op](problem, spread)
    graph, buffers = spread.lowered(), {}
    for uid, values in {**compact.inputs, 3: np.full_like(want, np.nan)}.items():
        # Memory that is never touched costs nothing.
        memory = torch.empty(2**31 + 256 if far(values.shape) else values.size, dtype=torch.half, device=place)
        buffers[uid] = memory.as_strided(values.shape, graph.tensors[uid].strides).copy_(torch.from_numpy(values))
    build_for(graph, device, {"splits": 1}).run(buffers, None, device, 0)
    torch.testing.assert_close(buffers[3].cpu(), torch.from_numpy(want))


@pytest.mark.parametrize(
    "name",
    [
        *(f"{op}/{option}" for op in DIRECTIONS for option in ("dilated", "depthwise_strided")),
        *(f"{op}/{option}" for op in ("resample", "resample_backward") for option in ("max_edge_padded", "bilinear")),
    ],
)
def test_coordinates_in_64_bits_give_the_same_result(name, device, monkeypatch):
    for module in (windows, resample):
        monkeypatch.setattr(module, "INT32_LIMIT", 0)
    checked_plan(CASES[name].on(DataType.HALF, "permuted"), device)


def test_a_huge_stride_launches_only_the_phases_that_have_targets(device):
    problem = Problem((1, 2, 3, 2), (3, 2, 2, 2), (1, 3, 1, 1), stride=(2**24, 2**24 - 1), dilation=(2, 1))
    assert checked_plan(case_of("conv_dgrad", problem), device).explain()[0].details["programs"] == 6


@pytest.mark.parametrize("count", [1, 2, 3, 7, 56, 641, 2**20 + 1, 2**31 - 1])
def test_a_divisor_is_exact_for_every_32_bit_index(count):
    _, factor, shift = (number.value for number in addressing.divisor(count, False))
    last = (2**31 - 1) // count * count
    assert factor < 2**32
    assert all(index * factor >> shift == index // count for index in (0, count - 1, count, last - 1, last, 2**31 - 1))


@pytest.mark.parametrize("name", ["max", "max_zero_padded", "average_without_padding", "bilinear", "nearest"])
def test_infinities_and_nans_reach_only_the_windows_that_hold_them(name, device):
    case = CASES[f"resample/{name}"].on(DataType.HALF, "permuted")
    x = case.inputs[1]
    x[0, 0], x[0, 1, 0, 0], x[1, 1, 2, 3], x[1, 2, -1, -1] = -np.inf, np.inf, np.nan, np.inf
    checked_plan(case, device)


def poisoned(case, uid, *places):
    for place, value in zip(places, [np.nan, np.inf, -np.inf]):
        case.inputs[uid][place] = value
    return case


@pytest.mark.parametrize(
    "knobs", [{}, {"variant": "swap", "splits": 2}, {"variant": "tma+swap", "tile_k": 16}], ids=str
)
@pytest.mark.parametrize("uid", [1, 2])
@pytest.mark.parametrize("op", DIRECTIONS)
def test_infinities_and_nans_stay_in_their_group(op, uid, knobs, hopper):
    case = case_of(op, Problem((2, 32, 4, 4), (64, 4, 2, 2), (2, 64, 3, 3)), DataType.BFLOAT16)
    if (op, uid) == ("conv_dgrad", 2):  # its edge would multiply such a weight by padding
        case = case_of(op, Problem((2, 32, 4, 4), (64, 4, 1, 1), (2, 64, 4, 4)), DataType.BFLOAT16)
    is_filter = uid == 2 and op != "conv_wgrad"
    places = [(3, 1, 0, 0), (20, 0, 0, 0), (63, 3, 0, 0)] if is_filter else [(0, 5, 1, 1), (1, 17, 0, 2), (1, 31, 2, 0)]
    checked_plan(poisoned(case, uid, *places), hopper, knobs)


@pytest.mark.parametrize("dtype", [DataType.HALF, DataType.FLOAT, DataType.FP8_E4M3])
def test_a_nan_stays_in_its_group_in_any_type(dtype, device):
    checked_plan(poisoned(case_of("conv_fprop", same(2, 5, 48, 48, groups=6), dtype), 1, (1, 9, 2, 2)), device)


@pytest.mark.parametrize("groups", [1, 8])
def test_a_nan_in_the_last_row_reaches_only_the_taps_that_read_it(groups, device):
    case = poisoned(case_of("conv_wgrad", same(1, 11, 8, 8, groups=groups)), 1, (0, 0, 10, 3), (0, 1, 10, 10))
    checked_plan(case, device)


@pytest.mark.parametrize("name", ["max", "average_without_padding", "bilinear", "nearest"])
def test_infinities_and_nans_in_a_gradient_reach_only_their_window(name, device):
    case = CASES[f"resample_backward/{name}"].on(DataType.HALF, "permuted")
    checked_plan(poisoned(case, 1, (0, 0, 0, 0), (0, 1, 1, 1), (1, 2, -1, -1)), device)


@pytest.mark.parametrize("knobs", [{}, {"variant": "tma+swap+tma_store"}, {"variant": "tma", "splits": 2}], ids=str)
@pytest.mark.parametrize("op", ["conv_fprop", "conv_dgrad"])
def test_channel_sums_begin_in_the_epilogue(op, knobs, hopper):
    problem, case = same(3, 8, 16, 24, stride=2), new_case(DataType.HALF, "permuted")
    source, result = (problem.x, problem.y) if op == "conv_fprop" else (problem.y, problem.x)
    image = getattr(case.graph, op)(case.input(source), case.input(problem.w), **problem.options(case)).set_dim(result)
    case.output(case.graph.reduction(case.graph.abs(image), ReductionMode.ADD), (1, result[1], 1, 1), DataType.FLOAT)
    plan = checked_plan(case, hopper, {"tile_m": 32, "tile_n": 16, "splits": 1} | knobs)
    assert "splits" in knobs or plan.workspace_size < 2 * np.prod(result)  # half of what the terms would take


@pytest.mark.parametrize("layout", ["packed", "permuted"])
@pytest.mark.parametrize(
    "name", ["max", "max_zero_padded", "average_without_padding", "average_edge_padded", "bilinear"]
)
def test_a_window_that_is_spread_over_a_tile_gives_the_same_result(name, layout, device):
    problem, case = resample_cases.PROBLEMS[name], new_case(DataType.HALF, layout)
    problem = replace(problem, x=(1, *problem.x[1:]), y=(1, *problem.y[1:]))
    x = case.input(problem.x, values=-1 - case.random.random(problem.x))  # a lane without a tap must not count as 0
    case.output(case.graph.node("resample", x=x, **problem.options)["y"], problem.y)
    plan = checked_plan(poisoned(case, 1, (0, 1, 2, 3)), device, {"variant": "spread", "tile_m": 16})
    assert plan.explain()[0].details["programs"] == math.prod(problem.y[2:])
