"""The operators of a family, such as `torch.ops.cudnn.mamba2_fwd`. A result that is not asked for has no elements."""

from collections.abc import Callable, Mapping
from inspect import Parameter, Signature
from types import GenericAlias
from typing import Any

import torch
from torch import Tensor

from hipdnn_core import OPS
from hipdnn_core.internal import linear_attention

from ..._python.ops.linear_attention import gate_domain_named
from ..graphs import run_op, wide_type
from ..operators import operator
from .signatures import Family

Arguments = dict[str, Any]
Tensors = dict[str, Tensor]

_FOLDED = (
    ("preceding_state_update", "preceding_transition"),
    ("following_state_grad", "following_transition"),
    ("composed_initial_state",),
    ("o_pre",),
)
"""Inputs that count as absent if they have no elements, as on the first rank."""
_WITHOUT_EFFECT = ("input_context", "output_context", "context_from_forward")
"""The context is always empty."""


class Operators:
    def __init__(self, family: Family) -> None:
        self.family = family
        gradients = tuple(linear_attention.GRADIENTS[family.ports.get(name, name)] for name in family.differentiable)
        public, private = f"cudnn::{family.name}", f"cudnn_compat::{family.name}"
        self.fwd = self._define(f"{public}_fwd", family.fwd, "", _forward_results, family.results)
        self.fwd.register_autograd(self._gradients, setup_context=self._save)
        self.fwd_overwrite_state = self._define(
            f"{public}_fwd_overwrite_state",
            family.fwd_overwrite_state,
            "",
            _in_place_results,
            ("o", "state_checkpoints"),
        )
        self.bwd = self._define(f"{public}_bwd", family.bwd, "_bwd", _backward_results, gradients)
        self.summary = self._define(
            f"{private}_summary", family.summary, "_summary", _summary_results, ("final_state", "transition")
        )
        self.summary_bwd = self._define(
            f"{private}_summary_bwd",
            family.summary_bwd,
            "_summary_bwd",
            _summary_results,
            ("d_initial_state", "transition"),
        )

    def _define(
        self,
        name: str,
        signature: Signature,
        suffix: str,
        allocate: Callable[[Arguments], Tensors],
        results: tuple[str, ...],
    ) -> Any:
        op = OPS[self.family.op + suffix]
        ports = [self.family.ports.get(parameter, parameter) for parameter in signature.parameters]
        defaults = dict(zip(ports, (parameter.default for parameter in signature.parameters.values())))

        def prepare(args: tuple[Any, ...]) -> tuple[Arguments, Tensors]:
            arguments = _checked(name, defaults | dict(zip(ports, args)))
            return arguments, {port: x for port, x in allocate(arguments).items() if port in op.outputs}

        def in_order(arguments: Arguments, made: Tensors) -> tuple[Tensor, ...]:
            return tuple(made[port] if port in made else _nothing(arguments["k"], port) for port in results)

        def run(*args: Any) -> tuple[Tensor, ...]:
            arguments, made = prepare(args)
            inputs = {port: arguments.get(port) for port in op.inputs if port != "state_checkpoints"}
            run_op(op.name, {"k": arguments["k"], **inputs, **made}, **_options(op.attrs, arguments))
            return in_order(arguments, made)

        positional = [each.replace(kind=Parameter.POSITIONAL_OR_KEYWORD) for each in signature.parameters.values()]
        returns = GenericAlias(tuple, (Tensor,) * len(results))
        vars(run)["__signature__"] = Signature(positional, return_annotation=returns)
        mutates = ["initial_state"] if allocate is _in_place_results else []
        return operator(name, lambda *args: in_order(*prepare(args)), mutates)(run)

    def _save(self, ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        results = dict(zip(self.family.results, output))
        arguments = dict(zip(self.family.fwd.parameters, inputs))
        arguments |= {"y_pre": results.get("o_pre"), "composed_initial_state": results["composed_initial_state"]}
        tensors = {name: value for name, value in arguments.items() if isinstance(value, Tensor)}
        ctx.save_for_backward(*tensors.values())
        ctx.tensor_names = tuple(tensors)
        ctx.options = {name: value for name, value in arguments.items() if name not in tensors}
        ctx.output_shape = output[0].shape
        ctx.mark_non_differentiable(*output[2:])
        ctx.set_materialize_grads(False)

    def _gradients(self, ctx: Any, do: Tensor | None, d_final_state: Tensor | None, *_: Any) -> tuple[Any, ...]:
        family, saved = self.family, ctx.saved_tensors
        arguments = ctx.options | dict(zip(ctx.tensor_names, saved))
        if arguments.get("z") is not None and not arguments["output_pre_gate"]:
            again = arguments | {"output_pre_gate": True}
            arguments["y_pre"] = self.fwd(*(again[name] for name in family.fwd.parameters))[3]
        arguments["dO"] = arguments["dy"] = saved[0].new_zeros(ctx.output_shape) if do is None else do
        arguments["d_final_state"] = d_final_state if arguments["output_final_state"] else None
        results = self.bwd(*(arguments.get(name, each.default) for name, each in family.bwd.parameters.items()))
        gradients = {name: x for name, x in zip(family.differentiable, results) if arguments[name] is not None}
        if arguments["composed_initial_state"].numel():  # its gradient belongs to the ranks before this one
            gradients.pop("initial_state", None)
        return tuple(gradients.get(name) for name in family.fwd.parameters)


def _checked(name: str, arguments: Arguments) -> Arguments:
    """Enough to allocate the results. The core checks the rest."""
    arguments.setdefault("k", arguments.get("q"))  # mamba2's backward summary does not depend on it
    for port, rank in {"q": 3, "k": 3, "v": 3, "do": 3, "g": 2, "cu_seqlens": 1}.items():
        if port in arguments and arguments[port].dim() < rank:
            found = list(arguments[port].shape)
            raise ValueError(f"{name}: {port} has dims {found}, but packed tokens need at least {rank} dims")
    for ports in _FOLDED:
        is_empty = all(arguments.get(port) is not None and arguments[port].shape[:1] == (0,) for port in ports)
        if is_empty and (ports != ("o_pre",) or arguments.get("z") is None):
            arguments |= dict.fromkeys(ports)
    return arguments


def _options(attributes: Mapping[str, Any], arguments: Arguments) -> Arguments:
    options = {name: arguments[name] for name in attributes if name in arguments and name not in _WITHOUT_EFFECT}
    if "gate_domain" in options:
        options["gate_domain"] = gate_domain_named(options["gate_domain"])
    return options


def _nothing(like: Tensor, port: str) -> Tensor:
    return like.new_empty(0, dtype=torch.uint8 if port == "context" else like.dtype)


def _states(arguments: Arguments, rows: int | None = None, dtype: torch.dtype | None = None) -> Tensor:
    """By default one for each sequence, in float32."""
    k, values = arguments["k"], arguments["v" if "v" in arguments else "do"]
    rows = _sequences(arguments) if rows is None else rows
    return k.new_empty(rows, arguments["g"].shape[1], values.shape[-1], k.shape[-1], dtype=dtype or wide_type(k.dtype))


def _sequences(arguments: Arguments) -> int:
    return torch.sym_max(arguments["cu_seqlens"].shape[0] - 1, 0)


def _outputs(arguments: Arguments) -> Tensors:
    """Those of the forward pass that are not a final state."""
    k, (tokens, heads) = arguments["k"], arguments["g"].shape[:2]
    made = {"o": k.new_empty(tokens, heads, arguments["v"].shape[-1])}
    if arguments.get("output_pre_gate") and arguments["z"] is not None:
        made["o_pre"] = torch.empty_like(made["o"])
    if (interval := arguments["checkpoint_every_n_tokens"]) > 0:
        blocks = tokens * arguments.get("num_householder", 1) // interval
        rows = blocks if arguments["checkpoint_after_block"] else blocks + _sequences(arguments)
        made["state_checkpoints"] = _states(arguments, torch.sym_max(rows, 1), arguments["checkpoint_dtype"] or k.dtype)
    if arguments.get("preceding_state_update") is not None:
        made["composed_initial_state"] = _states(arguments, 1)
    return made


def _forward_results(arguments: Arguments) -> Tensors:
    made, initial = _outputs(arguments), arguments["initial_state"]
    if arguments["output_final_state"]:
        made["final_state"] = _states(arguments, dtype=None if initial is None else initial.dtype)
    return made


def _in_place_results(arguments: Arguments) -> Tensors:
    return _outputs(arguments) | (
        {"final_state": arguments["initial_state"]} if arguments["output_final_state"] else {}
    )


def _backward_results(arguments: Arguments) -> Tensors:
    inputs = {gradient: arguments.get(port) for port, gradient in linear_attention.GRADIENTS.items()}
    return {gradient: x.new_empty(x.shape) for gradient, x in inputs.items() if x is not None}


def _summary_results(arguments: Arguments) -> Tensors:
    state = _states(arguments)
    made = {"d_initial_state" if "do" in arguments else "final_state": state}
    if arguments.get("output_transition", True):
        sequences, heads, _, key_dim = state.shape
        made["transition"] = state.new_empty((sequences, heads, key_dim, key_dim)[: 2 if "a" in arguments else 4])
    return made
