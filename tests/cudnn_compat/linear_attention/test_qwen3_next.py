"""A small Qwen3-Next with random weights trains the same on our operators as on transformers' own torch code."""

import sys

import pytest
import torch

from cudnn_compat.linear_attention import gated_delta_net
from cudnn_compat.ops import causal_conv1d
from hipdnn_core import DeviceKind
from tests.linear_attention_oracle import rms_error

with pytest.MonkeyPatch.context() as patch:  # or transformers takes these packages' kernels in place of its own code
    for package in ("fla", "causal_conv1d"):
        patch.setitem(sys.modules, package, None)
    from transformers.models.qwen3_next import modeling_qwen3_next

CONFIG = {
    "vocab_size": 64,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "layer_types": ["linear_attention", "linear_attention"],
    "mlp_only_layers": [0, 1],
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 32,
    "initializer_range": 0.2,
}


@pytest.mark.parametrize("engine", ["reference", "kernels"])
def test_loss_and_gradients_match(engine, device, monkeypatch):
    place = "cuda" if engine == "kernels" and device.kind is DeviceKind.GPU else "cpu"
    if place == "cpu":
        monkeypatch.setenv("HIPDNN_DEVICE", "cpu" if engine == "reference" else "interpreter:gfx942")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    torch.manual_seed(0)
    model = modeling_qwen3_next.Qwen3NextForCausalLM(modeling_qwen3_next.Qwen3NextConfig(**CONFIG)).to(place)
    for layer in model.model.layers:
        layer.linear_attn.A_log.data -= 4  # or the state would forget at once
    tokens, calls = torch.randint(64, (2, 70), device=place), []

    def step():
        loss = model(tokens, labels=tokens, use_cache=False).loss
        return [loss.detach(), *torch.autograd.grad(loss, list(model.parameters()))]

    def ours(q, k, v, g, beta, use_qk_l2norm_in_kernel, **_):
        calls.append(q.shape)
        offsets = torch.arange(len(q) + 1, device=q.device) * q.shape[1]
        packed = (x.flatten(0, 1) for x in (q, k, v, g, beta))
        o, _ = gated_delta_net(*packed, offsets, use_qk_l2norm_in_kernel=use_qk_l2norm_in_kernel)
        return o.view(v.shape), None

    def our_conv(x, weight, bias=None, activation=None, **_):
        calls.append(x.shape)
        return causal_conv1d(x, weight, bias, activation)

    want = step()
    monkeypatch.setattr(modeling_qwen3_next, "causal_conv1d_fn", our_conv)
    monkeypatch.setattr(modeling_qwen3_next, "torch_chunk_gated_delta_rule", ours)
    got = step()
    assert len(calls) == 4
    assert max(rms_error(a.cpu(), b.cpu()) for a, b in zip(got, want, strict=True)) < 2e-4
