"""Causal conv1d, forward and backward."""

from functools import partial
from typing import Any

from ...graph.types import DataType
from ...ops.causal_conv1d import CausalConv1dActivation
from .table import FLOATS, Builder, case

PROBLEMS = {
    # dims, width, activation, whether there is a bias, types
    "silu": ((2, 6, 37), 4, CausalConv1dActivation.SILU, True, (*FLOATS, DataType.DOUBLE)),
    "plain": ((3, 5, 300), 3, CausalConv1dActivation.IDENTITY, False, (DataType.HALF,)),
    "wider_than_long": ((2, 4, 5), 7, CausalConv1dActivation.IDENTITY, True, (DataType.HALF,)),
    "empty_batch": ((0, 4, 5), 2, CausalConv1dActivation.SILU, True, (DataType.HALF,)),
}


def _arguments(option: str, c: Builder) -> dict[str, Any]:
    dims, width, activation, has_bias, _ = PROBLEMS[option]
    x, weight = c.input(dims), c.input((dims[1], width))
    return {"x": x, "weight": weight, "bias": c.input(dims[1:2]) if has_bias else None, "activation": activation}


def _forward(option: str, c: Builder) -> None:
    c.output(c.graph.node("causal_conv1d", **_arguments(option, c))["y"], PROBLEMS[option][0])


def _backward(option: str, c: Builder) -> None:
    dims, width, _, has_bias, _ = PROBLEMS[option]
    wanted = ["dbias"] if has_bias else []
    gradients = c.graph.node("causal_conv1d_backward", outputs=wanted, **_arguments(option, c), dy=c.input(dims))
    for tensor, its_dims in zip(gradients.values(), (dims, (dims[1], width), dims[1:2])):
        c.output(tensor, its_dims)


for _option, _problem in PROBLEMS.items():
    for _op, _declare in (("causal_conv1d", _forward), ("causal_conv1d_backward", _backward)):
        case(_op, _problem[-1], option=_option)(partial(_declare, _option))
