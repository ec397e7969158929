"""Makes a method of `Graph` that adds a node."""

from collections.abc import Callable
from copy import copy
from inspect import Parameter, Signature
from typing import Any

from .op_attributes import OpAttributes


def operation(
    kind: type[OpAttributes], takes: str | None = None, gives: str = "", also: str = ""
) -> Callable[..., Any]:
    """A method that takes tensors for the ports `takes`, then an object of `kind`. Ports with a `?` may be left off.

    It returns the outputs `gives`, with None for those that the node does not make; a single one is not put in a tuple.
    The optional outputs `also` are always made. What is left out is as the op declares it.
    """
    words = arguments_of(kind) if takes is None else takes.split()
    ports = [word.removesuffix("?") for word in words]
    least = sum(not word.endswith("?") for word in words)
    results = gives.split() if gives else results_of(kind)

    def add_node(self: Any, *arguments: Any) -> Any:
        if not (least < len(arguments) <= len(ports) + 1 and isinstance(arguments[-1], kind)):
            given = ", ".join(type(argument).__name__ for argument in arguments)
            raise TypeError(f"{kind.op.name} takes ({', '.join([*words, kind.__name__])}), not ({given})")
        tensors = {port: tensor for port, tensor in zip(ports, arguments[:-1]) if tensor is not None}
        node = copy(arguments[-1])._set(**tensors)._add_to(self._state.model, self, also.split())
        return tuple(map(node.outputs.get, results)) if len(results) > 1 else node.outputs[results[0]]

    names = ["self", *map(parameter_name, ports), "attributes"]
    vars(add_node)["__signature__"] = Signature([Parameter(name, Parameter.POSITIONAL_ONLY) for name in names])
    add_node.__name__, add_node.__doc__ = kind.op.name, f"Returns {', '.join(results)}. {kind.op.infer.__doc__ or ''}"
    return add_node


def arguments_of(kind: type[OpAttributes]) -> list[str]:
    """The ports that the op's method takes, with a `?` on those that may be left off."""
    if kind.api.takes is not None:
        return kind.api.takes.split()
    return [name for name, port in kind.op.inputs.items() if not port.optional]


def results_of(kind: type[OpAttributes]) -> list[str]:
    return kind.api.gives.split() if kind.api.gives else list(kind.op.outputs)


def parameter_name(port: str) -> str:
    return "x" if port == "in" else port
