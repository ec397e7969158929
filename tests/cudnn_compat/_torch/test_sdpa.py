"""`cudnn.sdpa_torch` and `torch.ops.cudnn.*` against plain PyTorch in float64."""

import pytest
import torch
import torch.nn.functional as F

import cudnn_compat as cudnn
from cudnn_compat.ops import norm
from tests.torch_checks import PLACE, assert_all_close, check_against, randn

sdpa = cudnn.sdpa_torch
QKV = (2, 4, 6, 16), (2, 2, 9, 16), (2, 2, 9, 8)
PACKED = (8, 4, 16), (11, 2, 16), (11, 2, 8)
SPANS = (slice(0, 3), slice(0, 4)), (slice(3, 8), slice(4, 11))


def integers(*values):
    return torch.tensor(values, dtype=torch.int32, device=PLACE)


PACKING = {"cu_seqlens_q": integers(0, 3, 8), "cu_seqlens_kv": integers(0, 4, 11)}
PACKING |= {"max_seqlen_q": 5, "max_seqlen_kv": 16}
SEEN_KEYS = torch.arange(18, device=PLACE).reshape(2, 1, 1, 9) % 4 != 1
LENGTHS_Q, LENGTHS_KV = integers(4, 6), integers(9, 5)


def by_hand(q, k, v, seen=lambda row, column: column >= 0, bias=0, sinks=None):
    """O and the LSE."""
    k, v = (x.repeat_interleave(2, -3) for x in (k, v))
    visible = seen(torch.arange(q.shape[-2], device=PLACE)[:, None], torch.arange(k.shape[-2], device=PLACE))
    weights = (q @ k.mT / 4 + bias).exp() * visible
    total = weights.sum(-1, keepdim=True) + (1e-100 if sinks is None else sinks[:, None, None].exp())
    return weights @ v / total, total.log()


def causal_by_sequence(q, k, v):
    """With the diagonal at the bottom right."""
    parts = []
    for rows, keys in SPANS:
        shift = len(k[keys]) - len(q[rows])
        operands = (x.transpose(0, 1) for x in (q[rows], k[keys], v[keys]))
        parts.append(by_hand(*operands, lambda row, column, shift=shift: column <= row + shift))
    return [torch.cat(each, 1).transpose(0, 1) for each in zip(*parts)]


def packed(q, k, v, **options):
    return sdpa(q, k, v, is_causal=True, causal_bottom_right=True, **PACKING, **options)


FORMS = {
    "window": (
        lambda *qkv: sdpa(*qkv, window_left=2, window_right=1),
        lambda *qkv: by_hand(*qkv, lambda row, column: (column > row - 2) & (column <= row + 1)),
        QKV,
    ),
    "sinks": (
        lambda q, k, v, sinks: sdpa(q, k, v, sinks=sinks),
        lambda q, k, v, sinks: by_hand(q, k, v, sinks=sinks),
        (*QKV, (4,)),
    ),
    "bias": (
        lambda q, k, v, bias: sdpa(q, k, v, bias=bias),
        lambda q, k, v, bias: by_hand(q, k, v, bias=bias),
        (*QKV, (1, 4, 6, 9)),
    ),
    "kv_mask": (lambda *qkv: sdpa(*qkv, kv_mask=SEEN_KEYS), lambda *qkv: by_hand(*qkv, lambda *_: SEEN_KEYS), QKV),
    "padded": (
        lambda *qkv: sdpa(*qkv, seq_len_q=LENGTHS_Q, seq_len_kv=LENGTHS_KV),
        lambda *qkv: by_hand(*qkv, lambda i, j: (i < LENGTHS_Q.view(2, 1, 1, 1)) & (j < LENGTHS_KV.view(2, 1, 1, 1))),
        QKV,
    ),
    "packed": (packed, causal_by_sequence, PACKED),
    "packed_views": (
        lambda q, kv: packed(q.transpose(0, 1), *kv.unbind(1)),
        lambda q, kv: causal_by_sequence(q.transpose(0, 1), *kv.unbind(1)),
        ((4, 8, 16), (11, 2, 2, 16)),
    ),
    "operator": (
        lambda *qkv: torch.ops.cudnn.sdpa_fwd(*qkv, 0.25, True, window_left=3, return_lse=False)[0],
        lambda *qkv: by_hand(*qkv, lambda row, column: (column > row - 3) & (column <= row)),
        QKV,
    ),
}


def check(name, wrap=lambda function: function, dtype=torch.float32):
    ours, theirs, shapes = FORMS[name]
    check_against(wrap(ours), lambda *inputs: theirs(*inputs)[0], shapes, dtype)


@pytest.mark.parametrize("name", FORMS)
def test_agrees_with_torch(name):
    check(name)


@pytest.mark.parametrize("name", ["sinks", "packed_views"])
def test_on_the_kernels(name, monkeypatch):
    if PLACE == "cpu":
        monkeypatch.setenv("HIPDNN_DEVICE", "interpreter:gfx942")
    check(name, dtype=torch.float16)


@pytest.mark.parametrize("name", ["packed", "operator"])
def test_compiles_as_one_graph(name):
    check(name, torch.compile(fullgraph=True, backend="aot_eager"))


@pytest.mark.parametrize("lse_form", ["whole", "without_its_last_dim", "padded"])
def test_the_backward_operator_takes_the_forwards_lse(lse_form):
    qkv = [randn(*dims).double().requires_grad_() for dims in PACKED]
    want_o, want_lse = causal_by_sequence(*qkv)
    do, narrow = randn(*want_o.shape), [x.detach().float() for x in qkv]
    o, lse = torch.ops.cudnn.sdpa_fwd(*narrow, 0.25, True, True, **PACKING)
    padded = torch.nn.utils.rnn.pad_sequence(lse.split([3, 5]), batch_first=True).transpose(1, 2)
    given = {"whole": lse, "without_its_last_dim": lse[..., 0], "padded": padded}[lse_form]
    gradients = torch.ops.cudnn.sdpa_bwd(do, *narrow, o, given, 0.25, True, True, **PACKING)
    assert_all_close((o, lse, *gradients), (want_o, want_lse, *torch.autograd.grad(want_o, qkv, do)), 1e-4)


@pytest.mark.parametrize("is_packed", [False, True])
def test_paged(is_packed):
    table, lengths = integers([4, 1], [0, 3]), integers(4, 7)
    q, pool_k, pool_v = randn(*PACKED[0]), randn(5, 4, 2, 16), randn(5, 4, 2, 8)
    k, v = (torch.cat([pool[4], pool[0], pool[3, :3]]).double() for pool in (pool_k, pool_v))
    want = causal_by_sequence(q.double(), k, v)[0]
    options = {"block_table": table, "seq_len_kv": lengths, "is_causal": True, "causal_bottom_right": True}
    if is_packed:
        got = sdpa(q.requires_grad_(), pool_k, pool_v, cu_seqlens_q=integers(0, 3, 8), max_seqlen_q=8, **options)
        with pytest.raises(NotImplementedError, match="block_table"):
            got.sum().backward()
    else:
        got, want = sdpa(q[[2, 7], :, None], pool_k, pool_v, **options)[:, :, 0], want[[2, 7]]
    assert_all_close([got], [want], 1e-4)


def test_batch_invariant_results_do_not_depend_on_the_batch():
    batch, keys = (64, 4096) if PLACE == "cuda" else (3, 40)
    q, k, v = (randn(batch, *dims, dtype=torch.bfloat16) for dims in ((8, 1, 64), (2, keys, 64), (2, keys, 64)))
    together, alone = sdpa(q, k, v, batch_invariant=True), sdpa(q[:1], k[:1], v[:1], batch_invariant=True)
    assert torch.equal(together[:1], alone)
    assert_all_close([together], [sdpa(q, k, v)], 3e-2)


Q, K, V = (randn(*dims) for dims in QKV)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"is_causal": True, "window_right": 2}, "window_right=2"),
        ({"bias": Q, "kv_mask": SEEN_KEYS}, "not both"),
        ({"bias": SEEN_KEYS}, "must be a float"),
        ({"kv_mask": SEEN_KEYS.expand(2, 1, 6, 9)}, r"kv_mask must be \(B or 1"),
        ({"sinks": randn(3)}, "sink_token.*does not broadcast"),
        (PACKING, r"q must have 3 dims when it is packed"),
        ({"block_table": integers([0], [1])}, "seq_len_kv"),
        ({"block_table": integers([0], [1]), "seq_len_kv": LENGTHS_KV, "max_seqlen_kv": 3}, "1 pages of 2 keys"),
        ({"seq_len_kv": integers(1)}, "list of 2 integers"),
    ],
)
def test_bad_arguments_are_named(options, words):
    with pytest.raises(ValueError, match=words):
        sdpa(Q, K, V, **options)


def test_programs_exported_with_the_first_release_find_their_operator():
    got = torch.ops.cudnn_compat.sdpa(Q, K, V, None, None, None, None, 0.25, [0, -1, 0])
    assert_all_close(got, by_hand(Q.double(), K.double(), V.double(), lambda row, column: column <= row), 1e-4)


@pytest.mark.parametrize("centered", [False, True])
def test_the_norm_operators(centered):
    x, scale, bias, dy = (randn(rows, 9, 1, 1) for rows in (5, 1, 1, 5))
    if centered:
        y, *stats = torch.ops.cudnn.layernorm(x, scale, bias, 0.5)
        gradients = torch.ops.cudnn.layernorm_bwd(dy, x, scale, *stats)
    else:
        y, *stats = torch.ops.cudnn.rmsnorm(x, scale, 0.5, bias)
        gradients = torch.ops.cudnn.rmsnorm_bwd(dy, x, scale, *stats, True)
    inputs = x, scale, bias = [each.double().requires_grad_() for each in (x, scale, bias)]
    want = (F.layer_norm if centered else F.rms_norm)(x, (9, 1, 1), eps=0.5) * scale + bias
    assert_all_close((y, *gradients), (want, *torch.autograd.grad(want, inputs, dy)), 1e-4)
    assert [each.shape for each in stats] == [(5, 1, 1, 1)] * (1 + centered)


def test_the_grouped_matmul_operator():
    token, weight = randn(1, 5, 8), randn(2, 8, 4)
    got = torch.ops.cudnn.moe_grouped_matmul(token, weight, integers(0, 2, 5).view(3, 1, 1))
    assert_all_close([got], [torch.cat([token[:, :2] @ weight[0], token[:, 2:] @ weight[1]], 1)], 1e-4)


def test_the_experimental_functions_are_at_their_new_homes():
    old = cudnn.experimental.ops
    assert (norm.layer_norm, norm.rms_norm) == (old.layer_norm, old.rms_norm)
    assert (cudnn.gemm.ops.swiglu_mlp, cudnn.gemm.moe_grouped_matmul) == (old.swiglu_mlp, old.moe_grouped_matmul)
