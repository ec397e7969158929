"""Pointwise ops, as expressions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from .....graph.node import Node
from .....graph.tensor import TensorAttributes
from .....graph.types import DataType
from .....ops.callbacks import callback_path
from .....ops.pointwise import PointwiseMode as Mode
from .....ops.pointwise import operand_ports, pointwise, working_type
from ...fusion.planner import Planner, lowers
from ...ir.expressions import Apply, Expr, apply, constant, index_along, where
from ...ir.primitives import Op

_PRIMITIVES = {
    Mode.ABS: Op.ABS,
    Mode.ADD: Op.ADD,
    Mode.CEIL: Op.CEIL,
    Mode.CMP_EQ: Op.EQ,
    Mode.CMP_GE: Op.GE,
    Mode.CMP_GT: Op.GT,
    Mode.CMP_LE: Op.LE,
    Mode.CMP_LT: Op.LT,
    Mode.CMP_NEQ: Op.NE,
    Mode.COS: Op.COS,
    Mode.DIV: Op.DIVIDE,
    Mode.ERF: Op.ERF,
    Mode.EXP: Op.EXP,
    Mode.FLOOR: Op.FLOOR,
    Mode.GELU_APPROX_TANH_FWD: Op.GELU_TANH,
    Mode.LOG: Op.LOG,
    Mode.LOGICAL_AND: Op.AND,
    Mode.LOGICAL_OR: Op.OR,
    Mode.MAX: Op.MAX_NAN,
    Mode.MIN: Op.MIN_NAN,
    Mode.MOD: Op.REMAINDER,
    Mode.MUL: Op.MUL,
    Mode.POW: Op.POW,
    Mode.RSQRT: Op.RSQRT,
    Mode.SIGMOID_FWD: Op.SIGMOID,
    Mode.SIN: Op.SIN,
    Mode.SQRT: Op.SQRT,
    Mode.SUB: Op.SUB,
    Mode.TAN: Op.TAN,
}
_FORMULAS: dict[Mode, Callable[..., Expr]] = {
    **{mode: partial(apply, op) for mode, op in _PRIMITIVES.items()},
    Mode.ADD_SQUARE: lambda a, b: a + b * b,
    Mode.BINARY_SELECT: lambda a, b, mask: where(mask, a, b),
    Mode.ELU_BWD: lambda dy, x, alpha: where(x > 0, dy, dy * alpha * apply(Op.EXP, x)),
    Mode.ELU_FWD: lambda x, alpha: where(x > 0, x, alpha * apply(Op.EXPM1, x)),
    Mode.GELU_APPROX_TANH_BWD: lambda dy, x: dy * apply(Op.GELU_TANH_SLOPE, x),
    Mode.GELU_BWD: lambda dy, x: dy * apply(Op.GELU_SLOPE, x),
    Mode.GELU_FWD: lambda x: x * apply(Op.NORMAL_CDF, x),
    Mode.IDENTITY: lambda x: x,
    Mode.LOGICAL_NOT: lambda x: x.equals(0),
    Mode.NEG: lambda x: x * -1,  # Triton negates by subtracting from 0, which loses the sign of a zero
    Mode.RECIPROCAL: lambda x: apply(Op.DIVIDE, constant(1.0, x.dtype), x),
    Mode.SIGMOID_BWD: lambda dy, x: dy * apply(Op.SIGMOID_SLOPE, x),
    Mode.SOFTPLUS_BWD: lambda dy, x, beta: apply(Op.TIMES_SIGMOID, dy, x * beta),
    Mode.SOFTPLUS_FWD: lambda x, beta: apply(Op.SOFTPLUS, x * beta) / beta,
    Mode.SWISH_BWD: lambda dy, x, beta: dy * apply(Op.SWISH_SLOPE, x * beta),
    Mode.SWISH_FWD: lambda x, beta: apply(Op.TIMES_SIGMOID, x, x * beta),
    Mode.TANH_BWD: lambda dy, x: dy * 4 * apply(Op.SIGMOID_SLOPE, x * 2),
    Mode.TANH_FWD: lambda x: apply(Op.TANH, _roughly(x)),
}
_OPTIONS = {
    **dict.fromkeys((Mode.ELU_FWD, Mode.ELU_BWD), "elu_alpha"),
    **dict.fromkeys((Mode.SOFTPLUS_FWD, Mode.SOFTPLUS_BWD), "softplus_beta"),
    **dict.fromkeys((Mode.SWISH_FWD, Mode.SWISH_BWD), "swish_beta"),
}
"""The last argument of these modes' formulas."""


def _roughly(x: Expr) -> Expr:
    """For an operand whose last bits do not matter. A soft cap divides in attention's inner loop."""
    return replace(x, op=Op.DIV) if isinstance(x, Apply) and x.op is Op.DIVIDE else x


def _relu(node: Node, x: Expr) -> Expr:
    lower, upper = node.attr("relu_lower_clip") or 0.0, node.attr("relu_upper_clip")
    slope = node.attr("relu_lower_clip_slope")
    above = x if upper is None else where(x > upper, upper, x)
    return where(x < lower, (x - lower) * slope + lower if slope else lower, above)


def _relu_backward(node: Node, dy: Expr, x: Expr) -> Expr:
    lower, upper = node.attr("relu_lower_clip") or 0.0, node.attr("relu_upper_clip")
    slope = node.attr("relu_lower_clip_slope")
    above = dy
    if upper not in (None, math.inf):
        above = where(x >= upper if node.attr("relu_excludes_upper_clip") else x > upper, 0.0, dy)
    return where(x <= lower, dy * slope if slope else 0.0, above)


def evaluate(node: Node, operands: Sequence[Expr]) -> Expr:
    """A node's result, before it is rounded to the output's type. GEN_INDEX ignores its operand."""
    mode, dtype = node.attr("operation"), working_type(node)
    if mode == Mode.GEN_INDEX:
        return index_along(node.attr("axis"), node["out_0"].dims)
    values = [value.to(dtype) for value in operands[:2]] + [value.to(DataType.BOOLEAN) for value in operands[2:]]
    if mode == Mode.RELU_FWD:
        return _relu(node, *values)
    if mode == Mode.RELU_BWD:
        return _relu_backward(node, *values)
    options = [node.attr(_OPTIONS[mode])] if mode in _OPTIONS else []
    return _FORMULAS[mode](*values, *options)


def callback_result(planner: Planner, result: TensorAttributes, known: dict[TensorAttributes, Expr]) -> Expr:
    """A result of a `score_mod` or a reducer. `known` has the callback's arguments, and gains its nodes' results."""
    for node in callback_path(planner.graph, result):
        if (out := node["out_0"]) not in known:
            known[out] = evaluate(node, [known.get(t) or planner.read(t) for t in _read_by(node)]).to(out.dtype)
            known[out].labels += (node.name,)
    return known.get(result) or planner.read(result)


def _read_by(node: Node) -> list[TensorAttributes]:
    mode = node.attr("operation")
    return [] if mode == Mode.GEN_INDEX else [node[port] for port in operand_ports(mode)]


@lowers(pointwise)
def _pointwise(node: Node, planner: Planner) -> None:
    out = node["out_0"]
    planner.define(out, evaluate(node, planner.operands(out.dims, _read_by(node))))
