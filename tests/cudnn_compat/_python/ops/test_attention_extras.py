"""Attention's keywords of 1.35, against the definition in float64."""

import math

import ml_dtypes
import numpy as np
import pytest

import cudnn_compat as cudnn
from tests.cudnn_compat.face_graphs import FLOAT, new_graph, normal

B, H, S, D = 2, 2, 40, 32
SCALE = 0.2
TYPES = cudnn.data_type


def attend(q, k, v, bias=0.0, shown=True):
    scores = np.where(shown, SCALE * q.astype(float) @ k.astype(float).mT + bias, -np.inf)
    weights = np.exp(scores)
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300) @ v.astype(float)


def run_sdpa(run, arrays, method="sdpa", **options):
    graph = new_graph()
    tensors = {key: graph.tensor(array.shape, data_type=array.dtype) for key, array in arrays.items()}
    o = getattr(graph, method)(**tensors, generate_stats=False, **({"attn_scale": SCALE} | options))[0]
    return run(graph, {tensors[key]: array for key, array in arrays.items()}, o)[0]


def qkv(dtype=np.float32):
    return {port: normal(B, H, S, D, seed=seed).astype(dtype) for seed, port in enumerate("qkv")}


def test_a_boolean_kv_mask_hides_keys_whatever_they_hold(run):
    arrays, shown, bias = qkv(), normal(B, 1, 1, S) > 0, normal(1, H, S, S)
    shown[1] = False
    want = attend(**arrays, bias=bias, shown=shown)
    arrays["k"] = np.where(shown.mT, arrays["k"], np.float32(np.nan))
    np.testing.assert_allclose(run_sdpa(run, arrays | {"kv_mask": shown, "bias": bias}), want, atol=2e-5)


@pytest.mark.parametrize("has_bias", [False, True])
def test_a_float_kv_mask_is_added_to_the_scores(run, has_bias):
    extra = {"kv_mask": normal(1, 1, 1, S)} | ({"bias": normal(B, 1, S, S)} if has_bias else {})
    np.testing.assert_allclose(run_sdpa(run, qkv() | extra), attend(**qkv(), bias=sum(extra.values())), atol=2e-5)


@pytest.mark.parametrize("scale_dims", [(1, 1, 1, 1), (B, H, S, 1)], ids=["tensor", "token"])
def test_fp8_keys_and_values_are_descaled_under_16_bit_queries(run, scale_dims):
    q, (_, k, v) = qkv(np.float16)["q"], qkv(ml_dtypes.float8_e4m3fn).values()
    descale_k, descale_v = (0.5 + abs(normal(*scale_dims, seed=seed)) / 4 for seed in (5, 6))
    got = run_sdpa(run, {"q": q, "k": k, "v": v, "descale_k": descale_k, "descale_v": descale_v})
    np.testing.assert_allclose(got, attend(q, k.astype(float) * descale_k, v.astype(float) * descale_v), atol=3e-3)


def test_fp4_keys_and_values_have_block_scales_and_host_scalars(run):
    q, (_, k, v) = qkv(ml_dtypes.bfloat16)["q"], qkv(ml_dtypes.float4_e2m1fn).values()
    blocks = [(0.5 + abs(normal(B, H, S, D // 16, seed=seed))).astype(ml_dtypes.float8_e4m3fn) for seed in (5, 6)]
    arrays = {"q": q, "k": k, "v": v, "block_descale_k": blocks[0], "block_descale_v": blocks[1]}
    got = run_sdpa(run, arrays, descale_k=cudnn.tensor(0.5), descale_v=cudnn.tensor(0.25))
    k, v = (each.astype(float) * scales.astype(float).repeat(16, -1) for each, scales in zip((k, v), blocks))
    np.testing.assert_allclose(got, attend(q, k * 0.5, v * 0.25), atol=5e-3)


def test_a_prefolded_scale_is_not_applied_again(run):
    folded = qkv() | {"q": qkv()["q"] * np.float32(SCALE * math.log2(math.e))}
    got = run_sdpa(run, folded, attn_scale=None, attn_scale_prefolded=True, softmax_precision=FLOAT)
    np.testing.assert_allclose(got, attend(**qkv()), atol=2e-5)


def test_a_causal_mask_can_leave_out_the_querys_own_block(run):
    arrays, (row, column) = qkv(ml_dtypes.float8_e4m3fn), np.indices((S, S))
    ones = {"q": (B, H, S, 1), "k": (B, H, S, 1), "v": (B, H, 2, D)}
    scales = {f"descale_{port}": np.ones(dims, ml_dtypes.float8_e8m0fnu) for port, dims in ones.items()}
    got = run_sdpa(run, arrays | scales, "sdpa_mxfp8", use_causal_mask=True, causal_exclude_own_block=16)
    np.testing.assert_allclose(got, attend(**arrays, shown=column < row // 16 * 16), atol=2e-2)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"kv_mask": TYPES.INT32}, ValueError, "kv_mask is of type INT32"),
        ({"attn_scale": 0.5, "attn_scale_prefolded": True}, ValueError, "attn_scale must not be set"),
        ({"softmax_precision": TYPES.DOUBLE}, ValueError, "softmax_precision must be FLOAT or HALF"),
        ({"block_descale_v_layout": "token_swizzle_4"}, cudnn.cudnnGraphNotSupportedError, "block_descale_v_layout"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name_and_adds_no_node(options, error, message):
    graph = new_graph()
    x = graph.tensor([B, H, S, D])
    mask = graph.tensor([1, 1, 1, S], data_type=options.get("kv_mask"))
    with pytest.raises(error, match=message):
        graph.sdpa(x, x, x, generate_stats=False, bias=mask, **(options | {"kv_mask": mask}))
    assert graph.nodes == []
