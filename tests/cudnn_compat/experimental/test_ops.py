"""Each operator against the same thing in plain PyTorch, in float64: the result and every gradient."""

import pytest
import torch
import torch.nn.functional as F

from cudnn_compat import gemm
from cudnn_compat.experimental import ops
from tests.torch_checks import PLACE, check_against


def integers(values, *dims):
    return torch.tensor(values, dtype=torch.int32, device=PLACE).reshape(dims)


def attention(q, k, v, visible=None, scale=None):
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.mT * (scale or q.shape[3] ** -0.5)
    if visible is None:
        return scores.softmax(3) @ v
    rows, columns = (torch.arange(x.shape[2], device=PLACE) for x in (q, k))
    seen = visible(rows[:, None], columns)
    return (scores.masked_fill(~seen, -1e300).softmax(3) * seen) @ v


LENGTHS_Q, LENGTHS_KV = integers([5, 2], 2, 1, 1, 1), integers([3, 7], 2, 1, 1, 1)


def ragged_attention(q, k, v):
    """Takes and gives (tokens, H, D), with room for two sequences of the longest length."""
    q, k, v = (x.unflatten(0, (2, -1)).transpose(1, 2) for x in (q, k, v))
    o = ops.scaled_dot_product_attention(
        *(q, k, v),
        seq_len_q=LENGTHS_Q,
        seq_len_kv=LENGTHS_KV,
        cumulative_seq_len_q=STARTS_Q * q.stride(2),
        cumulative_seq_len_kv=STARTS_KV * k.stride(2),
    )
    return o.transpose(1, 2).flatten(0, 1)


STARTS_Q, STARTS_KV = integers([0, 5, 7], 3, 1, 1, 1), integers([0, 3, 10], 3, 1, 1, 1)


def attention_by_sequence(q, k, v):
    q, k, v = (x.transpose(0, 1)[None] for x in (q, k, v))
    spans = (slice(0, 5), slice(0, 3)), (slice(5, 7), slice(3, 10))
    o = torch.cat([attention(q[:, :, rows], k[:, :, keys], v[:, :, keys]) for rows, keys in spans], 2)
    return F.pad(o, (0, 0, 0, 5))[0].transpose(0, 1)


OFFSETS, EXPERTS = integers([0, 2, 2, 3, 5, 5], 6, 1, 1), [0, 0, 2, 0, 0, 2]
INDEX, KS = integers([2, 0, 1, 0, 2, 1], 1, 6, 1), integers([0, 1, 1, 0, 1, 0], 1, 6, 1)


def grouped(token, weight):
    return torch.einsum("brk,rkn->brn", token, weight[EXPERTS])


def swiglu_by_expert(x, *weights):
    """The last row belongs to no expert."""
    gate, up, down = (weight[[0, 0, 2, 2, 2, 2]] for weight in weights)
    rows = x[0, :6, :, None]
    return F.pad((down @ (F.silu(gate @ rows) * (up @ rows))).permute(2, 0, 1), (0, 0, 0, 1))


def bounded(x, bound):
    return bound * (x / bound).tanh()


QKV = (2, 2, 6, 16), (2, 2, 7, 16), (2, 2, 7, 8)
CALLS = {
    "attention": (ops.scaled_dot_product_attention, attention, QKV),
    "causal_grouped_attention": (
        lambda *qkv: ops.scaled_dot_product_attention(*qkv, is_causal=True, scale=0.3, enable_gqa=True),
        lambda *qkv: attention(*qkv, lambda row, column: column <= row, 0.3),
        ((2, 4, 6, 16), *QKV[1:]),
    ),
    "banded_attention": (
        lambda *qkv: ops.scaled_dot_product_attention(*qkv, diagonal_alignment=1, left_bound=2, right_bound=1),
        lambda *qkv: attention(*qkv, lambda row, column: (column >= row) & (column <= row + 2)),
        QKV,
    ),
    "attention_with_a_bool_mask": (
        lambda *qkv: ops.scaled_dot_product_attention(*qkv, torch.arange(7, device=PLACE) % 3 != 1, is_causal=True),
        lambda *qkv: attention(*qkv, lambda row, column: (column % 3 != 1) & (column <= row)),
        QKV,
    ),
    "attention_with_a_learned_bias": (
        ops.scaled_dot_product_attention,
        lambda q, k, v, bias: (q @ k.mT / 4 + bias).softmax(3) @ v,
        (*QKV, (2, 6, 7)),
    ),
    "padded_attention": (
        lambda *qkv: ops.scaled_dot_product_attention(*qkv, seq_len_q=LENGTHS_Q, seq_len_kv=LENGTHS_KV),
        lambda *qkv: attention(*qkv, lambda row, column: (row < LENGTHS_Q) & (column < LENGTHS_KV)),
        QKV,
    ),
    "attention_with_key_lengths_only": (
        lambda *qkv: ops.scaled_dot_product_attention(*qkv, seq_len_kv=LENGTHS_KV),
        lambda *qkv: attention(*qkv, lambda row, column: column < LENGTHS_KV),
        QKV,
    ),
    "ragged_attention": (ragged_attention, attention_by_sequence, ((12, 2, 16), (14, 2, 16), (14, 2, 8))),
    "moe": (lambda x, w: ops.moe_grouped_matmul(x, w, OFFSETS), grouped, ((1, 6, 8), (3, 8, 5))),
    "moe_gather": (
        lambda x, w: ops.moe_grouped_matmul(x, w, OFFSETS, INDEX, mode="gather"),
        lambda x, w: grouped(x[:, [2, 0, 1, 0, 2, 1]], w),
        ((1, 3, 8), (3, 8, 5)),
    ),
    "moe_scatter": (
        lambda x, w: ops.moe_grouped_matmul(x, w, OFFSETS, INDEX, KS, "scatter", 2),
        lambda x, w: grouped(x, w)[:, [3, 1, 5, 2, 0, 4]],
        ((1, 6, 8), (3, 8, 5)),
    ),
    "swiglu_mlp": (
        ops.swiglu_mlp,
        lambda x, gate, up, down: (F.silu(x @ gate.T) * (x @ up.T)) @ down.T,
        ((2, 3, 8), (12, 8), (12, 8), (8, 12)),
    ),
    "situ_mlp": (
        lambda *inputs: gemm.situ_mlp(*inputs, beta=2.0, linear_beta=3.0),
        lambda x, gate, up, down: (bounded(x @ gate.T, 2) * (x @ gate.T).sigmoid() * bounded(x @ up.T, 3)) @ down.T,
        ((2, 3, 8), (12, 8), (12, 8), (8, 12)),
    ),
    "swiglu_moe": (
        lambda *inputs: gemm.swiglu_moe(*inputs, integers([0, 2, 2, 6], 4)),
        swiglu_by_expert,
        ((1, 7, 8), (3, 12, 8), (3, 12, 8), (3, 8, 12)),
    ),
    "rms_norm": (ops.rms_norm, lambda x, w: F.rms_norm(x, (9,), w, 1e-5), ((2, 3, 9), (9,))),
    "rms_norm_with_bias": (
        lambda x, w, b: ops.rms_norm(x, w, b, 0.5),
        lambda x, w, b: F.rms_norm(x, (9,), w, 0.5) + b,
        ((1, 9), (9,), (9,)),
    ),
    "layer_norm": (
        lambda x, w, b: ops.layer_norm(x, (3, 9), w, b),
        lambda x, w, b: F.layer_norm(x, (3, 9), w, b),
        ((4, 3, 9), (3, 9), (3, 9)),
    ),
    "bare_layer_norm": (lambda x: ops.layer_norm(x, [9]), lambda x: F.layer_norm(x, [9]), ((5, 9),)),
    "layer_norm_of_one_column": (lambda x: ops.layer_norm(x, [1]), lambda x: F.layer_norm(x, [1]), ((5, 1),)),
    "layer_norm_of_no_rows": (
        lambda x, w: ops.layer_norm(x, [9], w),
        lambda x, w: F.layer_norm(x, [9], w),
        ((0, 9), (9,)),
    ),
}


def check(name, wrap=lambda function: function, dtype=torch.float32):
    ours, theirs, shapes = CALLS[name]
    check_against(wrap(ours), theirs, shapes, dtype)


@pytest.mark.parametrize("name", CALLS)
def test_agrees_with_torch(name):
    check(name)


@pytest.mark.parametrize("name", ["attention", "moe", "swiglu_mlp", "rms_norm", "layer_norm"])
def test_bfloat16(name):
    check(name, dtype=torch.bfloat16)


@pytest.mark.parametrize("name", ["ragged_attention", "moe_gather", "moe_scatter", "situ_mlp", "layer_norm"])
def test_compiles_as_one_graph(name):
    check(name, torch.compile(fullgraph=True, backend="aot_eager"))


@pytest.mark.parametrize(
    "name", ["attention_with_a_learned_bias", "moe_scatter", "swiglu_mlp", "situ_mlp", "rms_norm", "layer_norm"]
)
@pytest.mark.parametrize("way", ["vmap", "is_grads_batched"])
def test_gradients_can_be_batched(name, way):
    ours, theirs, shapes = CALLS[name]
    torch.manual_seed(0)
    inputs = [torch.randn(shape, device=PLACE, requires_grad=True) for shape in shapes]
    result = ours(*inputs)
    rows = torch.randn(3, *result.shape, device=PLACE)
    if way == "vmap":
        got = torch.vmap(lambda row: torch.autograd.grad(result, inputs, row, retain_graph=True))(rows)
    else:
        got = torch.autograd.grad(result, inputs, rows, is_grads_batched=True)
    want = [torch.stack(each) for each in zip(*(torch.autograd.grad(theirs(*inputs), inputs, row) for row in rows))]
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)


@pytest.mark.slow
def test_compiles_with_inductor_for_any_length():
    check("causal_grouped_attention", torch.compile(fullgraph=True, dynamic=True))


X = torch.zeros(1, 2, 4, 8)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: ops.scaled_dot_product_attention(X, X, X, attn_mask=X), ValueError, "attn_mask.*broadcast"),
        (lambda: ops.scaled_dot_product_attention(X, X, X, dropout_p=1.5), ValueError, "dropout_p"),
        (lambda: ops.scaled_dot_product_attention(X, X[:, :1], X[:, :1]), ValueError, "enable_gqa"),
        (lambda: ops.scaled_dot_product_attention(X, X, X, diagonal_alignment=2), ValueError, "diagonal_alignment"),
        (lambda: ops.scaled_dot_product_attention(X[0], X, X), ValueError, r"\(B, H, S, D\)"),
        (lambda: ops.moe_grouped_matmul(X[0], X[0], OFFSETS, mode="sum"), ValueError, "'sum'"),
        (lambda: ops.moe_grouped_matmul(X[0], X[0], OFFSETS, INDEX, mode="scatter"), ValueError, "token_ks"),
        (lambda: ops.swiglu_mlp(X, X[0, 0], X[0, 0], X[0, 0]), ValueError, r"\(H, I\)"),
        (lambda: ops.rms_norm(X, X[0, 0]), ValueError, "weight must be"),
        (lambda: ops.layer_norm(X, [4]), ValueError, "last dims"),
    ],
)
def test_bad_arguments_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call()
