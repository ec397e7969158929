"""Time PyTorch's attention on cudnn-compat, beside real cuDNN, in one process on a GPU.

    python examples/torch_benchmark.py host     # microseconds of host time for a decoding call
    python examples/torch_benchmark.py train    # a bf16 training step of a Llama of 1.2B parameters; needs transformers

Run it without the alias. Where torch has no cuDNN, as on ROCm, the peer is the backend that torch chooses.
"""

import argparse
import statistics
import time
from contextlib import contextmanager, nullcontext

import torch
import torch.nn.functional as F
from torch.backends.cuda import SDPAParams, can_use_cudnn_attention
from torch.nn.attention import SDPBackend, sdpa_kernel

import cudnn_compat.torch

HEADS, KV_HEADS, HEAD_SIZE = 32, 8, 64
FIRST_LENGTH, NEW_LENGTHS = 24, 1000
WARM_STEPS, TIMED_STEPS, ROUNDS = 3, 5, 2


@contextmanager
def routed():
    handle, before = cudnn_compat.torch.install(prefer=True), cudnn_compat.torch.calls["fwd"]
    yield
    handle.remove()
    assert cudnn_compat.torch.calls["fwd"] > before, "cudnn-compat took no call: see `cudnn-compat doctor`"


def has_cudnn():
    return can_use_cudnn_attention(SDPAParams(*decoding_operands(1024), None, 0.0, False, True))


def unrouted():
    return sdpa_kernel(SDPBackend.CUDNN_ATTENTION) if has_cudnn() else nullcontext()


def decoding_operands(length):
    dims = (1, HEADS, 1, HEAD_SIZE), *[(1, KV_HEADS, length, HEAD_SIZE)] * 2
    return [torch.randn(each, device="cuda", dtype=torch.bfloat16) for each in dims]


def host_times(calls):
    """The GPU is idle at each call, so that a full queue never holds the host up."""
    times = []
    for operands in calls:
        torch.cuda.synchronize()
        start = time.perf_counter()
        F.scaled_dot_product_attention(*operands, enable_gqa=True)
        times.append((time.perf_counter() - start) * 1e6)
    return times


def time_host(_args):
    for kind, needs_gradient in (("without a gradient", False), ("recorded by autograd", True)):
        operands = [each.requires_grad_(needs_gradient) for each in decoding_operands(1024)]
        with unrouted():
            theirs = statistics.median(host_times([operands] * 1000))
        with routed():
            ours = statistics.median(host_times([operands] * 1000))
        print(f"a repeated call {kind}, median: {ours:.1f} us, torch's {theirs:.1f} us: {ours / theirs:.2f} times")
    with routed():
        new = sorted(host_times(map(decoding_operands, range(FIRST_LENGTH, FIRST_LENGTH + NEW_LENGTHS))))
    print(f"a new length, over {NEW_LENGTHS}: median {statistics.median(new):.0f} us, worst {new[-1] / 1e6:.2f} s")
    print(f"{sum(each > 200 for each in new)} took over 200 us, and {sum(each > 1000 for each in new)} over 1 ms")
    print(f"graphs built: {len(cudnn_compat.torch.served_plan_names())}")


def train(model, weights, tokens):
    """From the same weights: each step's loss, and the median seconds of the timed steps."""
    model.load_state_dict(weights)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    losses, times = [], []
    for _ in range(WARM_STEPS + TIMED_STEPS):
        start = time.perf_counter()
        loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        times.append(time.perf_counter() - start)
    return losses, statistics.median(times[WARM_STEPS:])


def time_training(args):
    from transformers import AutoModelForCausalLM, LlamaConfig

    sizes = {"hidden_size": HEADS * HEAD_SIZE, "intermediate_size": 8192, "num_hidden_layers": 16, "vocab_size": 128256}
    heads = {"num_attention_heads": HEADS, "num_key_value_heads": KV_HEADS}
    config = LlamaConfig(**sizes, **heads, max_position_embeddings=args.tokens, tie_word_embeddings=True)
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16, attn_implementation="sdpa")
        tokens = torch.randint(config.vocab_size, (1, args.tokens))
    weights = {name: weight.clone() for name, weight in model.state_dict().items()}
    print(f"{model.num_parameters() / 1e9:.2f}B parameters, {args.tokens} tokens")
    seconds = {"torch": [], "ours": []}
    for name, context in [("torch", unrouted), ("ours", routed)] * ROUNDS:
        with context():
            losses, step = train(model, weights, tokens)
        seconds[name].append(step)
        print(f"{name:6}{step * 1e3:7.1f} ms a step; losses", *(f"{loss:.4f}" for loss in losses))
    print(f"our speed over torch's: {statistics.mean(seconds['torch']) / statistics.mean(seconds['ours']):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["host", "train"])
    parser.add_argument("--tokens", type=int, default=4096, help="of the training step")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a GPU")
    choice = SDPBackend(torch._fused_sdp_choice(*decoding_operands(args.tokens), enable_gqa=True))
    peer = "cuDNN" if has_cudnn() else choice.name
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, whose backend is {peer}")
    {"host": time_host, "train": time_training}[args.what](args)
