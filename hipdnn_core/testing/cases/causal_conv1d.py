"""Causal conv1d, forward and backward."""

from functools import partial
from typing import Any

import numpy as np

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


_OFFSETS = np.array([2, 72, 72, 73, 110])
"""Of 112 tokens, some of which are in no sequence."""


def _packed_arguments(c: Builder) -> dict[str, Any]:
    return {
        "x": c.input((1, 6, 112)),
        "weight": c.input((6, 4), DataType.FLOAT),
        "bias": c.input((6,), DataType.FLOAT),
        "cu_seqlens": c.input(_OFFSETS.shape, DataType.INT32, _OFFSETS),
        "initial_state": c.input((4, 6, 3)),
        "activation": CausalConv1dActivation.SILU,
    }


@case("causal_conv1d", option="packed_with_states")
def _packed_forward(c: Builder) -> None:
    results = c.graph.node("causal_conv1d", outputs=["final_state"], **_packed_arguments(c))
    c.output(results["y"], (1, 6, 112))
    c.output(results["final_state"], (4, 6, 3))


@case("causal_conv1d_backward", option="packed_with_states")
def _packed_backward(c: Builder) -> None:
    arguments = _packed_arguments(c) | {"dy": c.input((1, 6, 112)), "d_final_state": c.input((4, 6, 3))}
    gradients = c.graph.node("causal_conv1d_backward", outputs=["dbias", "d_initial_state"], **arguments)
    for tensor, port in zip(gradients.values(), ("x", "weight", "bias", "initial_state")):
        c.output(tensor, arguments[port].dims)


@case("causal_conv1d", (DataType.BFLOAT16,))
def _decode_in_pool(c: Builder) -> None:
    inputs = {"x": c.input((3, 6, 1)), "weight": c.input((6, 4)), "initial_state": c.input((3, 6, 5))}
    indices = c.input((3,), DataType.INT32, [2, 0, 1])
    results = c.graph.node("causal_conv1d", outputs=["final_state"], **inputs, state_indices=indices)
    c.output(results["y"], (3, 6, 1))
    c.output(results["final_state"], (3, 6, 5))
