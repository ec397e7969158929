"""The public functions of `cudnn.linear_attention`. They only choose an operator and trim its results."""

from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

import torch
from torch import Tensor

from hipdnn_core import OPS

from .operators import Arguments, Operators
from .signatures import FAMILIES, Family

Function = Callable[..., Any]


def _with_signature(name: str, signature: Signature, doc: str, body: Callable[[Arguments], Any]) -> Function:
    """A function that hands `body` all of its arguments by name. `torch.compile` cannot trace `Signature.bind`."""
    parameters = signature.parameters.values()
    names = tuple(signature.parameters)
    positional = sum(each.kind is not Parameter.KEYWORD_ONLY for each in parameters)
    defaults = {each.name: each.default for each in parameters if each.default is not Parameter.empty}

    def function(*args: Any, **kwargs: Any) -> Any:
        if len(args) > positional:
            raise TypeError(f"{name}() takes at most {positional} positional arguments, but {len(args)} were given")
        given = dict(zip(names, args))
        for key in kwargs:
            if key in given or key not in names:
                raise TypeError(f"{name}() got {'multiple values for' if key in given else 'an unexpected'} {key!r}")
        arguments = {**defaults, **given, **kwargs}
        if len(arguments) < len(names):
            raise TypeError(f"{name}() is missing {[key for key in names if key not in arguments]}")
        return body(arguments)

    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = "cudnn_compat.linear_attention.ops", doc
    vars(function)["__signature__"] = signature
    return function


def _calling(op: Any, signature: Signature) -> Callable[[Arguments], Any]:
    names = tuple(signature.parameters)
    return lambda arguments: op(*[arguments[name] for name in names])


def _forward(family: Family, operators: Operators) -> Callable[[Arguments], tuple[Tensor, ...]]:
    name, ports = family.name, family.results
    out_of_place = _calling(operators.fwd, family.fwd)
    in_place = _calling(operators.fwd_overwrite_state, family.fwd_overwrite_state)

    def forward(arguments: Arguments) -> tuple[Tensor, ...]:
        if "scale" in arguments and arguments["scale"] is None:
            arguments["scale"] = float(max(int(arguments["q"].shape[-1]), 1) ** -0.5)
        has_summaries = arguments["preceding_state_update"] is not None or arguments["preceding_transition"] is not None
        count = 4 if has_summaries else 3 if arguments["checkpoint_every_n_tokens"] else 2
        if not arguments["overwrite_initial_state"] and arguments["state_indices"] is None:
            arguments["output_pre_gate"] = torch.is_grad_enabled()
            results = dict(zip(ports, out_of_place(arguments)))
            wanted = ("o", "final_state", "state_checkpoints", "composed_initial_state")[:count]
            return tuple([results[port] for port in wanted + (("context",) if arguments.get("output_context") else ())])
        state = arguments["initial_state"]
        if state is None:
            raise ValueError(f"{name}: overwrite_initial_state and state_indices require initial_state")
        if has_summaries or arguments.get("output_context"):
            raise ValueError(
                f"{name}: preceding summaries and output_context cannot be combined with overwrite_initial_state or "
                "state_indices"
            )
        arguments["output_final_state"] = arguments["output_final_state"] or arguments["overwrite_initial_state"]
        o, checkpoints = in_place(arguments)
        return (o, state if arguments["output_final_state"] else state.new_empty(0), checkpoints)[:count]

    return forward


def _summary(op: Any, signature: Signature) -> Callable[[Arguments], Any]:
    call = _calling(op, signature)

    def summarize(arguments: Arguments) -> Any:
        with torch.no_grad():
            state, transition = call(arguments)
        if arguments.get("output_context"):
            return state, transition, state.new_empty(0, dtype=torch.uint8)
        return (state, transition) if arguments.get("output_transition", True) else state

    return summarize


def _functions(family: Family) -> dict[str, Function]:
    operators = Operators(family)
    forms = {
        "": (family.function, _forward(family, operators), "Returns (o, final_state), then what else is asked for."),
        "_summary": (family.summary, _summary(operators.summary, family.summary), "Not differentiable."),
        "_summary_bwd": (
            family.summary_bwd,
            _summary(operators.summary_bwd, family.summary_bwd),
            "Not differentiable.",
        ),
    }
    return {
        family.name + suffix: _with_signature(
            family.name + suffix, signature, f"{OPS[family.op + suffix].infer.__doc__} {note}", body
        )
        for suffix, (signature, body, note) in forms.items()
    }


FUNCTIONS = {name: function for family in FAMILIES for name, function in _functions(family).items()}
