"""The parameters of NVIDIA's linear-attention functions and operators, in its order, and the ports that they feed."""

from collections.abc import Mapping
from dataclasses import dataclass
from inspect import Parameter, Signature
from typing import Any

import torch
from torch import Tensor

_FLAGS = """output_final_state use_qk_l2norm_in_kernel batch_invariant use_beta_sigmoid_in_kernel allow_neg_eigval
    beta_guard safe_gate overwrite_initial_state checkpoint_after_block output_context context_from_forward
    output_transition output_pre_gate"""
_OPTIONS: dict[str, tuple[Any, Any]] = {
    **dict.fromkeys(_FLAGS.split(), (bool, False)),
    **dict.fromkeys(("scale", "gate_lower_bound", "qk_l2norm_eps", "dt_max"), (float | None, None)),
    "num_householder": (int, 1),
    "gate_domain": (str, "log"),
    "checkpoint_every_n_tokens": (int, 0),
    "checkpoint_dtype": (torch.dtype | None, None),
    "plan_name": (str | None, None),
    "dt_softplus": (bool, True),
    "dt_min": (float, 0.0),
}
"""The type and the default of each parameter that is not a tensor."""


def _signature(required: str, optional: str, keyword_only: bool = False, **defaults: Any) -> Signature:
    parameters = []
    for name in required.split():
        kind = {"scale": float, "num_householder": int}.get(name, Tensor)
        parameters.append(Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, annotation=kind))
    passing = Parameter.KEYWORD_ONLY if keyword_only else Parameter.POSITIONAL_OR_KEYWORD
    for name in optional.split():
        kind, default = _OPTIONS.get(name, (Tensor | None, None))
        parameters.append(Parameter(name, passing, default=defaults.get(name, default), annotation=kind))
    return Signature(parameters)


def _without(names: str, removed: str) -> str:
    return " ".join(name for name in names.split() if name not in removed.split())


@dataclass(frozen=True)
class Family:
    name: str
    op: str
    """The core's name."""
    ports: Mapping[str, str]
    """The port or option of each parameter that has another name."""
    results: tuple[str, ...]
    """The forward operator's, by port."""
    differentiable: tuple[str, ...]
    """The parameters whose gradients the backward operator returns."""
    function: Signature
    summary: Signature
    summary_bwd: Signature
    fwd: Signature
    fwd_overwrite_state: Signature
    bwd: Signature


_IN_PLACE = "overwrite_initial_state state_indices"
_PRECEDING = "preceding_state_update preceding_transition"
_FOLLOWING = "following_state_grad following_transition composed_initial_state"
_CHECKPOINTS = "checkpoint_every_n_tokens checkpoint_dtype"


def _delta_rule(name: str, op: str, gates: str) -> Family:
    w = "w" if op == "gdn2" else ""
    updates, epsilon = ("num_householder", "qk_l2norm_eps") if op == "gdp" else ("", "")
    context, gives_context = ("context", "output_context") if op in ("gdn", "gdp") else ("", "")
    gates = f"use_beta_sigmoid_in_kernel allow_neg_eigval {gates} a_log dt_bias"
    inputs = f"q k v g beta {w} cu_seqlens {updates}"
    options = f"use_qk_l2norm_in_kernel batch_invariant {gates}"
    forward = f"""initial_state output_final_state {options} {_CHECKPOINTS} plan_name {_IN_PLACE} {_PRECEDING}
        {context} checkpoint_after_block output_context {epsilon}"""
    summary = f"use_qk_l2norm_in_kernel {_without(gates, 'gate_lower_bound' if w else '')} batch_invariant plan_name"
    return Family(
        name,
        op,
        {"use_qk_l2norm_in_kernel": "use_qk_l2norm", "use_beta_sigmoid_in_kernel": "use_beta_sigmoid", "dO": "do"},
        ("o", "final_state", "state_checkpoints", "composed_initial_state", "context"),
        tuple(f"q k v g beta {w} initial_state a_log dt_bias".split()),
        function=_signature(inputs, f"scale {forward}"),
        summary=_signature(_without(inputs, "q"), f"initial_state {summary} {gives_context} {epsilon}", True),
        summary_bwd=_signature(
            f"q k g beta dO cu_seqlens {updates}",
            f"scale d_final_state output_transition {summary} output_context checkpoint_every_n_tokens {epsilon}",
            keyword_only=True,
        ),
        fwd=_signature(f"{inputs} scale", _without(forward, _IN_PLACE)),
        fwd_overwrite_state=_signature(
            f"{inputs} scale initial_state",
            f"{options} {_CHECKPOINTS} plan_name state_indices output_final_state {context} checkpoint_after_block "
            + epsilon,
            output_final_state=True,
        ),
        bwd=_signature(
            f"dO {inputs} scale",
            f"""initial_state d_final_state state_checkpoints checkpoint_every_n_tokens {options} plan_name
            {_FOLLOWING} context checkpoint_after_block context_from_forward {epsilon}""",
        ),
    )


def _mamba2() -> Family:
    inputs, step = "x dt A B C cu_seqlens", "dt_softplus dt_min dt_max batch_invariant"
    first, last = "D dt_bias z initial_state", f"plan_name checkpoint_dtype {_PRECEDING} checkpoint_after_block"
    options = f"checkpoint_every_n_tokens {step}"
    return Family(
        "mamba2",
        "mamba2",
        {"x": "v", "dt": "g", "A": "a", "B": "k", "C": "q", "D": "d", "dy": "do", "y_pre": "o_pre"},
        ("o", "final_state", "state_checkpoints", "o_pre", "composed_initial_state"),
        ("x", "dt", "A", "B", "C", "D", "dt_bias", "z", "initial_state"),
        function=_signature(
            inputs, f"{first} output_final_state {options} state_indices overwrite_initial_state {last}"
        ),
        summary=_signature("x dt A B cu_seqlens", f"initial_state dt_bias {step} plan_name", keyword_only=True),
        summary_bwd=_signature(
            "dy dt A C cu_seqlens", f"d_final_state dt_bias output_transition {step} plan_name", True
        ),
        fwd=_signature(inputs, f"{first} output_final_state output_pre_gate {options} {last}"),
        fwd_overwrite_state=_signature(
            f"{inputs} initial_state",
            f"D dt_bias z {options} plan_name state_indices output_final_state checkpoint_dtype checkpoint_after_block",
            output_final_state=True,
        ),
        bwd=_signature(
            f"dy {inputs}",
            f"{first} d_final_state state_checkpoints y_pre {options} plan_name {_FOLLOWING} checkpoint_after_block",
        ),
    )


FAMILIES = (
    _delta_rule("gated_delta_net", "gdn", "safe_gate gate_domain"),
    _delta_rule("kimi_delta_attention", "kda", "safe_gate gate_lower_bound gate_domain"),
    _delta_rule("gated_delta_net_v2", "gdn2", "beta_guard safe_gate gate_domain gate_lower_bound"),
    _delta_rule("gated_delta_product", "gdp", "safe_gate gate_domain"),
    _mamba2(),
)
