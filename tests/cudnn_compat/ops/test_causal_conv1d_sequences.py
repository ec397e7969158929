"""What cudnn-frontend 1.35 added to causal conv1d: packed sequences, states and decoding."""

import pytest
import torch

from cudnn_compat.ops import causal_conv1d, causal_conv1d_nwh, causal_conv1d_update
from hipdnn_core import DeviceKind
from tests.causal_conv1d_oracle import convolved
from tests.linear_attention_oracle import rms_error


@pytest.fixture
def draw(on_each_engine):
    torch.manual_seed(0)
    place = "cuda" if on_each_engine.kind is DeviceKind.GPU else "cpu"
    return lambda *dims, dtype=torch.float32: torch.randn(dims, device=place).to(dtype)


def wide(tensor):
    return None if tensor is None else tensor.detach().cpu().double()


FORMS = {
    # batch, length, offsets, width, whether the channels are last, whether there are initial states, type
    "packed": (1, 70, [0, 1, 1, 3, 70], 4, True, True, torch.bfloat16),
    "packed with unused tokens": (1, 80, [3, 40, 42], 4, True, False, torch.float16),
    "packed, channels first": (1, 300, [0, 2, 270, 300], 3, False, True, torch.float32),
    "dense": (2, 40, None, 2, True, True, torch.float32),
    "shorter than the filter": (2, 2, None, 4, False, True, torch.float64),
    "one token": (2, 1, None, 4, False, True, torch.float32),
    "no tokens": (2, 0, None, 4, False, True, torch.float32),
    "wider than a tile": (1, 130, None, 67, True, True, torch.float32),
}


@pytest.mark.parametrize("form", FORMS)
def test_results_and_gradients_are_those_of_conv1d(form, draw):
    batch, length, offsets, width, is_channels_last, has_states, dtype = FORMS[form]
    x = draw(batch, length, 12, dtype=dtype)[..., :8].mT if is_channels_last else draw(batch, 8, length, dtype=dtype)
    offsets = offsets and torch.tensor(offsets, dtype=torch.int32, device=x.device)
    sequences, parameters = batch if offsets is None else len(offsets) - 1, torch.promote_types(dtype, torch.float32)
    states = draw(sequences, 8, width - 1, dtype=dtype) if has_states else None
    given = [x, draw(8, width, dtype=parameters), draw(8, dtype=parameters), states]
    if offsets is not None:
        x[..., : offsets[0]] = x[..., offsets[-1] :] = torch.nan
    exact = [*map(wide, given)]
    leaves, exact_leaves = ([t.requires_grad_() for t in side if t is not None] for side in (given, exact))
    got = causal_conv1d(*given[:3], "swish", cu_seqlens=offsets, initial_states=states, return_final_states=True)
    want = convolved(*exact[:3], "silu", offsets, exact[3])
    assert got[0].mT.is_contiguous() == is_channels_last or length <= 1
    incoming = [torch.randn_like(each) for each in got]
    got += torch.autograd.grad(got, leaves, incoming)
    total = sum((each * wide(gradient)).sum() for each, gradient in zip(want, incoming))
    want += torch.autograd.grad(total, exact_leaves, materialize_grads=True)
    for ours, theirs in zip(got, want, strict=True):
        assert rms_error(wide(ours), theirs.detach()) <= 4 * torch.finfo(dtype).eps


@pytest.mark.parametrize("samples", [3, 4])
def test_decoding_in_a_pool_continues_a_prefill(samples, draw):
    x, weight = draw(2, 8, 7, dtype=torch.bfloat16), draw(8, 4, dtype=torch.bfloat16)
    pool = draw(5, samples, 8, dtype=torch.bfloat16).mT
    before, rows = pool.clone(), torch.tensor([3, -1, 1, 5], dtype=torch.int32, device=x.device)
    causal_conv1d(x[..., :5], weight, return_final_states=True, final_states_out=pool[1:4:2, :, -3:])
    want, _ = convolved(wide(x), wide(weight), None, "silu")
    for token in (5, 6):
        y = causal_conv1d_update(x[[1, 0, 0, 1], :, token], pool, weight, None, "silu", conv_state_indices=rows)
        assert rms_error(wide(y[[2, 0]]), want[..., token]) < 1e-2 and not y[1::2].any()
    assert torch.equal(pool[1::2], x[..., -samples:]) and torch.equal(pool[::2], before[::2])


def test_bad_offsets_stay_within_the_tensors(draw):
    x, weight = draw(1, 8, 40).requires_grad_(), draw(8, 4)
    offsets = torch.tensor([-9, 30, 2**31 - 1], dtype=torch.int32, device=x.device)
    want, _ = convolved(wide(x), wide(weight), None, None, offsets.clamp(0, 40))
    assert rms_error(wide(causal_conv1d(x, weight, cu_seqlens=offsets)), want) < 1e-6


def test_the_nwh_form_and_the_operators(on_cpu):
    x, weight, bias, dy = (torch.randn(dims) for dims in ((2, 9, 5), (4, 5), (5,), (2, 9, 5)))
    leaves = [each.requires_grad_() for each in (x, weight, bias)]
    want = convolved(x.mT, weight.T, bias, "silu")[0].mT
    for function in (causal_conv1d_nwh, torch.ops.cudnn.causal_conv1d_nwh_fwd_primitive):
        torch.testing.assert_close(y := function(*leaves, "silu"), want)
        assert y.is_contiguous()
    gradients = torch.ops.cudnn.causal_conv1d_nwh_bwd_primitive(dy, *leaves, "silu")
    torch.testing.assert_close(gradients, torch.autograd.grad(want, leaves, dy))


def test_states_trace_without_a_graph_break(on_cpu):
    def prefill_and_decode(x, weight, offsets):
        _, states = causal_conv1d(x[..., :7], weight, cu_seqlens=offsets, return_final_states=True)
        return causal_conv1d_update(x[0, :, 7:].T, states, weight), states

    inputs = torch.randn(1, 5, 9), torch.randn(5, 4), torch.tensor([0, 2, 7])
    compiled = torch.compile(prefill_and_decode, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(compiled(*inputs), prefill_and_decode(*inputs))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"cu_seqlens": torch.tensor([0, 9])}, ValueError, "cu_seqlens.* batch of 1"),
        ({"initial_states": torch.ones(2, 5, 4)}, ValueError, r"initial_states .* \(2, 5, 3\)"),
        ({"initial_states": torch.ones(2, 5, 3).half()}, TypeError, "initial_states is torch.float16"),
        ({"final_states_out": torch.ones(2, 5, 3)}, ValueError, "requires return_final_states"),
        ({"seq_idx": torch.zeros(2, 9)}, NotImplementedError, "seq_idx"),
    ],
)
def test_bad_sequences_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        causal_conv1d(torch.ones(2, 5, 9), torch.ones(5, 4), **options)


def test_a_state_that_is_too_short_is_refused():
    with pytest.raises(ValueError, match="at least 3 samples"):
        causal_conv1d_update(torch.ones(2, 5), torch.ones(2, 5, 2), torch.ones(5, 4))
