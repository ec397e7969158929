"""Attention in PyTorch float64 on whole score matrices, with gradients from autograd; and random recipes for it."""

import math

import numpy as np
import torch

from hipdnn_core.checking.comparison import local_size
from hipdnn_core.testing.cases.attention_recipe import DROPOUT, SOFT_CAP, Recipe

FLOAT32_NOISE = 2e-5
"""What is left of a gradient that is zero only by cancellation, for inputs of unit variance."""


def alibi_slopes(heads):
    if heads & (heads - 1) == 0:
        return [2 ** (-8 * (head + 1) / heads) for head in range(heads)]
    below = 1 << heads.bit_length() - 1
    return alibi_slopes(below) + alibi_slopes(2 * below)[::2][: heads - below]


def masked_scores(declared, data, product):
    r = declared.recipe
    row, column = torch.arange(r.queries)[:, None], torch.arange(r.keys)
    queries, keys = (torch.tensor(declared.length(name)).view(-1, 1, 1, 1) for name in "qk")
    scores, hidden = product * r.scale, (row >= queries) | (column >= keys)
    if r.score_mod:
        scores, hidden = SOFT_CAP * torch.tanh(scores / SOFT_CAP), hidden | ((row - column) % 5 == 0)
    scores = scores + data.get("bias", 0)
    if r.alibi:
        scores = scores + torch.tensor(alibi_slopes(r.heads[0]), dtype=torch.float64).view(-1, 1, 1) * (column - row)
    diagonal = row + (keys - queries) * r.bottom_right
    if r.left is not None:
        hidden = hidden | (column <= diagonal - r.left)
    if r.right is not None:
        hidden = hidden | (column > diagonal + r.right)
    if r.block_mask:
        bits = np.unpackbits(data["block_mask"].numpy().astype(np.uint8), -1, bitorder="little")
        hidden = hidden | torch.from_numpy(bits == 0)[:, :, row // 128, column // 128]
    sink = data.get("sink", torch.tensor(-math.inf)).expand(*scores.shape[:3], 1)
    return torch.cat([scores.masked_fill(hidden, -math.inf), sink.masked_fill(row >= queries, -math.inf)], -1)


def rounded(x, scale, dtype):
    return (x * scale).to(getattr(torch, dtype.numpy.name)).double() / scale


def expected(declared, kept=None):
    """The dense value of each output, by name. `kept` is the mask that a seed gave."""
    r, data = declared.recipe, {name: torch.tensor(np.asarray(x, np.float64)) for name, x in declared.data.items()}
    for name in ("q", "k", "v", "dO", "o", "q_T", "k_T", "dO_T"):
        if name in data:
            data[name] = data[name] * data.get(f"descale_{name}", 1)
    leaves = {name: data[name].requires_grad_() for name in ("q", "k", "v", "bias", "sink") if name in data}
    q, k, v = (data[name].repeat_interleave(r.heads[0] // max(heads, 1), 1) for name, heads in zip("qkv", r.heads))
    product = q @ k.mT
    scores = masked_scores(declared, data, product)
    empty = scores.isneginf().all(-1, keepdim=True)
    safe = scores.masked_fill(empty, 0)
    p, stats = safe.softmax(-1).masked_fill(empty, 0)[..., :-1], safe.logsumexp(-1, keepdim=True)
    if r.dropout:
        p = p * data.get("kept", torch.tensor(0 if kept is None else kept)) / (1 - DROPOUT)
    o = p @ v
    top = scores.amax(-1, keepdim=True)
    results = {
        "o": o * data.get("scale_o", 1),
        "stats": stats.masked_fill(empty, -math.inf) / (math.log(2) if r.log2 else 1),
        "max": top,
        "sum_exp": (safe - top).exp().sum(-1, keepdim=True).masked_fill(empty, 0),
        "amax_s": p,
        "amax_o": o,
    }
    if r.backward:
        # The op is given a rounded O. Through `stats`, whose gradient is the softmax, autograd accounts for that.
        rounding = (data["o"] * data.get("dO_f16", data["dO"]) - o * data["dO"]).sum(-1, keepdim=True).detach()
        loss = (o * data["dO"]).sum() - (rounding * stats).masked_fill(empty, 0).sum()
        *gradients, dp = torch.autograd.grad(loss, [*leaves.values(), product])
        results = {f"d{name}": gradient for name, gradient in zip(leaves, gradients)}
        results["amax_dp"] = dp
        if r.scaling == "tensor":
            p, dp = (rounded(x, data[scale], declared.c.dtype) for x, scale in ((p, "scale_s"), (dp, "scale_dP")))
        if r.scaling:  # these products take other operands than autograd saw
            q_t, k_t, do_t = (data.get(f"{name}_T", data[name]) for name in ("q", "k", "dO"))
            results["dq"] = dp @ k_t.repeat_interleave(r.heads[0] // r.heads[1], 1)
            results["dk"] = (dp.mT @ q_t).unflatten(1, (r.heads[1], -1)).sum(2)
            results["dv"] = (p.mT @ do_t).unflatten(1, (r.heads[2], -1)).sum(2)
        for name in "qkv":
            results[f"amax_d{name}"] = results[f"d{name}"]
            results[f"d{name}"] = results[f"d{name}"] * data.get(f"scale_d{name.upper()}", 1)
    return {
        name: np.abs(x.detach().numpy()).max(keepdims=True, initial=0) if "amax" in name else x.detach().numpy()
        for name, x in results.items()
    }


def torch_results(declared, got):
    """What a run should have given, by uid. `got`, its outputs, supplies the dropout mask and the buffer sizes."""
    uids = {name: tensor.get_uid() for name, tensor in declared.outputs.items()}
    kept = got[uids["kept"]] if "kept" in uids else None
    dense, want = expected(declared, kept) | {"kept": kept}, {}
    for name, uid in uids.items():
        want[uid] = dense[name]
        if declared.outputs[name].get_ragged_offset():
            tokens = declared.tokens(name, dense[name])
            want[uid] = np.pad(tokens, (0, got[uid].size - tokens.size), constant_values=np.nan)
    return want


def assert_near(got, want, tolerance):
    """Relative to each element and its neighbours, so that a small output is held as tightly as a large one."""
    for uid, values in want.items():
        actual, desired = (np.asarray(x, np.float64) for x in (got[uid], values))
        assert actual.shape == desired.shape
        sizes = np.abs(np.nan_to_num(desired, posinf=0, neginf=0))
        allowed = tolerance * (sizes + local_size(sizes)) + min(tolerance, FLOAT32_NOISE)
        wrong = ~np.isclose(actual, desired, rtol=0, atol=allowed, equal_nan=True)
        assert not wrong.any(), (
            f"output {uid} is {actual[wrong][:4]}, not {desired[wrong][:4]}, in {wrong.sum()} places"
        )


def random_recipe(random):
    """Any combination of the options that the forward or the backward method has."""

    def pick(*choices):
        return choices[random.integers(len(choices))]

    def maybe(value=True):
        return value if random.random() < 0.3 else None

    backward, batch, heads = pick(False, True), pick(1, 2, 3), pick(1, 2, 3, 4, 6)
    queries = pick(1, 2, int(random.integers(3, 40)), int(random.integers(40, 150)))
    keys = pick(queries, int(random.integers(1, 70)), int(random.integers(70, 700 if queries < 3 else 200)))
    divisors = [count for count in range(1, heads + 1) if heads % count == 0]
    heads_k, depth = pick(*divisors), pick(1, 8, 16, 24, 33, 64)
    lengths = tuple(tuple(random.integers(0, most + 1, batch).tolist()) for most in (queries, keys))
    lengths = pick(None, lengths, lengths)
    forward_only = {
        "cumulative": bool(lengths and maybe()),
        "page": lengths and maybe(pick(1, 5, 16, 64)),
        "block_mask": bool(maybe()),
        "row_outputs": tuple(name for name in ("stats", "max", "sum_exp") if pick(False, True)),
        "log2": bool(maybe()),
    }
    return Recipe(
        backward=backward,
        batch=batch,
        heads=(heads, heads_k, pick(heads_k, *divisors)),
        queries=queries,
        keys=keys,
        depth=(depth, pick(depth, 3, 32, 40)),
        scale=pick(1, 1, -1) * 2.0 ** -(depth.bit_length() // 2),
        scale_from=pick("value", "value", "host", "device"),
        left=maybe(int(random.integers(1, keys + 2))),
        right=pick(None, 0, int(random.integers(0, keys + 2))),
        bottom_right=pick(False, True),
        lengths=lengths,
        ragged=bool(lengths and pick(False, True)),
        bias=maybe(tuple(pick(1, size, size) for size in (batch, heads, queries)) + (keys,)),
        alibi=bool(maybe()),
        sink=bool(maybe()),
        dropout=maybe(pick("seed", "mask")),
        score_mod=bool(maybe()),
        **({} if backward else forward_only),
    )
