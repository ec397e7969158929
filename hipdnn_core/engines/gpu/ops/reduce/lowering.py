"""Reductions and softmax."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from .....graph.layout import Shape
from .....graph.node import Node
from .....graph.types import DataType
from .....ops.reduction import ReductionMode as Mode
from .....ops.reduction import aligned, float_type, reduction, reduction_type, softmax
from ...fusion.planner import Planner, lowers
from ...ir.expressions import Expr, apply, constant, index_along, load, maximum, number, where
from ...ir.primitives import Op
from ..sequences import group_rows
from .fold import Fold, Monoid
from .step import Reduction

_COMBINERS = {Mode.MUL: "product", Mode.MUL_NO_ZEROS: "product", Mode.MIN: "min", Mode.MAX: "max", Mode.AMAX: "max"}
"""The other modes are sums."""
_OPERATIONS = {"sum": Op.ADD, "product": Op.MUL, "max": Op.MAX_NAN, "min": Op.MIN_NAN}
_TERMS: dict[Mode, Callable[[Expr], Expr]] = {
    Mode.MUL_NO_ZEROS: lambda x: where(x.equals(0), 1, x),
    Mode.AMAX: abs,
    Mode.NORM1: abs,
    Mode.NORM2: lambda x: x * x,
}


@lowers(reduction)
def _reduction(node: Node, planner: Planner) -> None:
    dtype, mode, dims, out = reduction_type(node), node.attr("mode"), node["in"].dims, node["out"]
    is_grouped = "group_offset" in node
    x = planner.read(node["in"]) if is_grouped else planner.to_reduce(node["in"], aligned(out.dims, len(dims)))
    x, how = x.to(dtype), _COMBINERS.get(mode, "sum")
    term, count = _TERMS[mode](x) if mode in _TERMS else x, None
    if is_grouped:
        x, dims, count = _grouped(node, planner, how, term)
        term = x
    step = Reduction(planner, dims, out.dims, x)
    (result,) = step.reduce_once(how, node["in"], term)
    if mode == Mode.AVG:
        count = maximum(count, 1).to(dtype) if count else number(max(step.matrix.columns, 1), dtype)
        result = result / count if dtype.is_integer else apply(Op.DIVIDE, result, count)
    elif mode == Mode.AMAX:
        result = where(result < 0, 0, result)  # of no elements
    elif mode == Mode.NORM2:
        result = apply(Op.SQRT, result)
    step.add(row=[(out, result)])


def _grouped(node: Node, planner: Planner, how: str, term: Expr) -> tuple[Expr, Shape, Expr]:
    """Terms and dims whose plain reduction is the grouped one, and how many of the input's elements a result has."""
    (_, rows, columns), (groups, kept_rows, kept_columns) = node["in"].dims, node["out"].dims
    bounds = partial(group_rows, planner, node["group_offset"], rows=rows)
    first, last = bounds(index_along(0, (groups, 1, 1)))
    per_row, neutral = number(columns if kept_columns == 1 else 1, DataType.INT64), _neutral(how, term.dtype)
    if kept_rows != 1:
        row = index_along(0, (rows, 1))
        return where((row >= first) & (row < last), term, neutral), (groups, rows, columns), per_row
    monoid = Monoid([neutral], lambda left, right: [apply(_OPERATIONS[how], *left, *right)])
    step = Fold(planner, monoid, [term], (rows, columns), (1, columns))
    (view,) = step.add_partials(groups, bounds(index_along(0, (groups, 1))))
    partials = replace(view, dims=(*view.dims[:2], columns), strides=(*view.strides[:2], view.strides[3]))
    return load(partials), partials.dims, (last - first) * per_row


def _neutral(how: str, dtype: DataType) -> Expr:
    lowest, largest = (dtype.limits.min, dtype.limits.max) if dtype.is_integer else (-math.inf, math.inf)
    return constant({"sum": 0, "product": 1, "max": lowest, "min": largest}[how], dtype)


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
