"""Linear attention as the formulas read, in PyTorch's float64, with gradients from autograd.

It shares no code with either engine. Tensors and options go by the names of the ops' ports and options.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F

from hipdnn_core import DataType
from hipdnn_core.testing import build_for, run_plan
from hipdnn_core.testing.cases import Builder
from hipdnn_core.testing.cases.linear_attention import declare_node, draw_inputs

GRADIENTS = {port: f"d{port}" for port in ("q", "k", "v", "g", "beta", "w", "a", "d", "z")}
GRADIENTS |= {port: f"d_{port}" for port in ("initial_state", "a_log", "dt_bias")}
LIMITS = {DataType.BFLOAT16: 2e-2, DataType.HALF: 2.5e-3, DataType.FLOAT: 2e-5, DataType.DOUBLE: 1e-7}
"""RMS error over RMS value, forward. Gradients get twice that, and the state's three times."""


def gates(family, t, options):
    """alpha and beta."""
    g = t["g"] + t.get("dt_bias", 0)
    if family == "mamba2":
        dt = F.softplus(g) if options.get("dt_softplus", True) else g
        dt = dt.clamp(options.get("dt_min", 0), options.get("dt_max", math.inf))
        return (t["a"] * dt).exp(), dt
    amplitude = t["a_log"].exp() if "a_log" in t else g.new_ones(g.shape[1])
    if options.get("safe_gate") and g.dim() == 3:
        g = options.get("gate_lower_bound", -5) * (amplitude[:, None] * g).sigmoid()
    elif options.get("safe_gate"):
        g = -amplitude * F.softplus(g)
    beta = t["beta"].sigmoid() if options.get("use_beta_sigmoid") else t["beta"]
    is_linear = getattr(options.get("gate_domain"), "name", "") == "LINEAR"
    return g.clamp(min=1e-10) if is_linear else g.exp(), beta * (2 if options.get("allow_neg_eigval") else 1)


def guarded(beta, k, alpha):
    """beta_guard without its roundings. The gradient goes straight through."""
    with torch.no_grad():
        n, a, nu = ((k * k * beta**power).sum(-1, keepdim=True) for power in range(3))
        c2 = alpha.amax(-1, keepdim=True) ** -2
        spread, safe = n * nu - a * a, ((c2 - 1) * (1 - (1 - a) ** 2 / c2)).clamp(min=0)
        change = torch.where(spread > safe, a / n + (31 / 32 * safe / spread).sqrt() * (beta - a / n) - beta, 0)
    return beta + change


def recur(family, t, options, starts):
    """The output before mamba2's gate, and for each sequence the state before and after every update."""
    heads, n = t["g"].shape[1], options.get("num_householder", 1)
    q, k, v = (t[port].flatten(0, -3) for port in "qkv")
    q, k, v = (x.repeat_interleave(heads // x.shape[1], 1) for x in (q, k, v))
    if options.get("use_qk_l2norm"):
        q, k = (x * (x.square().sum(-1, keepdim=True) + options.get("qk_l2norm_eps", 1e-6)).rsqrt() for x in (q, k))
    alpha, beta = gates(family, t, options)
    alpha = alpha if alpha.dim() == 3 else alpha[..., None]
    beta = beta if family == "gdn2" else beta.reshape(-1, heads, 1)
    if options.get("beta_guard"):
        beta = guarded(beta, k, alpha)
    scale = 1 if family == "mamba2" else options.get("scale", k.shape[-1] ** -0.5)
    o, histories = [v.new_zeros(v.shape[1:])] * len(q), []
    offsets = t["cu_seqlens"].long().tolist()
    for state, start, end in zip(starts, offsets, offsets[1:]):
        histories.append([state])
        for token in range(start, end):
            state = state * alpha[token, :, None, :]
            for row in range(token * n, token * n + n):
                write = t.get("w", beta)[row] * v[row]
                erase = 0 if family == "mamba2" else (state @ (beta[row] * k[row])[..., None])[..., 0]
                state = state + (write - erase)[..., None] * k[row, :, None, :]
                histories[-1].append(state)
            o[token] = scale * (state @ q[token, ..., None])[..., 0]
            if "d" in t:
                o[token] = o[token] + t["d"].reshape(heads, -1) * v[token]
    return torch.stack(o) if o else v, histories


def fold(family, state, summaries, transitions):
    for summary, transition in zip(summaries, transitions):
        state = summary + (state * 2 ** transition[:, None, None] if family == "mamba2" else state @ transition)
    return state


def forward(family, t, options):
    heads, key_dim, value_dim = t["g"].shape[1], t["k"].shape[-1], t["v"].shape[-1]
    starts = t.get("initial_state", t["v"].new_zeros(len(t["cu_seqlens"]) - 1, heads, value_dim, key_dim))
    rows = t["state_indices"].long() if "state_indices" in t else torch.arange(len(starts))
    results, first = {}, list(starts[rows])
    if "preceding_state_update" in t:
        first[0] = fold(family, first[0], t["preceding_state_update"], t["preceding_transition"])
        results["composed_initial_state"] = first[0][None]
    o, histories = recur(family, t, options, first)
    results["final_state"] = starts.index_copy(0, rows, torch.stack([history[-1] for history in histories]))
    if step := options.get("checkpoint_every_n_tokens"):
        kept = slice(step, None, step) if options.get("checkpoint_after_block") else slice(0, -1, step)
        results["state_checkpoints"] = torch.stack([state for history in histories for state in history[kept]])
    return results | {"o_pre": o, "o": o * F.silu(t["z"]) if "z" in t else o}


def expected(op, t, options):
    """Every result that the op can have. What a summary is not given cannot matter to it."""
    family, _, kind = op.partition("_")
    t = dict(t)
    (tokens, heads), key_dim, sequences = t["g"].shape[:2], t["k"].shape[-1], len(t["cu_seqlens"]) - 1
    rows, value_dim = tokens * options.get("num_householder", 1), t.get("v", t.get("do")).shape[-1]
    t.setdefault("q", t["k"].new_ones(tokens, heads, key_dim))
    t.setdefault("v", t["k"].new_ones(rows, heads, value_dim))
    if family == "gdn2":
        t.setdefault("w", t["k"].new_ones(rows, heads, value_dim))
    if "bwd" not in kind:
        results = forward(family, t, options)
    else:
        starts = t.get("initial_state", t["k"].new_zeros(sequences, heads, value_dim, key_dim))
        t["initial_state"] = torch.cat([t.get("composed_initial_state", starts[:1]), starts[1:]])
        leaves = {port: t[port].requires_grad_() for port in GRADIENTS if port in t}
        d_final = t.get("d_final_state", torch.zeros_like(starts)).clone()
        if "following_state_grad" in t:
            d_final[-1] = fold(
                family, d_final[-1], t["following_state_grad"].flip(0), t["following_transition"].flip(0)
            )
        ends = forward(family, t, options)
        loss = (ends["o"] * t["do"]).sum() + (ends["final_state"] * d_final).sum()
        gradients = torch.autograd.grad(loss, list(leaves.values()), materialize_grads=True)
        results = {GRADIENTS[port]: gradient for port, gradient in zip(leaves, gradients)}
    if "summary" in kind:
        zeros, eye = (
            t["k"].new_zeros(rows, heads, key_dim),
            torch.eye(key_dim).double().expand(sequences, heads, -1, -1),
        )
        unwritten = {port: x for port, x in t.items() if port != "w"} | {"v": zeros, "initial_state": eye}
        matrices = forward(family, unwritten, options)["final_state"]
        results["transition"] = matrices[..., 0, 0].log2() if family == "mamba2" else matrices
        if "bwd" in kind and family != "mamba2":
            results["transition"] = matrices.mT
    return {port: value.detach().numpy() for port, value in results.items()}


def rms_error(got, want):
    got, want = np.asarray(got, np.float64), np.asarray(want, np.float64)
    # Below this, float32 and bfloat16 lose precision to underflow.
    return np.linalg.norm(got - want) / max(np.linalg.norm(want), 1e-30)


def run(op, values, options, device, dtype=DataType.BFLOAT16, layout="packed", knobs=None):
    """The inputs as the op saw them, rounded to their types, and its outputs; both by port."""
    c = Builder(dtype, layout)
    tensors = declare_node(c, op, values, options)
    got = run_plan(build_for(c.lowered(), device, knobs), c.inputs)
    inputs = {port: torch.from_numpy(c.inputs[tensors[port].uid].astype(np.float64)) for port in values}
    return inputs, {port: got[t.uid].astype(np.float64) for port, t in tensors.items() if port not in values}


def check(op, problem, device, dtype=DataType.BFLOAT16, layout="packed", change=dict, knobs=None):
    """Compare every output with the oracle's, sequence by sequence. `change` may alter the drawn inputs."""
    values = change(draw_inputs(op, problem, np.random.default_rng(0)))
    if "o_pre" in values:
        rounded = {port: torch.from_numpy(np.asarray(value, np.float64)) for port, value in values.items()}
        values["o_pre"] = expected(op.removesuffix("_bwd"), rounded, problem.options)["o_pre"]
    inputs, got = run(op, values, problem.options, device, dtype, layout, knobs)
    want = expected(op, inputs, problem.options)
    offsets, errors = values["cu_seqlens"], {}
    for port, result in got.items():
        assert result.shape == want[port].shape, port
        if port.endswith("state") or port in ("transition", "state_checkpoints"):
            cuts = np.arange(1, len(result))
        elif port in ("da", "d_a_log", "d_dt_bias", "dd"):
            cuts = []
        else:
            cuts = offsets * (len(result) // max(len(values["g"]), 1))
        parts = zip(np.split(result, cuts), np.split(want[port], cuts))
        errors[port] = np.max([rms_error(*pair) for pair in parts])
    factors = {port: 3 if port == "d_initial_state" else 2 if port.startswith("d") else 1 for port in errors}
    assert all(error <= LIMITS[dtype] * factors[port] for port, error in errors.items()), errors
    return errors
