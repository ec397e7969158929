"""How an op is declared."""

import importlib
import pkgutil
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..graph.node import Api, Attr, Node, Op, Port

OPS: dict[str, Op] = {}
_DEFAULT_API = Api()


def declare(
    inputs: str,
    outputs: str,
    *,
    needs_compute_type: bool = True,
    shaped_by_caller: bool = False,
    ragged_ports: str = "",
    reordered_ports: str = "",
    in_place: Mapping[str, str] | None = None,
    strides_from_arrays: bool = False,
    api: Api | None = _DEFAULT_API,
    **attrs: Attr,
) -> Callable[[Callable[[Node], None]], Op]:
    """Declare the op that is named after the decorated shape rule. Ports read `x`, `optional?` or `variadic*`."""

    def register(infer: Callable[[Node], None]) -> Op:
        name = infer.__name__.removesuffix("_")  # which keeps a builtin's name free
        ragged, reordered = frozenset(ragged_ports.split()), frozenset(reordered_ports.split())
        traits = needs_compute_type, shaped_by_caller, ragged, reordered, api, in_place or {}, strides_from_arrays
        OPS[name] = Op(name, _ports(inputs), _ports(outputs), attrs, infer, *traits)
        return OPS[name]

    return register


def no_outputs(values: Mapping[str, Any]) -> Iterable[str]:
    """The `default_outputs` of an op that makes an optional output only if the caller gives a tensor for it."""
    return ()


def import_families(package: str) -> None:
    """Import every module of a package whose modules register themselves."""
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        importlib.import_module(f"{package}.{module.name}")


def _ports(text: str) -> dict[str, Port]:
    ports = [Port(word.rstrip("?*"), optional=word.endswith("?"), variadic=word.endswith("*")) for word in text.split()]
    return {port.name: port for port in ports}
