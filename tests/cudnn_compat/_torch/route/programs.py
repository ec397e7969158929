"""Programs that know nothing of cudnn-compat. Each runs on the cuDNN backend and on math, and compares the two."""

import sys

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

PLACE = "cuda" if torch.cuda.is_available() else "cpu"


def on_both_backends(run):
    results = []
    for backend in (SDPBackend.CUDNN_ATTENTION, SDPBackend.MATH):
        with sdpa_kernel(backend):
            results.append(run())
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-5)


def loss_and_gradients(model, **batch):
    model.zero_grad()
    loss = model(**batch).loss
    loss.backward()
    return loss, [weight.grad for weight in model.parameters()]


def left_padded_batch():
    tokens, mask = torch.randint(1, 64, (2, 9), device=PLACE), torch.ones(2, 9, dtype=torch.long, device=PLACE)
    mask[0, :4] = 0
    return {"input_ids": tokens * mask, "attention_mask": mask}


def llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 64, "intermediate_size": 32, "num_attention_heads": 4, "num_key_value_heads": 2}
    tokens = {"vocab_size": 64, "pad_token_id": 0, "eos_token_id": None}
    return LlamaForCausalLM(LlamaConfig(num_hidden_layers=2, initializer_range=0.2, **sizes, **tokens)).to(PLACE)


def llama_generates():
    model, batch = llama().eval(), left_padded_batch()
    on_both_backends(lambda: model.generate(batch["input_ids"][1:], max_new_tokens=8, do_sample=False))
    on_both_backends(lambda: model.generate(**batch, max_new_tokens=8, do_sample=False))


def llama_trains():
    model, batch = llama(), left_padded_batch()
    model.gradient_checkpointing_enable()
    labels = batch["input_ids"].where(batch["attention_mask"] == 1, -100)
    on_both_backends(lambda: loss_and_gradients(model, **batch, labels=labels, use_cache=False))


def t5_trains():
    from transformers import T5Config, T5ForConditionalGeneration

    sizes = {"vocab_size": 64, "d_model": 32, "d_kv": 16, "d_ff": 32, "num_layers": 2, "num_heads": 2}
    model = T5ForConditionalGeneration(T5Config(**sizes, dropout_rate=0.0, decoder_start_token_id=0)).to(PLACE)
    batch, labels = left_padded_batch(), torch.randint(1, 64, (2, 5), device=PLACE)
    on_both_backends(lambda: loss_and_gradients(model, **batch, labels=labels))


def flux_runs():
    from diffusers import FluxTransformer2DModel

    widths = {"in_channels": 4, "attention_head_dim": 16, "joint_attention_dim": 8, "pooled_projection_dim": 8}
    counts = {"num_layers": 1, "num_single_layers": 1, "num_attention_heads": 2}
    with torch.device(PLACE):
        model = FluxTransformer2DModel(**widths, **counts, axes_dims_rope=(4, 4, 8))
        inputs = torch.randn(2, 12, 4), torch.randn(2, 5, 8), torch.randn(2, 8), torch.rand(2)
        positions = torch.rand(12, 3), torch.rand(5, 3)
    results = []
    for backend in ("_native_cudnn", "_native_math"):
        model.set_attention_backend(backend)
        results.append(model(*inputs, *positions).sample)
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-5)


def dtensors():
    """Needs a process group, as under torchrun."""
    from torch.distributed import destroy_process_group
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor
    from torch.nn.functional import scaled_dot_product_attention as sdpa

    mesh = init_device_mesh(PLACE, (1 if PLACE == "cuda" else 2,))
    operands = [torch.randn(2, heads, 6, 16, device=PLACE, requires_grad=True) for heads in (4, 2, 2)]
    visible = torch.rand(2, 1, 6, 6, device=PLACE) < 0.7
    bias = torch.randn(1, 4, 6, 6, device=PLACE, requires_grad=True)
    for mask in (None, visible, bias):
        inputs = operands + [bias] * (mask is bias)
        with sdpa_kernel(SDPBackend.MATH):
            want = sdpa(*operands, mask, is_causal=mask is None, enable_gqa=True)
        want = want, *torch.autograd.grad(want.square().sum(), inputs)
        for placement in (Shard(0), Shard(1)):
            parts = [distribute_tensor(x.detach(), mesh, [placement]).requires_grad_() for x in operands]
            sharded_mask = None if mask is None else distribute_tensor(mask.detach(), mesh, [Replicate()])
            if mask is bias:
                parts.append(sharded_mask.requires_grad_())
            with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
                got = sdpa(*parts[:3], sharded_mask, is_causal=mask is None, enable_gqa=True)
            assert got.placements == (placement,)
            got = got, *torch.autograd.grad(got.square().sum(), parts)
            torch.testing.assert_close([x.full_tensor() for x in got], want, rtol=1e-3, atol=1e-4)
    destroy_process_group()


if __name__ == "__main__":
    for name in sys.argv[1:]:
        torch.manual_seed(0)
        calls = sys.modules["cudnn_compat._torch.attention"].calls
        before = calls.copy()
        globals()[name]()
        print(f"{name}: {calls['fwd'] - before['fwd']} forward, {calls['bwd'] - before['bwd']} backward", flush=True)
