"""`scaled_dot_product_attention` on the route against the math backend: results and every gradient."""

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from tests.torch_checks import PLACE, assert_all_close, check_against, cudnn_sdpa, math_sdpa, randn, sdpa_on
from tests.torch_checks import result_and_gradients as differentiate

pytestmark = pytest.mark.usefixtures("route")

QKV = (2, 4, 6, 16), (2, 4, 9, 16), (2, 4, 9, 16)
GROUPED = (2, 4, 6, 16), (2, 2, 9, 16), (2, 2, 9, 16)


def pattern(*dims):
    return torch.arange(torch.Size(dims).numel(), device=PLACE).reshape(dims) % 4 != 1


def with_options(**options):
    return lambda sdpa, *inputs: sdpa(*inputs, **options)


def with_additive_mask(sdpa, q, k, v):
    return sdpa(q, k, v, torch.where(pattern(2, 1, 6, 9), 0.5, -torch.inf).to(q.dtype))


def fused_projection(sdpa, qkv):
    return sdpa(*qkv.permute(2, 0, 3, 1, 4), is_causal=True)


FORMS = {
    "plain": (with_options(), QKV),
    "causal_with_a_scale": (with_options(is_causal=True, scale=0.4), QKV),
    "more_queries_than_keys": (with_options(is_causal=True), ((1, 2, 9, 16), (1, 2, 4, 16), (1, 2, 4, 16))),
    "gqa": (with_options(enable_gqa=True, is_causal=True), GROUPED),
    "gqa_with_a_mask": (with_options(enable_gqa=True, attn_mask=pattern(2, 1, 6, 9)), GROUPED),
    "one_query": (with_options(enable_gqa=True), ((2, 4, 1, 16), *GROUPED[1:])),
    "unequal_head_sizes": (with_options(), ((2, 4, 6, 24), (2, 4, 9, 24), (2, 4, 9, 10))),
    "fused_projection": (fused_projection, ((2, 7, 3, 4, 16),)),
    "strided_heads": (lambda sdpa, *qkv: sdpa(*(x[..., 1::2] for x in qkv)), QKV),
    "expanded_keys": (lambda sdpa, q, k, v: sdpa(q, k.expand(2, 4, -1, -1), v), (QKV[0], (1, 1, 9, 16), QKV[2])),
    "expanded_queries": (lambda sdpa, q, k, v: sdpa(q.expand(2, 4, -1, -1), k, v[..., :8]), ((6, 16), *QKV[1:])),
    "broadcast_batch": (with_options(), (QKV[0], (1, 4, 9, 16), (1, 1, 9, 16))),
    "broadcast_queries": (with_options(), ((1, 1, 6, 16), *QKV[1:])),
    "two_dims": (with_options(attn_mask=pattern(6, 9)), [dims[2:] for dims in QKV]),
    "three_dims": (with_options(attn_mask=pattern(4, 6, 9)), [dims[1:] for dims in QKV]),
    "five_dims": (with_options(attn_mask=pattern(3, 1, 1, 6, 9), enable_gqa=True), [(3, *dims) for dims in GROUPED]),
    "mask_of_keys": (with_options(attn_mask=pattern(2, 1, 1, 9)), QKV),
    "mask_that_hides_rows": (with_options(attn_mask=pattern(6, 1).expand(6, 9)), QKV),
    "additive_mask": (with_additive_mask, QKV),
    "learned_bias": (with_options(), (*QKV, (2, 4, 6, 9))),
    "learned_bias_of_heads": (with_options(), (*QKV, (1, 4, 6, 9))),
    "learned_bias_of_keys": (with_options(), (*QKV, (2, 1, 1, 9))),
    "no_batch": (with_options(), [(0, *dims[1:]) for dims in QKV]),
    "no_keys": (with_options(), (QKV[0], (2, 4, 0, 16), (2, 4, 0, 16))),
    "all_dropped": (with_options(dropout_p=1.0), QKV),
}


def check(name, dtype=torch.float32, wrap=lambda function: function):
    call, shapes = FORMS[name]
    check_against(wrap(lambda *x: call(cudnn_sdpa, *x)), lambda *x: call(math_sdpa, *x), shapes, dtype)


@pytest.mark.parametrize("name", FORMS)
def test_agrees_with_math(name, route):
    check(name)
    assert (route["fwd"], route["bwd"]) == (1, 1)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", ["gqa_with_a_mask", "fused_projection", "learned_bias_of_heads"])
def test_narrow_types(name, dtype):
    check(name, dtype)


@pytest.mark.skipif(PLACE == "cuda", reason="there the other tests run the kernels")
@pytest.mark.parametrize("name", ["gqa_with_a_mask", "mask_that_hides_rows", "learned_bias_of_keys"])
def test_on_the_kernels(name, on_kernels):
    check(name, torch.float16)


def test_other_sizes_share_a_graph():
    import cudnn_compat.torch

    before = len(cudnn_compat.torch.served_plan_names())
    for batch, queries, keys in [(1, 7, 7), (1, 1, 8), (1, 1, 9), (3, 1, 130), (2, 70, 70)]:
        q, k, v = randn(batch, 4, queries, 16), randn(batch, 2, keys, 16), randn(batch, 2, keys, 16)
        got, want = (sdpa(q, k, v, scale=0.123, enable_gqa=True) for sdpa in (cudnn_sdpa, math_sdpa))
        assert_all_close([got], [want], 1e-4)
    assert len(cudnn_compat.torch.served_plan_names()) == before + 1


@pytest.mark.skipif(PLACE != "cuda", reason="needs a GPU")
def test_the_tiles_of_real_models_serve_new_lengths():
    def layer(sdpa):
        return lambda *qkv: sdpa(*(x.transpose(1, 2) for x in qkv), is_causal=True, enable_gqa=True)

    for length in (1500, 1337, 1536, 1337):
        shapes = [(2, length, heads, 128) for heads in (8, 2, 2)]
        check_against(layer(cudnn_sdpa), layer(math_sdpa), shapes, torch.float16)
        inputs = [randn(*dims, dtype=torch.float16) for dims in shapes]
        assert_all_close([layer(cudnn_sdpa)(*inputs)], [layer(math_sdpa)(*inputs)], 4e-3)


def test_autocast_and_inference_mode(route):
    inputs = [randn(*dims) for dims in (*QKV, (6, 9))]
    with torch.inference_mode(), torch.autocast(PLACE, torch.bfloat16):
        got = cudnn_sdpa(*inputs)
    assert (got.dtype, route["fwd"]) == (torch.bfloat16, 1)
    assert_all_close([got], [math_sdpa(*inputs)], 3e-2)


def test_multihead_attention(route):
    layer, x = torch.nn.MultiheadAttention(32, 2, batch_first=True, device=PLACE), randn(2, 5, 32)
    results = []
    for backend in (SDPBackend.CUDNN_ATTENTION, SDPBackend.MATH):
        with sdpa_kernel(backend):
            results.append(layer(x, x, x, key_padding_mask=~pattern(2, 5), need_weights=False)[0])
    assert route["fwd"] == 1
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("biases", [(), ((6, 9),)], ids=["aten", "learned_bias"])
class TestDropout:
    def test_follows_the_seed(self, biases):
        inputs = [randn(*dims).requires_grad_() for dims in (*QKV, *biases)]
        torch.manual_seed(1)
        first, second = (cudnn_sdpa(*inputs, dropout_p=0.5) for _ in range(2))
        torch.manual_seed(1)
        assert torch.equal(cudnn_sdpa(*inputs, dropout_p=0.5), first)
        assert not torch.equal(first, second)

    def test_both_passes_drop_the_same_share(self, biases):
        inputs = [randn(*dims) for dims in (*QKV, *biases)]

        def seeded(q, k, v, *bias):
            torch.manual_seed(2)
            return cudnn_sdpa(q, k, v, *bias, dropout_p=0.25)

        def by_hand(q, k, v, bias=0):
            return ((q @ k.mT / 4 + bias).softmax(3) * kept / 0.75) @ v

        identity = torch.eye(9, 16, device=PLACE).expand(2, 4, -1, -1)
        kept = seeded(*inputs[:2], identity, *inputs[3:])[..., :9] != 0
        assert 0.65 < kept.float().mean() < 0.85
        got, want = differentiate(seeded, inputs, torch.float32), differentiate(by_hand, inputs, torch.float64)
        assert_all_close(got, want, 1e-4)

    @pytest.mark.parametrize("reentrant", [False, True])
    def test_survives_checkpointing(self, biases, reentrant):
        inputs = [randn(*dims).requires_grad_() for dims in (*QKV, *biases)]
        gradients = []
        for run in (lambda f, *x: f(*x), lambda f, *x: checkpoint(f, *x, use_reentrant=reentrant)):
            torch.manual_seed(3)
            run(lambda *x: cudnn_sdpa(*x, dropout_p=0.5), *inputs).square().sum().backward()
            gradients.append([x.grad for x in inputs])
            for x in inputs:
                x.grad = None
        torch.testing.assert_close(*gradients, rtol=0, atol=0)


@pytest.mark.parametrize("axes", [(0, 0, 0, None), (None, None, None, 0)], ids=["operands", "bias"])
@pytest.mark.parametrize(
    "transform",
    [lambda f: f, lambda f: torch.func.grad(lambda *x: f(*x).square().sum(), argnums=(0, 3))],
    ids=["results", "gradients"],
)
def test_vmap(axes, transform, route):
    inputs = [randn(*dims) if axis is None else randn(3, *dims) for axis, dims in zip(axes, (*QKV, (2, 1, 6, 9)))]
    got, want = (torch.vmap(transform(sdpa), axes)(*inputs) for sdpa in (cudnn_sdpa, math_sdpa))
    assert route["fwd"] == 3
    assert_all_close(got, want, 1e-4)


def test_per_sample_gradients_drop_what_their_results_dropped(route):
    """The sum is linear in V, so V times its gradient gives it back."""
    q, k, v = (randn(3, *dims) for dims in QKV)
    per_sample = torch.func.grad_and_value(lambda *x: cudnn_sdpa(*x, dropout_p=0.5).sum(), argnums=2)
    dv, sums = torch.vmap(per_sample, randomness="different")(q, k, v)
    assert (route["fwd"], route["bwd"]) == (3, 3)
    assert_all_close([(v * dv).flatten(1).sum(1)], [sums], 1e-4)


def test_forward_mode_derivatives_fall_to_math():
    inputs = tuple(randn(*dims) for dims in QKV)
    with pytest.raises(RuntimeError, match="no forward-mode derivative"):
        torch.func.jvp(cudnn_sdpa, inputs, inputs)
    listed = sdpa_on(SDPBackend.CUDNN_ATTENTION, SDPBackend.MATH)
    assert_all_close(torch.func.jvp(listed, inputs, inputs), torch.func.jvp(math_sdpa, inputs, inputs), 0)


@pytest.mark.parametrize("name", ["gqa_with_a_mask", "learned_bias_of_heads", "five_dims"])
def test_compiles_as_one_graph_for_any_size(name, route):
    torch.compiler.reset()
    check(name, wrap=torch.compile(fullgraph=True, dynamic=True, backend="aot_eager"))
    assert (route["fwd"], route["bwd"]) == (1, 1)


def test_a_new_length_does_not_compile_again(route):
    torch.compiler.reset()
    compiled = torch.compile(lambda q, k: cudnn_sdpa(q, k, k, dropout_p=0.1), dynamic=True, backend="aot_eager")
    compiled(randn(2, 4, 6, 16), randn(2, 4, 9, 16))
    with torch.compiler.set_stance("fail_on_recompile"):
        compiled(randn(3, 4, 5, 16), randn(3, 4, 11, 16))
    assert route["fwd"] == 2


def test_where_compiling_gives_up_on_a_frame_our_code_is_not_traced(route):
    def step(x):
        for _ in range(2):
            torch._dynamo.graph_break()
            x = F.scaled_dot_product_attention(x, x, x)
        x.sum().backward()

    torch.compiler.reset()
    graphs = []
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        torch.compile(step, backend=lambda graph, _: graphs.append(graph) or graph)(randn(*QKV[0]).requires_grad_())
    assert (graphs, route["fwd"], route["bwd"]) == ([], 2, 2)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fused_projection", "unequal_head_sizes", "gqa_with_a_mask"])
def test_inductor_finds_the_strides_it_expects(name, route):
    torch.compiler.reset()
    check(name, wrap=torch.compile(fullgraph=True, dynamic=True))
    assert (route["fwd"], route["bwd"]) == (1, 1)


def test_export(route):
    class Attention(torch.nn.Module):
        def forward(self, x):
            return F.scaled_dot_product_attention(x, x, x, is_causal=True)

    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        exported = torch.export.export(Attention(), (randn(*QKV[0]),), dynamic_shapes=[{2: torch.export.Dim.DYNAMIC}])
        lowered = exported.run_decompositions({})
        x = randn(2, 4, 11, 16)
        results = [program.module()(x) for program in (exported, lowered)]
    assert route["fwd"] == 2
    assert_all_close(results, [math_sdpa(x, x, x, is_causal=True)] * 2, 1e-4)


@pytest.mark.skipif(PLACE != "cuda", reason="needs a GPU")
def test_a_captured_graph_reads_new_inputs_and_drops_anew():
    q, k, v = (randn(*dims, dtype=torch.float16) for dims in QKV)

    def both():
        return cudnn_sdpa(q, k, v), cudnn_sdpa(q, k, v, dropout_p=0.5)

    both()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        plain, dropped = both()
    q.normal_()
    graph.replay()
    first = dropped.clone()
    graph.replay()
    assert_all_close([plain], [math_sdpa(q, k, v)], 4e-3)
    assert not torch.equal(first, dropped)


@pytest.mark.slow
@pytest.mark.skipif(PLACE != "cuda", reason="needs a GPU")
def test_inductor_captures_and_replays_it(route):
    torch.compiler.reset()
    compiled = torch.compile(cudnn_sdpa, mode="reduce-overhead", fullgraph=True)
    for _ in range(4):
        inputs = [randn(*dims, dtype=torch.float16) for dims in QKV]
        assert_all_close([compiled(*inputs)], [math_sdpa(*inputs)], 4e-3)
    assert route["fwd"] == 2  # a warm-up and the capture


STARTS_Q, STARTS_KV = [0, 3, 3, 8], [0, 4, 6, 11]


def by_sequence(q, k, v, **options):
    """Of packed (tokens, H, D) tensors."""
    spans = zip(map(slice, STARTS_Q, STARTS_Q[1:]), map(slice, STARTS_KV, STARTS_KV[1:]))
    parts = [[x.transpose(0, 1) for x in (q[rows], k[keys], v[keys])] for rows, keys in spans if len(q[rows])]
    return torch.cat([math_sdpa(*part, enable_gqa=True, **options).transpose(0, 1) for part in parts])


@pytest.mark.parametrize("compiled", [False, True])
def test_jagged(compiled, route):
    starts_q, starts_kv = (torch.tensor(starts, device=PLACE) for starts in (STARTS_Q, STARTS_KV))

    def attend(*qkv):
        return cudnn_sdpa(*(x.transpose(1, 2) for x in qkv), is_causal=True, enable_gqa=True).transpose(1, 2)

    run = torch.compile(attend, fullgraph=True, backend="aot_eager") if compiled else attend

    def jagged(*packed):
        return run(*map(torch.nested.nested_tensor_from_jagged, packed, (starts_q, starts_kv, starts_kv))).values()

    check_against(jagged, lambda *qkv: by_sequence(*qkv, is_causal=True), ((8, 4, 16), (11, 2, 16), (11, 2, 8)))
    assert (route["fwd"], route["bwd"]) == (1, 1)


def test_jagged_with_gaps_under_autocast():
    x, lengths = randn(2, 6, 2, 16), torch.tensor([3, 5], device=PLACE)
    jagged = torch.nested.narrow(x, 1, torch.ones_like(lengths), lengths, layout=torch.jagged).transpose(1, 2)
    with torch.autocast(PLACE, torch.bfloat16):
        got = cudnn_sdpa(jagged, jagged, jagged)
    assert got.dtype == torch.bfloat16
    assert_all_close(got.unbind(), [math_sdpa(part, part, part) for part in jagged.unbind()], 3e-2)


def test_the_packed_operator():
    starts = [torch.tensor(starts, device=PLACE, dtype=torch.int32) for starts in (STARTS_Q, STARTS_KV)]

    def packed(*qkv):
        return torch.ops.aten._cudnn_attention_forward(*qkv, None, *starts, 5, 5, True)[0]

    check_against(packed, by_sequence, ((8, 4, 16), (11, 2, 16), (11, 2, 16)))


@pytest.mark.parametrize("lse_rank", [3, 4])
def test_ring_attention_merges_direct_calls(lse_rank):
    aten = torch.ops.aten
    q, k, v = (randn(*dims).requires_grad_() for dims in QKV)
    want = math_sdpa(q, k, v)
    do = torch.randn_like(want)
    with torch.no_grad():
        blocks = list(zip(k.split(5, 2), v.split(5, 2)))
        parts = [aten._scaled_dot_product_cudnn_attention(q, *block, None, True) for block in blocks]
        lse = torch.logaddexp(parts[0][1], parts[1][1])
        o = sum(part[0] * (part[1] - lse).exp() for part in parts)
        lse = lse if lse_rank == 4 else lse.squeeze(3)
        dq, dk, dv = zip(
            *(
                aten._scaled_dot_product_cudnn_attention_backward(
                    do, q, *block, o, lse, *part[6:8], None, *part[2:6], 0.0, False
                )
                for block, part in zip(blocks, parts)
            )
        )
    got = o, sum(dq), torch.cat(dk, 2), torch.cat(dv, 2)
    assert_all_close(got, (want, *torch.autograd.grad(want, (q, k, v), do)), 1e-4)
