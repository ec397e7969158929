"""Attention's options in combination, and what its plans promise: few launches, little memory, no recompiling."""

import re
import subprocess

import numpy as np
import pytest
import triton

from hipdnn_core import DataType, Device, DeviceKind, GraphError, find_target
from hipdnn_core.checking.comparison import TOLERANCES
from hipdnn_core.engines.gpu import engine
from hipdnn_core.engines.gpu.backend import build as building
from hipdnn_core.engines.gpu.backend import compiler
from hipdnn_core.testing import build_for, build_reference, run_plan
from hipdnn_core.testing.cases import LAYOUTS, Builder
from hipdnn_core.testing.cases.attention_recipe import Recipe
from tests.attention_oracle import assert_near, random_recipe

HOPPER = Device(DeviceKind.INTERPRETER, find_target("sm_90"))


def tiled_as(device, arch):
    return device if device.kind is DeviceKind.GPU else Device(device.kind, find_target(arch))


def declare(recipe, dtype=DataType.BFLOAT16, layout="packed"):
    return recipe.declare(Builder(dtype, layout))


def results(c, device, **knobs):
    graph = c.lowered()
    return run_plan(build_for(graph, device, knobs), c.inputs), run_plan(build_reference(graph), c.inputs)


def check(c, device, **knobs):
    c.check(*results(c, device, **knobs))


def shaped(backward=False, batch=8, length=2048):
    """A graph without data."""
    c = Builder(DataType.BFLOAT16, "packed")
    graph = c.graph
    q, k, v = (
        graph.tensor([batch, heads, length, 128], [heads * length * 128, 128, heads * 128, 1]) for heads in (16, 4, 4)
    )
    o, stats = graph.sdpa(q, k, v, outputs=["stats"], right_bound=0)
    stats.set_data_type(DataType.FLOAT)
    gradients = graph.sdpa_backward(q, k, v, o, q, stats, right_bound=0) if backward else ()
    for tensor in (o, stats, *gradients):
        tensor.set_output(True)
    return c.lowered()


def sources(graph, **knobs):
    kernels = building.build_kernels(engine.plan_steps(graph, HOPPER, {}), HOPPER, knobs)
    return [kernel.entry.source for kernel in kernels]


@pytest.mark.parametrize("seed", [*range(24), *(pytest.param(n, marks=pytest.mark.slow) for n in range(24, 160))])
def test_random_options_agree_with_the_reference(seed, device):
    random = np.random.default_rng(seed)
    recipe = random_recipe(random)
    dtype = [DataType.FLOAT, DataType.HALF, DataType.HALF, DataType.BFLOAT16][random.integers(4)]
    c = declare(recipe, dtype, LAYOUTS[seed % 3]).c
    device = tiled_as(device, random.choice(["sm_90", "sm_90", "gfx942"]))
    assert_near(*results(c, device, splits=int(random.choice([0, 0, 3]))), TOLERANCES[dtype])


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("band", [{}, {"left": 40, "right": 2, "bottom_right": True}], ids=["full", "band"])
def test_tma_reads_no_padding(device, backward, ragged, band):
    recipe = Recipe(backward, 2, (2, 1, 1), 150, 140, (48, 16), lengths=((150, 9), (11, 133)), ragged=ragged, **band)
    check(declare(recipe).c, tiled_as(device, "sm_90"), variant="copy")


@pytest.mark.parametrize(
    "recipe",
    [
        Recipe(False, 1, (2, 1, 1), 200, 200, right=0),
        Recipe(False, 2, (2, 1, 1), 70, 300, left=150, right=5, bottom_right=True, lengths=((70, 9), (300, 170))),
        Recipe(False, 2, (4, 1, 1), 3, 300, page=16, lengths=((3, 1), (300, 128)), row_outputs=()),
        Recipe(True, 1, (2, 1, 1), 150, 140, left=100, right=0),
    ],
    ids=["causal", "band", "paged", "backward"],
)
def test_the_branchless_loop_runs_on_any_gpu(device, recipe):
    """It is the form that AMD's tables choose."""
    c, device = declare(recipe).c, tiled_as(device, "sm_90")
    knobs = {"variant": "branchless+half_up+pack_gqa", "tile_m": 32, "tile_n": 32, "splits": 1}
    assert all("branchless" in step.details["variant"] for step in build_for(c.lowered(), device, knobs).plan.explain())
    check(c, device, **knobs)


@pytest.mark.parametrize("knobs", [{}, {"global.workspace_size_limit": 4096}], ids=["saved", "drawn_again"])
def test_backward_has_forwards_dropout_mask(device, knobs):
    c = declare(Recipe(True, 2, (2, 1, 1), 70, 107, lengths=((70, 9), (50, 107)), dropout="seed"), DataType.HALF).c
    assert (build_for(c.lowered(), device, knobs).plan.workspace_size > 4096) == (not knobs)
    check(c, device, **knobs)


@pytest.mark.parametrize("heads", [(2, 1, 1), (2, 1, 2)])
def test_backward_can_reread_its_operands(device, heads):
    recipe = Recipe(True, 2, heads, 40, 70, (80, 136), lengths=((40, 9), (33, 70)), ragged=True, right=3)
    check(declare(recipe, DataType.HALF).c, device, variant="reload")


LENGTHS = (70, 9), (300, 130)


@pytest.mark.parametrize(
    ("arch", "dtype", "options", "copies"),
    [
        ("sm_90", DataType.FP8_E4M3, {"depth": (32, 80)}, 1),
        ("sm_90", DataType.FP8_E4M3, {"lengths": LENGTHS}, 1),
        ("sm_90", DataType.FP8_E4M3, {"lengths": LENGTHS, "ragged": True}, 1),
        ("gfx942", DataType.FP8_E4M3, {"depth": (16, 40)}, 2),
        ("sm_90", DataType.HALF, {"lengths": LENGTHS, "page": 16, "depth": (72, 72), "row_outputs": ()}, 2),
    ],
    ids=["k_major", "padded", "ragged", "widened", "gathered"],
)
def test_k_and_v_are_staged_for_many_queries(device, monkeypatch, arch, dtype, options, copies):
    for threshold in ("_READS_WORTH_A_COPY", "_READS_WORTH_A_GATHER"):
        monkeypatch.setattr(f"hipdnn_core.engines.gpu.configs.attention.{threshold}", 100)
    scaling = {"scaling": "tensor"} if dtype.bits == 8 else {}
    c = declare(Recipe(False, 2, (2, 1, 1), 70, 300, right=0, bottom_right=True, **scaling, **options), dtype).c
    staged, direct = {"variant": "tma"}, {"variant": "tma", "global.workspace_size_limit": 0}
    for knobs, count in ((staged, copies), (direct, 0)):
        steps = build_for(c.lowered(), Device(DeviceKind.INTERPRETER, find_target(arch)), knobs).plan.explain()
        assert sum("sdpa_stage" in str(step) for step in steps) == count
    # Over this many keys, fp8 weights are rounded too differently from the reference's to show a misplaced key.
    plans = (build_for(c.lowered(), tiled_as(device, arch), knobs) for knobs in (staged, direct))
    c.check(*(run_plan(plan, c.inputs) for plan in plans))


@pytest.mark.parametrize("cap", [0.5, 30, 1e6])
def test_a_soft_cap_in_16_bits_is_exact_enough_at_any_height(device, cap):
    c, dims = Builder(DataType.HALF, "packed"), (1, 2, 40, 16)
    q, k, v = (c.input(dims) for _ in range(3))
    height = c.scalar(cap, rank=4)
    (o,) = c.graph.sdpa(q, k, v, score_mod=lambda graph, s: graph.mul(graph.tanh(graph.div(s, height)), height))
    c.output(o, dims)
    check(c, device)


def test_more_splits_than_blocks_of_keys(device):
    recipe = Recipe(
        batch=2, heads=(2, 1, 1), queries=2, keys=200, lengths=((2, 1), (200, 0)), sink=True, scaling="tensor"
    )
    check(declare(recipe, DataType.FP8_E4M3).c, device, splits=35)


def test_a_split_sum_of_key_gradients_has_the_scales_and_amax_of_the_whole(device):
    recipe = Recipe(True, 2, (2, 1, 1), depth=(40, 16), lengths=((37, 20), (11, 45)), ragged=True, scaling="tensor")
    check(declare(recipe, DataType.FP8_E4M3).c, device, splits=3)


def test_overridden_shapes_serve_another_batch_and_length(device):
    first, other = (
        declare(Recipe(batch=b, queries=n, keys=2 * n, right=0, score_mod=True)).c for b, n in ((3, 90), (2, 21))
    )
    graph, tensors = first.lowered(), other.lowered().tensors
    graph.override_shapes = True
    uids = [uid for uid in (*other.inputs, *other.precisions) if tensors[uid].volume > 1]
    plan = build_for(graph, device).with_shapes(uids, *zip(*((tensors[u].dims, tensors[u].strides) for u in uids)))
    other.check(run_plan(plan, other.inputs), run_plan(build_reference(other.lowered()), other.inputs))


def test_pointwise_ops_on_o_need_no_launch(device):
    c = Builder(DataType.HALF, "packed")
    q, k, v, gate = (c.input((1, 2, 40, 16)) for _ in range(4))
    (o,) = c.graph.sdpa(q, k, v, attn_scale_value=0.25)
    c.output(c.graph.mul(o, c.graph.sigmoid(gate)), (1, 2, 40, 16))
    check(c, device)
    assert len(sources(c.lowered())) == 1


def test_forward_and_backward_in_one_graph_with_a_learned_score_mod(device):
    c, dims = Builder(DataType.FLOAT, "packed"), (2, 2, 40, 16)
    (q, k, v, do), gain = (c.input(dims) for _ in range(4)), c.graph.sigmoid(c.input((1, 2, 1, 40)))
    q = c.graph.tanh(q)

    def gained(graph, x):
        return graph.mul(x, gain)

    o, stats = c.graph.sdpa(q, k, v, outputs=["stats"], score_mod=gained)
    for gradient in c.graph.sdpa_backward(q, k, v, o, do, stats, score_mod=gained, score_mod_bprop=gained):
        c.output(c.graph.relu(gradient), dims)
    check(c, device)


@pytest.mark.parametrize("backward", [False, True])
def test_another_batch_or_length_needs_no_other_code(backward):
    assert sources(shaped(backward)) == sources(shaped(backward, batch=1, length=3001))


def test_the_workspace_is_linear_in_the_length():
    assert build_for(shaped(), HOPPER).plan.workspace_size == 0
    assert build_for(shaped(backward=True), HOPPER).plan.workspace_size <= 8 * (8 * 16 * 2048) + 256


def test_the_total_length_bounds_a_ragged_workspace(device):
    lengths = (3, 100, 0, 17), (5, 5, 5, 5)
    c = declare(Recipe(True, 4, (1, 1, 1), 300, 5, lengths=lengths, ragged=True, sink=True, bias=(1, 1, 1, 5))).c
    c.graph.model.nodes[-1].options["max_total_seq_len_q"] = 120
    assert build_for(c.lowered(), device, {"splits": 1}).plan.workspace_size <= 8 * 304 + 512
    check(c, device, splits=1)


def test_fp8_attention_keeps_its_stores_when_compiled():
    """The interpreter cannot show what Triton's compiler does to nested records."""
    _, source = sources(declare(Recipe(scaling="tensor"), DataType.FP8_E4M3).c.lowered())
    code = compiler.compiled(source, HOPPER.target).asm["ttir"]
    assert (code.count("tt.store"), code.count("tt.atomic_rmw")) == (2, 2)


@pytest.mark.parametrize("depth", [64, pytest.param(32, marks=pytest.mark.slow)])
def test_no_operand_that_a_loop_keeps_in_registers_is_overwritten(depth, tmp_path):
    c = declare(Recipe(backward=True, depth=(depth, depth), scaling="tensor"), DataType.FP8_E4M3).c
    source = next(source for source in sources(c.lowered(), tile_n=depth) if source.name.startswith("sdpa_bwd_dq"))
    (tmp_path / "code").write_bytes(compiler.compiled(source, HOPPER.target).asm["cubin"])
    listing = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-sass", tmp_path / "code"], text=True)
    code = [(int(at, 16), text) for at, text in re.findall(r"/\*(\w{4,5})\*/\s+(?:@\S+ )?(.*?);", listing)]
    jumps = [(int(jump[1], 16), at) for at, text in code if (jump := re.match(r"BRA.*0x(\w+)", text))]
    loops = [[text for at, text in code if start <= at <= end] for start, end in jumps]
    kept, written = set(), set()
    for text in next(loop for loop in loops if "HGMMA" in "".join(loop)):
        if product := re.match(r"HGMMA\S* R\d+, (R\d+)", text):
            kept |= {product[1]} - written
        else:
            written.update(re.findall(r"^\S+ (R\d+),", text))
    assert kept
    assert not kept & written


def test_one_long_decode_is_split_over_the_card():
    c = declare(Recipe(batch=1, heads=(8, 2, 2), queries=1, keys=32768, depth=(8, 8))).c
    attend, merge = build_for(c.lowered(), HOPPER).plan.explain()
    assert 0.8 <= attend.details["programs"] / HOPPER.target.compute_units <= 2
    assert merge.details["programs"] == 8


def test_hidden_blocks_are_not_read(device):
    """A key that were computed and then masked would spread its NaN through the product with V."""
    v = np.random.default_rng(0).standard_normal((1, 1, 640, 16))
    v[:, :, :128] = v[:, :, 256:384] = v[:, :, 512:] = np.nan
    recipe = Recipe(batch=1, heads=(1, 1, 1), queries=16, keys=640, left=497, bottom_right=True, block_mask=True)
    declared = recipe.declare(Builder(DataType.HALF, "packed"), {"v": v, "block_mask": 0b01011})
    got = run_plan(build_for(declared.c.lowered(), device), declared.c.inputs)
    assert np.isfinite(got[declared.outputs["o"].get_uid()]).all()


def test_double_is_refused_by_name():
    with pytest.raises(GraphError, match="DOUBLE"):
        engine.plan_steps(declare(Recipe(), DataType.DOUBLE).c.lowered(), HOPPER, {})
