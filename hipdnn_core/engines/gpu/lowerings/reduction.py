"""Reductions and softmax."""

import math

from ....graph.node import Node
from ....graph.types import DataType
from ....ops.reduction import ReductionMode as Mode
from ....ops.reduction import float_type, reduction, reduction_type, softmax
from ..expressions import apply, constant, literal, number
from ..folds import Fold
from ..planner import Planner, lowers

# How the terms are combined, the term of an element, and the result from the total {0} and the count {1}.
_MODES = {
    Mode.ADD: ("sum", "{0}", "{0}"),
    Mode.AVG: ("sum", "{0}", "{0} / {1}"),
    Mode.MUL: ("product", "{0}", "{0}"),
    Mode.MUL_NO_ZEROS: ("product", "tl.where({0} == 0, 1, {0})", "{0}"),
    Mode.MIN: ("min", "{0}", "{0}"),
    Mode.MAX: ("max", "{0}", "{0}"),
    Mode.AMAX: ("max", "tl.abs({0})", "tl.where({0} < 0, 0, {0})"),
    Mode.NORM1: ("sum", "tl.abs({0})", "{0}"),
    Mode.NORM2: ("sum", "{0} * {0}", "tl.sqrt({0})"),
}
_HIDDEN = literal(-math.inf)


def registers(dtype: DataType, values: int = 1) -> int:
    return values * dtype.bits // 32


@lowers(reduction)
def _reduction(node: Node, planner: Planner) -> None:
    dtype, (how, term, result) = reduction_type(node), _MODES[node.attr("mode")]
    x = planner.read(node["in"]).to(dtype)
    fold = Fold(planner, node["in"].dims, node["out"].dims, x, registers(dtype))
    (total,) = fold.totals(how, apply(term, dtype, x))
    count = [number(max(fold.frame.columns, 1), dtype)] if "{1}" in result else []
    fold.add(row=[(node["out"], apply(result, dtype, total, *count))])


@lowers(softmax)
def _softmax(node: Node, planner: Planner) -> None:
    dtype, dims = float_type(node), node["p"].dims
    p = planner.read(node["p"]).to(dtype)
    sink = planner.read(node["sink"]).to(dtype) if "sink" in node else constant(-math.inf, dtype)
    fold = Fold(planner, dims, (*dims[:-1], 1), p, registers(dtype))
    top = apply("functions.maximum({0}, {1})", dtype, *fold.totals("max", p), sink)
    shift = apply(f"tl.where({{0}} == {_HIDDEN}, 0, {{0}})", dtype, top)
    weight = apply("tl.exp({0} - {1})", dtype, p, shift)
    total = apply("{0} + tl.exp({1} - {2})", dtype, *fold.totals("sum", weight), sink, shift)
    share = apply("1 / tl.where({0} == 0, 1, {0})", dtype, total)  # a row that is all hidden gives zeros
    base = constant(math.log2(math.e) if node.attr("stats_use_log2") else 1, dtype)
    stats = apply("({0} + tl.log({1})) * {2}", dtype, shift, total, base)
    fold.add(
        element=[(node["s"], apply("{0} * {1}", dtype, weight, share))],
        row=[(node.get("stats"), stats), (node.get("max"), top), (node.get("sum_exp"), total)],
    )
