"""Pointwise ops, written as their definitions."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...graph.node import Node
from ...ops.pointwise import PointwiseMode as Mode
from ...ops.pointwise import operand_ports, pointwise, working_type
from .values import Values, computes

_exact_erf = np.frompyfunc(math.erf, 1, 1)
_GELU_SCALE, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


def _erf(x: np.ndarray) -> np.ndarray:
    return np.asarray(_exact_erf(x), x.dtype)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -x))


def _normal_cdf(x: np.ndarray) -> np.ndarray:
    return (1 + _erf(x / math.sqrt(2))) / 2


def _gelu_tanh(x: np.ndarray) -> np.ndarray:
    return np.tanh(_GELU_SCALE * (x + _GELU_CUBIC * x * x * x))


def _gelu_tanh_slope(x: np.ndarray) -> np.ndarray:
    tanh = _gelu_tanh(x)
    return (1 + tanh + x * (1 - tanh * tanh) * _GELU_SCALE * (1 + 3 * _GELU_CUBIC * x * x)) / 2


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Integers divide towards zero, and give 0 for a divisor of 0."""
    return (a - np.fmod(a, b)) // b if a.dtype.kind == "i" else a / b


def _relu_limits(node: Node) -> tuple[float, float, float]:
    upper = node.attr("relu_upper_clip")
    lower, slope = node.attr("relu_lower_clip") or 0.0, node.attr("relu_lower_clip_slope") or 0.0
    return lower, math.inf if upper is None else upper, slope


def _relu(node: Node, x: np.ndarray) -> np.ndarray:
    lower, upper, slope = _relu_limits(node)
    return np.where(x < lower, lower + slope * (x - lower) if slope else lower, np.minimum(x, upper))


def _relu_backward(node: Node, dy: np.ndarray, x: np.ndarray) -> np.ndarray:
    lower, upper, slope = _relu_limits(node)
    clipped = x >= upper if node.attr("relu_excludes_upper_clip") else x > upper
    return np.where(x <= lower, slope * dy if slope else 0, np.where(clipped, 0, dy))


def _swish_backward(node: Node, dy: np.ndarray, x: np.ndarray) -> np.ndarray:
    z = node.attr("swish_beta") * x
    return dy * _sigmoid(z) * (1 + z * _sigmoid(-z))


_PLAIN: dict[Mode, Callable[..., Any]] = {
    Mode.ABS: np.abs,
    Mode.ADD: np.add,
    Mode.ADD_SQUARE: lambda a, b: a + b * b,
    Mode.BINARY_SELECT: lambda a, b, condition: np.where(condition, a, b),
    Mode.CEIL: np.ceil,
    Mode.CMP_EQ: np.equal,
    Mode.CMP_GE: np.greater_equal,
    Mode.CMP_GT: np.greater,
    Mode.CMP_LE: np.less_equal,
    Mode.CMP_LT: np.less,
    Mode.CMP_NEQ: np.not_equal,
    Mode.COS: np.cos,
    Mode.DIV: _divide,
    Mode.ERF: _erf,
    Mode.EXP: np.exp,
    Mode.FLOOR: np.floor,
    Mode.GELU_APPROX_TANH_BWD: lambda dy, x: dy * _gelu_tanh_slope(x),
    Mode.GELU_APPROX_TANH_FWD: lambda x: x * (1 + _gelu_tanh(x)) / 2,
    Mode.GELU_BWD: lambda dy, x: dy * (_normal_cdf(x) + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi)),
    Mode.GELU_FWD: lambda x: x * _normal_cdf(x),
    Mode.IDENTITY: lambda x: x,
    Mode.LOG: np.log,
    Mode.LOGICAL_AND: np.logical_and,
    Mode.LOGICAL_NOT: np.logical_not,
    Mode.LOGICAL_OR: np.logical_or,
    Mode.MAX: np.maximum,
    Mode.MIN: np.minimum,
    Mode.MOD: np.fmod,
    Mode.MUL: np.multiply,
    Mode.NEG: np.negative,
    Mode.POW: np.power,
    Mode.RECIPROCAL: np.reciprocal,
    Mode.RSQRT: lambda x: 1 / np.sqrt(x),
    Mode.SIGMOID_BWD: lambda dy, x: dy * _sigmoid(x) * _sigmoid(-x),
    Mode.SIGMOID_FWD: _sigmoid,
    Mode.SIN: np.sin,
    Mode.SQRT: np.sqrt,
    Mode.SUB: np.subtract,
    Mode.TAN: np.tan,
    Mode.TANH_BWD: lambda dy, x: dy / np.cosh(x) ** 2,
    Mode.TANH_FWD: np.tanh,
}
_WITH_OPTIONS: dict[Mode, Callable[..., Any]] = {
    Mode.ELU_BWD: lambda node, dy, x: np.where(x > 0, dy, dy * node.attr("elu_alpha") * np.exp(x)),
    Mode.ELU_FWD: lambda node, x: np.where(x > 0, x, node.attr("elu_alpha") * np.expm1(x)),
    Mode.RELU_BWD: _relu_backward,
    Mode.RELU_FWD: _relu,
    Mode.SOFTPLUS_BWD: lambda node, dy, x: dy * _sigmoid(node.attr("softplus_beta") * x),
    Mode.SOFTPLUS_FWD: lambda node, x: np.logaddexp(0, node.attr("softplus_beta") * x) / node.attr("softplus_beta"),
    Mode.SWISH_BWD: _swish_backward,
    Mode.SWISH_FWD: lambda node, x: x * _sigmoid(node.attr("swish_beta") * x),
}


def evaluate(node: Node, operands: Sequence[np.ndarray]) -> np.ndarray:
    """Any mode but GEN_INDEX, before rounding to the output's type."""
    mode, dtype = node.attr("operation"), working_type(node).numpy
    arrays = [array.astype(dtype, copy=False) for array in operands[:2]] + [array != 0 for array in operands[2:]]
    return np.asarray(_PLAIN[mode](*arrays) if mode in _PLAIN else _WITH_OPTIONS[mode](node, *arrays))


@computes(pointwise)
def _pointwise(node: Node, values: Values) -> None:
    out, mode = node["out_0"], node.attr("operation")
    if mode == Mode.GEN_INDEX:
        values.write(out, np.indices(out.dims, sparse=True)[node.attr("axis")])
    else:
        values.write(out, evaluate(node, [values.read(node[port]) for port in operand_ports(mode)]))
