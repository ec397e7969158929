"""Pointwise ops, as expressions."""

from collections.abc import Sequence

from ....graph.node import Node
from ....graph.types import DataType
from ....ops.pointwise import COMPARISONS, LOGICAL, operand_ports, pointwise, working_type
from ....ops.pointwise import PointwiseMode as Mode
from ..expressions import Expr, apply, index_along, literal
from ..planner import Planner, lowers

_TEMPLATES = {
    Mode.ABS: "tl.abs({0})",
    Mode.ADD: "{0} + {1}",
    Mode.ADD_SQUARE: "{0} + {1} * {1}",
    Mode.BINARY_SELECT: "tl.where({2}, {0}, {1})",
    Mode.CEIL: "tl.ceil({0})",
    Mode.CMP_EQ: "{0} == {1}",
    Mode.CMP_GE: "{0} >= {1}",
    Mode.CMP_GT: "{0} > {1}",
    Mode.CMP_LE: "{0} <= {1}",
    Mode.CMP_LT: "{0} < {1}",
    Mode.CMP_NEQ: "{0} != {1}",
    Mode.COS: "tl.cos({0})",
    Mode.DIV: "functions.divide({0}, {1})",
    Mode.ELU_BWD: "tl.where({1} > 0, {0}, {0} * ALPHA * tl.exp({1}))",
    Mode.ELU_FWD: "tl.where({0} > 0, {0}, ALPHA * functions.expm1({0}))",
    Mode.ERF: "tl.erf({0})",
    Mode.EXP: "tl.exp({0})",
    Mode.FLOOR: "tl.floor({0})",
    Mode.GELU_APPROX_TANH_BWD: "{0} * functions.gelu_tanh_slope({1})",
    Mode.GELU_APPROX_TANH_FWD: "functions.gelu_tanh({0})",
    Mode.GELU_BWD: "{0} * functions.gelu_slope({1})",
    Mode.GELU_FWD: "{0} * functions.normal_cdf({0})",
    Mode.LOG: "tl.log({0})",
    Mode.LOGICAL_AND: "{0} & {1}",
    Mode.LOGICAL_NOT: "{0} == 0",
    Mode.LOGICAL_OR: "{0} | {1}",
    Mode.MAX: "functions.maximum({0}, {1})",
    Mode.MIN: "functions.minimum({0}, {1})",
    Mode.MOD: "functions.remainder({0}, {1})",
    Mode.MUL: "{0} * {1}",
    Mode.NEG: "{0} * -1",
    Mode.POW: "functions.power({0}, {1})",
    Mode.RECIPROCAL: "1 / {0}",
    Mode.RSQRT: "functions.rsqrt({0})",
    Mode.SIGMOID_BWD: "{0} * functions.sigmoid_slope({1})",
    Mode.SIGMOID_FWD: "functions.sigmoid({0})",
    Mode.SIN: "tl.sin({0})",
    Mode.SOFTPLUS_BWD: "functions.times_sigmoid({0}, {1} * SOFTNESS)",
    Mode.SOFTPLUS_FWD: "functions.softplus({0} * SOFTNESS) / SOFTNESS",
    Mode.SQRT: "tl.sqrt({0})",
    Mode.SUB: "{0} - {1}",
    Mode.SWISH_BWD: "{0} * functions.swish_slope({1} * BETA)",
    Mode.SWISH_FWD: "functions.times_sigmoid({0}, {0} * BETA)",
    Mode.TAN: "functions.tan({0})",
    Mode.TANH_BWD: "{0} * 4 * functions.sigmoid_slope({1} * 2)",
    Mode.TANH_FWD: "functions.tanh({0})",
}
_OPTIONS = {"ALPHA": "elu_alpha", "BETA": "swish_beta", "SOFTNESS": "softplus_beta"}


def _relu(node: Node) -> str:
    lower, slope = literal(node.attr("relu_lower_clip") or 0.0), node.attr("relu_lower_clip_slope")
    upper = node.attr("relu_upper_clip")
    if node.attr("operation") == Mode.RELU_BWD:
        above = "{0}" if upper in (None, float("inf")) else f"tl.where({{1}} >= {literal(upper)}, 0.0, {{0}})"
        return f"tl.where({{1}} > {lower}, {above}, {f'{{0}} * {literal(slope)}' if slope else '0.0'})"
    above = "{0}" if upper is None else f"tl.where({{0}} > {literal(upper)}, {literal(upper)}, {{0}})"
    below = f"({{0}} - {lower}) * {literal(slope)} + {lower}" if slope else lower
    return f"tl.where({{0}} < {lower}, {below}, {above})"


def evaluate(node: Node, operands: Sequence[Expr]) -> Expr:
    """A node's result, before it is rounded to the output's type. GEN_INDEX ignores its operand."""
    mode, dtype = node.attr("operation"), working_type(node)
    if mode == Mode.GEN_INDEX:
        return index_along(node.attr("axis"), node["out_0"].dims)
    values = [value.to(dtype) for value in operands[:2]] + [value.to(DataType.BOOLEAN) for value in operands[2:]]
    if mode == Mode.IDENTITY:
        return values[0]
    template = _relu(node) if mode in (Mode.RELU_FWD, Mode.RELU_BWD) else _TEMPLATES[mode]
    for word, option in _OPTIONS.items():
        template = template.replace(word, literal(node.attr(option)))
    return apply(template, DataType.BOOLEAN if mode in COMPARISONS or mode in LOGICAL else dtype, *values)


@lowers(pointwise)
def _pointwise(node: Node, planner: Planner) -> None:
    out, mode = node["out_0"], node.attr("operation")
    tensors = [] if mode == Mode.GEN_INDEX else [node[port] for port in operand_ports(mode)]
    planner.define(out, evaluate(node, planner.operands(out.dims, tensors)))
