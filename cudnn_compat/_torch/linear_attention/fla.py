"""Serves flash-linear-attention's chunked GDN and KDA with our operators. Calls that they cannot serve go to fla."""

import importlib
import inspect
import sys
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, NamedTuple

import torch

from ..._python.errors import cudnnGraphNotSupportedError
from .functions import FUNCTIONS

Targets = str | Iterable[str] | None


class _Target(NamedTuple):
    module: str
    function: str
    ours: str


_TARGETS = {
    "gated_delta_rule": _Target("fla.ops.gated_delta_rule", "chunk_gated_delta_rule", "gated_delta_net"),
    "kda": _Target("fla.ops.kda", "chunk_kda", "kimi_delta_attention"),
}
_ALIASES = {"gdn": "gated_delta_rule"}
_ABSENT_TARGETS = ("gated_mlp", "mlp", "short_conv", "shortconv")
_LEFT_TO_FLA = ("cp_context", "return_intermediate_states", "head_first")
_SAME_OPTIONS = ("scale", "use_qk_l2norm_in_kernel", "use_beta_sigmoid_in_kernel", "allow_neg_eigval")

_patched: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {}
"""By target: fla's function and our replacement."""
_last_path: str | None = None


def accelerate_fla(verbose: bool = True, *, targets: Targets = None) -> None:
    """Replace fla's functions, also in the modules that have imported them. The targets are "gdn" and "kda".

    Raises ImportError, and replaces nothing, if fla lacks a target that is named, or has none at all.
    """
    if absent := [name for name in _as_list(targets) if name in _ABSENT_TARGETS]:
        raise ImportError(f"accelerate_fla() has no adapter for {absent}; fla's own code serves them")
    originals, failures = {}, []
    for name in _canonical(targets):
        try:
            originals[name] = getattr(importlib.import_module(_TARGETS[name].module), _TARGETS[name].function)
        except (ImportError, AttributeError) as error:
            failures.append(f"{name} ({error})")
    if failures and (targets is not None or not originals):
        raise ImportError(f"accelerate_fla() cannot find fla's {', '.join(failures)}")
    new = [name for name in originals if not is_accelerated(name)]
    for name in new:
        _patched[name] = originals[name], _adapter(originals[name], FUNCTIONS[_TARGETS[name].ours])
        _rebind(_TARGETS[name].function, *_patched[name])
    if verbose and new:
        print(f"[cudnn.fla] accelerated fla's {', '.join(new)}; other calls fall back to fla")


def restore_fla(*, targets: Targets = None) -> None:
    """Undo `accelerate_fla`, for all targets or for these."""
    for name in _canonical(targets):
        if name in _patched:
            original, replacement = _patched.pop(name)
            _rebind(_TARGETS[name].function, replacement, original)


def is_accelerated(target: str | None = None) -> bool:
    """Whether this target, or any, is served by our operators."""
    return any(
        getattr(sys.modules.get(_TARGETS[name].module), _TARGETS[name].function, None) is _patched[name][1]
        for name in _canonical(target)
        if name in _patched
    )


def last_path() -> str | None:
    """How the latest call was served: "native", or "fallback:" and the reason."""
    return _last_path


def _as_list(targets: Targets) -> list[str]:
    return list(_TARGETS) if targets is None else [targets] if isinstance(targets, str) else list(targets)


def _canonical(targets: Targets) -> list[str]:
    names = [_ALIASES.get(name, name) for name in _as_list(targets)]
    if not names or any(name not in (*_TARGETS, *_ABSENT_TARGETS) for name in names):
        raise ValueError(f"the targets are {names}; they must be some of {list(_TARGETS)}")
    return [name for name in _TARGETS if name in names]


def _rebind(name: str, old: object, new: object) -> None:
    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get(name) is old:  # getattr would wake lazy modules
            setattr(module, name, new)


def _adapter(original: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(original)

    @wraps(original)
    @torch.compiler.disable  # as fla's functions are
    def adapted(*args: Any, **kwargs: Any) -> Any:
        global _last_path
        arguments = signature.bind(*args, **kwargs).arguments
        arguments |= arguments.pop("kwargs", {})
        reason = next((name for name in _LEFT_TO_FLA if arguments.get(name) not in (None, False)), None)
        if reason is None:
            try:
                results = _run(ours, arguments)
                _last_path = "native"
                return results
            except (cudnnGraphNotSupportedError, ValueError) as error:
                reason = str(error)
        _last_path = f"fallback:{reason}"
        return original(*args, **kwargs)

    return adapted


def _run(ours: Callable[..., Any], arguments: dict[str, Any]) -> tuple[torch.Tensor, torch.Tensor | None]:
    """fla's tensors have a batch dim, and its states are [K, V] unless it is told otherwise."""
    q, offsets = arguments["q"], arguments.get("cu_seqlens")
    if q.dim() != 4 or (offsets is not None and q.shape[0] != 1):
        raise ValueError("q must be [batch, tokens, heads, K], with a batch of 1 beside cu_seqlens")
    batch, length = q.shape[:2]
    if offsets is None:
        offsets = torch.arange(batch + 1, dtype=torch.int32, device=q.device) * length
    q, k, v, g, beta = (arguments[name].flatten(0, 1) for name in ("q", "k", "v", "g", "beta"))
    options = {name: arguments[name] for name in _SAME_OPTIONS if name in arguments}
    if arguments.get("use_gate_in_kernel"):
        g, gate_options = _gate(g, arguments.get("A_log"), arguments.get("dt_bias"), arguments.get("lower_bound"))
        options |= gate_options
    is_v_first = arguments.get("state_v_first") or arguments.get("transpose_state_layout")
    if (state := arguments.get("initial_state")) is not None:
        options["initial_state"] = (state if is_v_first else state.mT).float()
    wants_state = bool(arguments.get("output_final_state"))
    o, state = ours(q, k, v, g, beta, offsets, output_final_state=wants_state, **options)
    if wants_state and not is_v_first:
        state = state.mT.contiguous()  # fla's kernels take no strides
    return o.unflatten(0, (batch, length)), state if wants_state else None


def _gate(
    g: torch.Tensor, a_log: torch.Tensor | None, dt_bias: torch.Tensor | None, lower_bound: float | None
) -> tuple[torch.Tensor, dict[str, Any]]:
    """`g` and our options for fla's `use_gate_in_kernel`."""
    a_log = None if a_log is None else a_log.flatten()
    dt_bias = None if dt_bias is None else dt_bias.reshape(g.shape[1:])
    options = {"safe_gate": True, "a_log": a_log, "dt_bias": dt_bias}
    if g.dim() == 2:
        return g, options
    if lower_bound is not None:
        return g, options | {"gate_lower_bound": lower_bound}
    # cuDNN's KDA has no softplus gate.
    rate = torch.nn.functional.softplus(g.float() if dt_bias is None else g.float() + dt_bias)
    return -rate if a_log is None else -a_log.float().exp()[:, None] * rate, {}
