"""Reductions and softmax."""

import math
from collections.abc import Callable

from .....graph.node import Node
from .....ops.reduction import ReductionMode as Mode
from .....ops.reduction import float_type, reduction, reduction_type, softmax
from ...fusion.planner import Planner, lowers
from ...ir.expressions import Expr, apply, constant, number, where
from ...ir.primitives import Op
from .step import Reduction

_COMBINERS = {Mode.MUL: "product", Mode.MUL_NO_ZEROS: "product", Mode.MIN: "min", Mode.MAX: "max", Mode.AMAX: "max"}
"""The other modes are sums."""
_TERMS: dict[Mode, Callable[[Expr], Expr]] = {
    Mode.MUL_NO_ZEROS: lambda x: where(x.equals(0), 1, x),
    Mode.AMAX: abs,
    Mode.NORM1: abs,
    Mode.NORM2: lambda x: x * x,
}


@lowers(reduction)
def _reduction(node: Node, planner: Planner) -> None:
    dtype, mode = reduction_type(node), node.attr("mode")
    x = planner.read(node["in"]).to(dtype)
    step = Reduction(planner, node["in"].dims, node["out"].dims, x)
    (result,) = step.reduce(_COMBINERS.get(mode, "sum"), _TERMS[mode](x) if mode in _TERMS else x)
    if mode == Mode.AVG:
        result /= number(max(step.matrix.columns, 1), dtype)
    elif mode == Mode.AMAX:
        result = where(result < 0, 0, result)  # of no elements
    elif mode == Mode.NORM2:
        result = apply(Op.SQRT, result)
    step.add(row=[(node["out"], result)])


@lowers(softmax)
def _softmax(node: Node, planner: Planner) -> None:
    dtype, dims = float_type(node), node["p"].dims
    x = planner.read(node["p"]).to(dtype)
    sink = planner.read(node["sink"]).to(dtype) if "sink" in node else constant(-math.inf, dtype)
    step = Reduction(planner, dims, (*dims[:-1], 1), x)
    row_max = apply(Op.MAX_NAN, *step.reduce("max", x), sink)
    shift = where(row_max.equals(-math.inf), 0, row_max)
    weight = apply(Op.EXP, x - shift)
    row_sum = step.reduce("sum", weight)[0] + apply(Op.EXP, sink - shift)
    inverse = 1 / where(row_sum.equals(0), 1, row_sum)  # a row that is all masked gives zeros
    base = constant(math.log2(math.e) if node.attr("stats_use_log2") else 1, dtype)
    lse = (shift + apply(Op.LOG, row_sum)) * base
    step.add(
        element=[(node["s"], weight * inverse)],
        row=[(node.get("stats"), lse), (node.get("max"), row_max), (node.get("sum_exp"), row_sum)],
    )
