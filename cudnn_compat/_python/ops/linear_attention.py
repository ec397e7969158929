"""The linear-attention methods of `pygraph`, made from the ops' declarations. Editors read the generated `.pyi`."""

from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

from hipdnn_core import GateDomain
from hipdnn_core.internal import Op, linear_attention

from ..errors import InvalidValueError
from ..tensors import NOT_SET, tensor
from .base import OpFamily, OutDims, renamed

_CAPITALIZED = "O", "O_pre", "dO", "dQ", "dK", "dV", "dG", "dBeta", "dW", "dA", "dD", "dZ"
NVIDIA_NAMES = {name.lower(): name for name in _CAPITALIZED}
"""For the ports whose names differ."""
_KEYWORDS = {"name": "", "compute_data_type": None, "out_dims": None}


def gate_domain_named(name: str) -> GateDomain:
    if name not in ("log", "linear"):
        raise InvalidValueError(f"gate_domain must be 'log' or 'linear', not {name!r}")
    return GateDomain[name.upper()]


class LinearAttentionOps(OpFamily):
    """Each method takes tensors, then options; None is the default. Its list has None for what is not made."""

    def _add_linear_attention(
        self,
        op: Op,
        name: str = "",
        compute_data_type: Any = None,
        out_dims: OutDims = None,
        **given: Any,
    ) -> list[tensor | None]:
        arguments = {key.lower(): value for key, value in given.items()}
        if arguments.get("gate_domain") is not None:
            arguments["gate_domain"] = gate_domain_named(arguments["gate_domain"])
        compute_type = NOT_SET if compute_data_type is None else compute_data_type
        outputs = self._add(
            op.name, name, compute_type, linear_attention.wanted_outputs(op, arguments), out_dims=out_dims, **arguments
        )
        for port, result in outputs.items():
            result.dtype = linear_attention.output_type(self._program.model.nodes[-1], port)
            renamed(result, NVIDIA_NAMES.get(port, port))
        return [outputs.get(port) for port in op.outputs]


def _method(op: Op) -> Callable[..., list[tensor | None]]:
    names = [NVIDIA_NAMES.get(name, name) for name in (*op.inputs, *op.attrs)]
    signature = Signature(
        [
            Parameter("self", Parameter.POSITIONAL_ONLY),
            *(Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=None) for name in names),
            *(Parameter(name, Parameter.KEYWORD_ONLY, default=default) for name, default in _KEYWORDS.items()),
        ]
    )

    def add_node(self: LinearAttentionOps, *args: Any, **kwargs: Any) -> list[tensor | None]:
        try:
            arguments = signature.bind(self, *args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{op.name}() {error}") from None
        return arguments.pop("self")._add_linear_attention(op, **arguments)  # type: ignore[no-any-return]

    results = ", ".join(NVIDIA_NAMES.get(port, port) for port in op.outputs)
    add_node.__name__, add_node.__doc__ = op.name, f"{op.infer.__doc__} Returns [{results}]."
    vars(add_node)["__signature__"] = signature
    return add_node


for _op in linear_attention.LINEAR_ATTENTION_OPS:
    setattr(LinearAttentionOps, _op.name, _method(_op))
