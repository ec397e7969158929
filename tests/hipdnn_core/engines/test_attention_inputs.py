"""Inputs on which other attention libraries have failed, on both engines."""

import ml_dtypes
import numpy as np
import pytest
import torch

from hipdnn_core import DataType, DeviceKind, GraphError, find_device
from hipdnn_core.testing import build_for, run_plan
from hipdnn_core.testing.cases import Builder
from hipdnn_core.testing.cases.attention_recipe import Recipe
from tests.attention_oracle import assert_near, torch_results

both_ways = pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])


@pytest.fixture(params=["reference", "kernels"])
def any_device(request, device):
    return find_device("cpu") if request.param == "reference" else device


def declare(recipe, dtype=DataType.FLOAT, **given):
    return recipe.declare(Builder(dtype, "packed"), given)


def checked(device, declared, tolerance=2e-5, skew=0):
    """The outputs by name, once they agree with PyTorch."""
    c = declared.c
    got = run_plan(build_for(c.lowered(), device), c.inputs, skew)
    assert_near(got, torch_results(declared, got), tolerance)
    return {name: got[tensor.get_uid()].astype(np.float64) for name, tensor in declared.outputs.items()}


def tensor_named(declared, port):
    return declared.c.graph.model.nodes[-1][port]


@pytest.mark.parametrize("length", [64, 192, 70])
def test_gradients_are_finite_where_exp_of_the_stats_underflows(any_device, length):
    keys = -4 + 0.05 * np.random.default_rng(0).standard_normal((1, 1, length, 64))
    recipe = Recipe(True, 1, (1, 1, 1), length, length, (64, 64), scale=1 / 8)
    declared = declare(recipe, DataType.BFLOAT16, q=4.0, k=keys)
    assert declared.data["stats"].max() < -88
    got = run_plan(build_for(declared.c.lowered(), any_device), declared.c.inputs)
    want, dq = torch_results(declared, got), declared.outputs["dq"].get_uid()
    # The keys' common part cancels in dQ, but for a kernel's rounding of dS: 2^-9 sum(|dS|) |K| scale at most.
    drift = (got[dq].astype(np.float64) - want[dq]).mean(-1, keepdims=True)
    assert np.abs(drift).max() < 2**-9 * 8 * 4 / 8
    assert_near(got, want | {dq: want[dq] + drift}, 1.6e-2)


def huge_scores(backward, dtype, size, queries=256, **options):
    """Also the key that each query picks, by far."""
    random = np.random.default_rng(0)
    q, k = (size * random.uniform(-1.7, 1.7, (1, 2, length, 64)) for length in (queries, 256))
    recipe = Recipe(backward, 1, (2, 2, 2), queries, 256, (64, 64), **{"scale": 0.125} | options)
    declared = declare(recipe, dtype, q=q, k=k)
    scores = declared.data["q"].astype(np.float64) @ declared.data["k"].astype(np.float64).mT
    return declared, np.eye(256)[(scores * recipe.scale).argmax(-1)]


def outputs_of(declared, device, **knobs):
    plan = build_for(declared.c.lowered(), device, knobs if device.kind is not DeviceKind.CPU else {})
    got = run_plan(plan, declared.c.inputs)
    return {name: got[tensor.get_uid()].astype(np.float64) for name, tensor in declared.outputs.items()}


HUGE = [(DataType.HALF, 2e4), (DataType.BFLOAT16, 1e5), (DataType.BFLOAT16, 1e15), (DataType.FLOAT, 1e5)]


@pytest.mark.parametrize(("dtype", "size"), HUGE)
@pytest.mark.parametrize(("queries", "splits", "scale"), [(256, 0, 0.125), (1, 3, 0.11), (40, 0, -0.11)])
def test_huge_scores_give_the_one_hot_softmax(any_device, dtype, size, queries, splits, scale):
    declared, picks = huge_scores(False, dtype, size, queries, scale=scale)
    got, (q, k, v) = outputs_of(declared, any_device, splits=splits), (declared.data[name] for name in "qkv")
    np.testing.assert_allclose(got["o"], picks @ v, rtol=2**-7)
    np.testing.assert_allclose(got["stats"], scale * np.sum(q * (picks @ k), -1, keepdims=True), rtol=1e-5)


@pytest.mark.parametrize(("dtype", "size"), [*HUGE[:2], HUGE[3], (DataType.HALF, 500)])
@pytest.mark.parametrize("scale", [0.125, -0.11])
def test_huge_scores_pass_do_to_the_one_key(any_device, dtype, size, scale):
    declared, picks = huge_scores(True, dtype, size, 70, scale=scale)
    got = outputs_of(declared, any_device)
    np.testing.assert_allclose(got["dv"], picks.mT @ declared.data["dO"], rtol=2**-7, atol=1e-6)
    # They are 0, but for float32's rounding of dP - delta, times the size of Q or K.
    assert max(np.abs(got[name]).max() for name in ("dq", "dk")) < 1e-5 * size


@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (1, 9), (2, 2)])
def test_the_smallest_backward(any_device, queries, keys):
    checked(any_device, declare(Recipe(True, 1, (1, 1, 1), queries, keys)))


@both_ways
@pytest.mark.parametrize("ragged", [False, True])
def test_empty_sequences_give_zeros(any_device, backward, ragged):
    declared = declare(Recipe(backward, 3, (1, 1, 1), 3, 5, lengths=((3, 2, 0), (4, 0, 5)), ragged=ragged))
    got = checked(any_device, declared)
    rows = got["dq" if backward else "o"].reshape(-1, 16)
    assert rows[:3].all()
    assert not rows[3:5].any()


@both_ways
def test_a_row_whose_bias_hides_every_key_is_zero(any_device, backward):
    bias = np.zeros((1, 1, 4, 45))
    bias[:, :, 2] = -np.inf
    got = checked(any_device, declare(Recipe(backward, queries=4, bias=bias.shape), bias=bias))
    assert not got["dq" if backward else "o"][:, :, 2].any()


@pytest.mark.parametrize("dtype", [DataType.FLOAT, DataType.BFLOAT16])
def test_a_row_whose_bias_is_the_lowest_number_is_the_mean_of_v(any_device, dtype):
    bias = np.zeros((1, 1, 4, 45))
    bias[:, :, 1] = ml_dtypes.finfo(dtype.numpy).min
    declared = declare(Recipe(queries=4, bias=bias.shape), dtype, bias=bias)
    got = checked(any_device, declared, 1.6e-2)
    np.testing.assert_allclose(got["o"][:, :, 1], declared.data["v"].mean(2), atol=2e-3)


@both_ways
@pytest.mark.parametrize(
    "sizes",
    [{"batch": 0}, {"heads": (0, 1, 1)}, {"queries": 0}, {"keys": 0}, {"depth": (0, 8)}, {"depth": (8, 0)}],
    ids=str,
)
def test_a_dim_of_zero(any_device, backward, sizes):
    checked(any_device, declare(Recipe(backward, sink=True, **sizes)))


def test_a_batch_beyond_one_grid_axis(any_device):
    batch = 5 if any_device.kind is DeviceKind.INTERPRETER else 65536
    checked(any_device, declare(Recipe(batch=batch, heads=(1, 1, 1), queries=1, keys=3, depth=(8, 8))))


@pytest.mark.parametrize("strides", [(0, 0, 0, 0), (1, 2, 4, 148)])
def test_the_output_gradient_may_have_any_strides(any_device, strides):
    declared = declare(Recipe(backward=True), **({} if any(strides) else {"dO": 0.5}))
    tensor_named(declared, "do").set_stride(strides)
    checked(any_device, declared)


def test_bottom_right_with_more_queries_than_keys(any_device):
    declared = declare(Recipe(queries=4, keys=2, right=0, bottom_right=True))
    o = checked(any_device, declared)["o"]
    assert not o[:, :, :2].any()
    np.testing.assert_allclose(o[:, :, 2], declared.data["v"][:, :, 0], rtol=1e-6)


@both_ways
def test_a_bottom_right_band_that_whole_blocks_of_queries_miss(any_device, backward):
    band = {"left": 8, "right": 8, "bottom_right": True, "alibi": True}
    results = checked(any_device, declare(Recipe(backward, 1, (2, 2, 2), 300, 32, **band)))
    rows = results["dq" if backward else "o"]
    assert not rows[:, :, :260].any() and rows[:, :, 261:].any(-1).all()


@pytest.mark.parametrize("dims", [(4, 1, 1, 32), (4, 4, 32, 32), (1, 1, 32, 32), (1, 4, 32, 1), (32, 32)], ids=str)
def test_dbias_is_summed_over_the_broadcast_dims(any_device, dims):
    checked(any_device, declare(Recipe(True, 4, (4, 4, 4), 32, 32, bias=dims, sink=True)))


@both_ways
@pytest.mark.parametrize("skew", [1, 2, 3])
def test_misaligned_buffers(any_device, backward, skew):
    checked(any_device, declare(Recipe(backward, batch=1, depth=(64, 64), scale=1 / 8), DataType.HALF), 2e-3, skew)


def test_ragged_offsets_with_a_multiplier(any_device):
    declared = declare(Recipe(lengths=((37, 20), (11, 45)), ragged=True))
    for port in ("q", "k", "v", "o"):
        tensor = tensor_named(declared, port).set_ragged_offset_multiplier(32)
        declared.c.inputs[tensor.get_ragged_offset().get_uid()] //= 32
    checked(any_device, declared)


@pytest.mark.parametrize("tokens_first", [False, True])
def test_ragged_offsets_alone_give_the_lengths(any_device, tokens_first):
    declared = declare(Recipe(heads=(4, 2, 2), lengths=((37, 20), (11, 45)), ragged=True, right=0, bottom_right=True))
    node = declared.c.graph.model.nodes[-1]
    del node.inputs["seq_len_q"], node.inputs["seq_len_kv"]
    for tensor in (*node.inputs.values(), *node.outputs.values()) if tokens_first else ():
        tensor.dims, tensor.strides = (tuple(x[axis] for axis in (0, 2, 1, 3)) for x in (tensor.dims, tensor.strides))
    checked(any_device, declared)


def test_lengths_and_pages_out_of_range_stay_inside_the_buffers(any_device):
    declared = declare(Recipe(lengths=((37, 0), (45, 45)), page=16, row_outputs=()))
    inputs = declared.c.inputs
    inputs[tensor_named(declared, "seq_len_q").get_uid()][:, 0, 0, 0] = 10**9, -3
    inputs[tensor_named(declared, "page_table_k").get_uid()][1] = 10**9
    inputs[tensor_named(declared, "page_table_v").get_uid()][1] = -(10**9)
    checked(any_device, declared)


@pytest.mark.parametrize("paged", [False, True])
def test_an_offset_past_32_bits_reads_as_a_compact_copy(any_device, paged):
    c, dims, far = Builder(DataType.HALF, "packed"), (3, 1, 4, 8), (2**30 + 64, 32, 8, 1)
    x, pages = c.input(dims, strides=far), [2, 0, 1] if paged else [0, 1, 2]
    table = c.input((3, 1, 1, 1), DataType.INT32, np.reshape(pages, (3, 1, 1, 1)))
    tables = {f"page_table_{name}": table for name in "kv" if paged}
    (o,) = c.graph.sdpa(x, x, x, attn_scale_value=8**-0.5, **tables)
    c.output(o, dims, strides=far)
    compact, numbers = (
        torch.from_numpy(c.inputs[uid]).to("cpu" if any_device.ordinal < 0 else "cuda") for uid in (1, 2)
    )
    # Memory that is never touched costs nothing.
    given, got = (compact.new_empty(2**31 + 256).as_strided(dims, far) for _ in range(2))
    buffers = {1: given.copy_(compact), 3: got.fill_(np.nan)} | ({2: numbers} if paged else {})
    build_for(c.lowered(), any_device).run(buffers, None, any_device, 0)
    want = torch.nn.functional.scaled_dot_product_attention(compact.double(), *[compact[pages].double()] * 2)
    torch.testing.assert_close(got.double(), want, atol=2e-3, rtol=2e-3)


def wide_mxfp8():
    recipe = Recipe(batch=2, heads=(3, 3, 3), queries=2, keys=160, depth=(32, 192), scaling="block", row_outputs=())
    declared = declare(recipe, DataType.FP8_E4M3, q=0.0, v=1.0)
    return declared, tensor_named(declared, "descale_v")


def test_scales_along_the_sequence_are_tiled_across_all_heads(any_device):
    """Every key weighs the same and V is 1, so O is the mean of a row's five scales. One of all is 2^4, the rest 1."""
    (declared, scales), (batch, head, row, block) = wide_mxfp8(), (1, 0, 170, 4)
    column, columns = (batch * 3 + head) * 8 + block, 2 * 3 * 8
    stored = np.ones(scales.volume)
    stored[row // 128 * 128 * columns + column // 4 * 512 + row % 32 * 16 + row % 128 // 32 * 4 + column % 4] = 16
    c, want = declared.c, np.ones((2, 3, 2, 192))
    c.inputs[scales.get_uid()] = stored.reshape(2, 3, 256, 8).mT.astype(ml_dtypes.float8_e8m0fnu)
    want[batch, head, :, row] = (4 + 16) / 5
    got = run_plan(build_for(c.lowered(), any_device), c.inputs)[declared.outputs["o"].get_uid()]
    np.testing.assert_allclose(got.astype(np.float64), want, rtol=1e-3)


def test_scales_that_are_tiled_across_heads_must_have_no_gaps():
    declared, scales = wide_mxfp8()
    scales.set_stride([3 * 4096, 4096, 1, 8])
    with pytest.raises(GraphError, match=r"descale_v .* must be \[6144, 2048\], not \[12288, 4096\]"):
        declared.c.lowered()
