"""Shape rules and refusals of block scaling, grouped matmul, RoPE and rng, through NVIDIA's Python API."""

import pytest

import cudnn_compat as cudnn
from hipdnn_core import RngDistribution, packed_strides

TYPES, MODES, TILED = cudnn.data_type, cudnn.moe_grouped_matmul_mode, cudnn.tensor_reordering.F8_128x4


@pytest.fixture
def g():
    return cudnn.pygraph("graph", TYPES.FLOAT, TYPES.FLOAT, TYPES.FLOAT)


def t(g, *dims, order=None):
    return g.tensor(dims, packed_strides(dims, order), name="given")


def ints(g, *dims):
    return t(g, *dims).set_data_type(TYPES.INT32)


def quantize(g, *arguments, x=(2, 64, 96), types=(TYPES.FP8_E4M3, TYPES.FP8_E8M0), **options):
    return [
        each.set_data_type(dtype) for each, dtype in zip(g.block_scale_quantize(t(g, *x), *arguments, **options), types)
    ]


def moe(g, offsets=3, **options):
    return g.moe_grouped_matmul(t(g, 1, 6, 8), t(g, 3, 8, 5), ints(g, offsets, 1, 1), **options)


def routes(g, rows=6):
    return {"token_index": ints(g, 1, rows, 1), "token_ks": ints(g, 1, rows, 1)}


def rng(g, distribution="UNIFORM", **options):
    return g._add(
        "rng", "", distribution=RngDistribution[distribution], **{"seed_value": 1, "dim": (2, 3, 4)} | options
    )["y"]


@pytest.mark.parametrize(
    ("declare", "dims", "strides"),
    [
        (lambda g: quantize(g, 32)[1], [2, 64, 3], [192, 3, 1]),
        (lambda g: quantize(g, 40, -2)[1], [2, 2, 96], [192, 96, 1]),
        (lambda g: quantize(g, 32, 1, transpose=True)[0], [2, 64, 96], [64, 1, 128]),
        (lambda g: quantize(g, 32, 1, transpose=True)[1], [2, 2, 96], [2, 1, 4]),
        (lambda g: quantize(g, 32)[1].set_reordering_type(TILED), [2, 128, 4], [512, 4, 1]),
        (lambda g: quantize(g, 32, 1)[1].set_reordering_type(TILED), [2, 4, 128], [512, 1, 4]),
        (lambda g: g.block_scale_dequantize(t(g, 4, 8, order=(1, 0)), t(g, 4, 2), [4]), [4, 8], [1, 4]),
        (lambda g: moe(g, 7), [1, 6, 5], [30, 5, 1]),
        (lambda g: moe(g, mode=MODES.GATHER, token_index=ints(g, 1, 12, 1)), [1, 12, 5], [60, 5, 1]),
        (lambda g: moe(g, mode=MODES.COMBINE, top_k=2, top_k_scores=t(g, 1, 4, 2), **routes(g)), [1, 4, 5], [20, 5, 1]),
        (lambda g: g.moe_grouped_matmul_bwd(t(g, 1, 6, 5), t(g, 1, 6, 8), ints(g, 3, 1, 1)), [3, 8, 5], [40, 1, 8]),
        (lambda g: g.rope(t(g, 1, 2, 3, 4, order=(0, 2, 1, 3)), t(g, 5, 1, 1, 4)), [1, 2, 3, 4], [24, 4, 8, 1]),
        (lambda g: g.rope(g.tensor((2, 3, 4), (0, 4, 1)), t(g, 3, 2)), [2, 3, 4], [1, 8, 2]),
        (rng, [2, 3, 4], [12, 1, 3]),
    ],
)
def test_infers_dims_and_strides(g, declare, dims, strides):
    result = declare(g)
    g.validate()
    assert (result.get_dim(), result.get_stride()) == (dims, strides)


def dequantize(g, scale, blocks=(1, 32)):
    return g.block_scale_dequantize(t(g, 2, 64, 96), scale, blocks)


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda g: quantize(g, 0), "block_size must be positive"),
        (lambda g: quantize(g, 32, 3), "has no axis 3"),
        (lambda g: quantize(g, 32, types=(TYPES.FLOAT, TYPES.FLOAT)), "at most 16 bits"),
        (lambda g: quantize(g, 32, types=(TYPES.INT8, TYPES.UINT8)), "must be a float"),
        (lambda g: quantize(g, 32, 0)[1].set_reordering_type(TILED), "last two dims"),
        (lambda g: dequantize(g, t(g, 2, 64, 2)), r"needs scales of dims \[2, 64, 3\]"),
        (lambda g: dequantize(g, t(g, 2, 64, 3), [1, 1, 1, 32]), "1 to 3 positive sizes"),
        (lambda g: dequantize(g, t(g, 2, 64, 3).set_reordering_type(TILED)), r"\[2, 128, 4\] in the F8_128x4 order"),
        (lambda g: dequantize(g, t(g, 2, 128, 4, order=(1, 2, 0)).set_reordering_type(TILED)), "must be packed"),
        (lambda g: moe(g, 5), "a multiple of 3 entries"),
        (lambda g: moe(g, mode=MODES.GATHER), "GATHER needs token_index"),
        (lambda g: moe(g, mode=MODES.SCATTER, **routes(g)), "top_k of at least 1"),
        (lambda g: moe(g, mode=MODES.SCATTER, top_k=4, **routes(g)), "multiple of top_k"),
        (lambda g: moe(g, mode=MODES.SCATTER, top_k=2, **routes(g, 4)), r"of dims \[1, 6, 1\]"),
        (lambda g: moe(g, top_k_scores=t(g, 1, 3, 2)), "belongs to mode COMBINE"),
        (lambda g: g.moe_grouped_matmul_bwd(t(g, 1, 6, 5), t(g, 1, 7, 8), ints(g, 3, 1, 1)), "same number of rows"),
        (lambda g: g.rope(t(g, 1, 2, 3, 8), t(g, 2, 1, 1, 8)), "3 or more"),
        (lambda g: g.rope(t(g, 1, 2, 3, 8), t(g, 3, 1, 1, 5), rope_dim=5), "must be even"),
        (lambda g: g.rope(t(g, 1, 2, 3, 8), t(g, 3, 1, 1, 10), rope_dim=10), "lie within"),
        (lambda g: rng(g, "BERNOULLI", bernoulli_probability=1.5), "from 0 to 1"),
        (lambda g: rng(g, seed_value=None), "needs a seed"),
        (lambda g: rng(g, dim=()), "needs dims"),
        (lambda g: rng(g, offset=t(g, 1)), "one INT64"),
    ],
)
def test_names_the_broken_rule(g, declare, words):
    declare(g)
    with pytest.raises(ValueError, match=words):
        g.validate()


@pytest.mark.parametrize(
    "declare",
    [
        lambda g: g.relu(t(g, 2, 128, 4).set_reordering_type(TILED)),
        lambda g: dequantize(g, t(g, 2, 64, 3).set_reordering_type(cudnn.tensor_reordering.F16x16)),
    ],
)
def test_refuses_an_order_that_the_port_does_not_have(g, declare):
    declare(g).set_output(True)
    with pytest.raises(cudnn.cudnnGraphNotSupportedError, match=r"'given'.*reordering F(8_128x4|16x16)"):
        g.build([cudnn.heur_mode.A])
