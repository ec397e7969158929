"""Normalizations, as formulas around the totals of a `Fold`.

A mean is kept as a pivot, which is near it, plus a small offset. Sums are taken of the distances from the pivot, so
data far from zero loses no digits, and the statistics still take one pass over it.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ....graph.layout import Shape
from ....graph.node import Node
from ....graph.tensor import TensorAttributes
from ....graph.types import DataType
from ....ops import norms
from ....ops.reduction import aligned, float_type
from ..expressions import Expr, apply, constant, load, number
from ..folds import Fold
from ..memory import temporary
from ..planner import Planner, lowers
from .reduction import registers

Outputs = list[tuple[TensorAttributes | None, Expr]]
_SHORT_ROW = 16384
"""Up to here, one more round in registers is cheaper than loading samples."""


class Moments(NamedTuple):
    center: Sequence[Expr]
    """What to subtract from x, in this order: nothing, a mean, or a pivot and an offset."""
    variance: Expr


class Formulas:
    """A node's inputs and the arithmetic on them, all in the type of its statistics."""

    def __init__(self, node: Node, planner: Planner, elementwise: bool = False) -> None:
        self.node, self.planner, self.dtype = node, planner, float_type(node)
        inputs = {port: tensor for port, tensor in node.inputs.items() if "." not in port}
        tensors = list(inputs.values())
        if elementwise:
            values = planner.operands(next(iter(node.outputs.values())).dims, tensors)
        else:
            values = [planner.read(tensor) for tensor in tensors]
        self.given = {port: value.to(self.dtype) for port, value in zip(inputs, values)}

    def __call__(self, template: str, *operands: Expr | str) -> Expr:
        """An operand may be the name of an input."""
        return apply(template, self.dtype, *(self.given[each] if isinstance(each, str) else each for each in operands))

    def fold(self, values: int = 1) -> Fold:
        dims, kept = self.node["x"].dims, norms.stats_dims(self.node)
        return Fold(self.planner, dims, kept, self.given["x"], registers(self.dtype, values))

    def outputs(self, **values: Expr) -> Outputs:
        return [(self.node.outputs.get(port), value) for port, value in values.items()]

    def averages(self, fold: Fold, totals: Sequence[Expr]) -> list[Expr]:
        count = number(max(fold.frame.columns, 1), self.dtype)
        # NVIDIA's plain division may be two places off, which shows where a long row's offset cancels its pivot.
        template = "{0} / {1}" if fold.holds_rows or self.dtype == DataType.DOUBLE else "tl.div_rn({0}, {1})"
        return [self(template, total, count) for total in totals]

    def moments(self, fold: Fold) -> Moments:
        if not norms.is_centered(self.node):
            return Moments([], *self.averages(fold, fold.totals("sum", self("{0} * {0}", "x"))))
        pivot = self('tl.where(tl.abs({0}) < float("inf"), {0}, 0)', self._near_mean(fold))
        distance = self.centered([pivot])
        offset, square = self.averages(fold, fold.totals("sum", distance, self("{0} * {0}", distance)))
        return Moments([pivot, offset], self.variance(square, offset))

    def variance(self, square: Expr, mean: Expr) -> Expr:
        return self("tl.where({0} < 0, 0, {0})", self("{0} - {1} * {1}", square, mean))

    def centered(self, center: Sequence[Expr]) -> Expr:
        x = self.given["x"]
        for part in center:
            x = self("{0} - {1}", x, part)
        return x

    def inverse(self, variance: Expr | str) -> Expr:
        epsilon = self.given.get("epsilon") or number(norms.DEFAULT_EPSILON, self.dtype)
        return self("functions.rsqrt({0} + {1})", variance, epsilon)

    def affine(self, centered: Expr, inverse: Expr | str, is_scale_steady: bool) -> Expr:
        if is_scale_steady:
            y = self("{0} * {1}", centered, self("{0} * {1}", inverse, "scale"))
        else:
            y = self("{0} * {1} * {2}", centered, inverse, "scale")
        return self("{0} + {1}", y, "bias") if "bias" in self.given else y

    def running(self, mean: Expr, variance: Expr, count: Expr) -> Outputs:
        if "momentum" not in self.given:
            return []
        momentum = self("tl.where({0} == 0, 0, {1})", count, "momentum")
        unbiased = self("{0} * ({1} / tl.maximum({1} - 1, 1))", variance, count)
        blend = "(1 - {0}) * {1} + {0} * {2}"
        return self.outputs(
            next_running_mean=self(blend, momentum, "prev_running_mean", mean),
            next_running_variance=self(blend, momentum, "prev_running_variance", unbiased),
        )

    def _near_mean(self, fold: Fold) -> Expr:
        """A rough mean or, where that would cost a pass, the median of three elements, which no one outlier moves."""
        frame = fold.frame
        if 0 in frame.dims:
            return constant(0, self.dtype)
        if fold.holds_rows and frame.columns <= _SHORT_ROW:
            return self.averages(fold, fold.totals("sum", self.given["x"]))[0]
        samples = [self._sample(frame.dims, frame.reduced, place) for place in range(3)]
        return self("tl.maximum(tl.minimum({0}, {1}), tl.minimum(tl.maximum({0}, {1}), {2}))", *samples)

    def _sample(self, dims: Shape, reduced: Shape, place: int) -> Expr:
        """Away from an image's edges, and at an address that does not depend on the batch size."""
        indices = [min(place, dims[0] - 1), *(size * (2 * place + 1) // 6 for size in dims[1:])]
        ranges = [range(at, at + 1) if axis in reduced else range(dims[axis]) for axis, at in enumerate(indices)]
        sample = self.given["x"].reindexed(dims, lambda leaf: leaf.sliced(ranges))
        assert sample is not None
        return sample


def _is_scale_steady(node: Node) -> bool:
    """Whether scale has one value for each set of statistics."""
    kept = norms.stats_dims(node)
    return all(size in (1, left) for size, left in zip(aligned(node["scale"].dims, len(kept)), kept))


@lowers(norms.rmsnorm, norms.layernorm, norms.adalayernorm, norms.instancenorm, norms.batchnorm)
def _forward(node: Node, planner: Planner) -> None:
    f = Formulas(node, planner)
    fold = f.fold()
    center, variance = f.moments(fold)
    inverse = f.inverse(variance)
    stats = f.outputs(inv_variance=inverse, inv_rms=inverse)
    if center:
        mean = f("{0} + {1}", *center)
        stats += f.outputs(mean=mean) + f.running(mean, variance, number(fold.frame.columns, f.dtype))
    fold.add(element=f.outputs(y=f.affine(f.centered(center), inverse, _is_scale_steady(node))), row=stats)


@lowers(norms.batchnorm_inference, norms.batchnorm_inference_variance_ext)
def _inference(node: Node, planner: Planner) -> None:
    f = Formulas(node, planner, elementwise=True)
    inverse = f.inverse("variance") if "variance" in node else "inv_variance"
    planner.define(node["y"], f.affine(f("{0} - {1}", "x", "mean"), inverse, is_scale_steady=True))


def _stored_rows(planner: Planner, fold: Fold, values: Sequence[Expr], **outputs: Outputs) -> list[Expr]:
    """Add the fold, and put these values of each row into the workspace for the next step."""
    results = [fold.result("row", fold.kept_dims, value) for value in values]
    fold.add(**outputs)
    views = [temporary(fold.kept_dims, value.dtype) for value in values]
    for result, view in zip(results, views):
        planner.store(result, view)
    return [load(view) for view in views]


def _saved_stats(f: Formulas) -> tuple[Sequence[Expr], Expr]:
    """The center and the inverse deviation, taken again if the node is not given them."""
    if inverse := f.given.get(norms.inverse_port(f.node)):
        return [f.given["mean"]] if "mean" in f.given else [], inverse
    fold = f.fold()
    center, variance = f.moments(fold)
    *center, inverse = _stored_rows(f.planner, fold, [*center, f.inverse(variance)])
    return center, inverse


def _sum_down(f: Formulas, dims: Shape, terms: Sequence[Expr], data: Expr) -> None:
    """Define dscale and dbias as the sums of their terms, in a step of their own."""
    fold = Fold(f.planner, dims, f.node["scale"].dims, data, registers(f.dtype, len(terms)))
    fold.add(row=_parameter_gradients(f, fold.totals("sum", *terms)))


def _parameter_gradients(f: Formulas, sums: Sequence[Expr]) -> Outputs:
    return f.outputs(**dict(zip(("dscale", "dbias"), sums)))


@lowers(
    norms.rmsnorm_backward,
    norms.layernorm_backward,
    norms.adalayernorm_backward,
    norms.instancenorm_backward,
    norms.batchnorm_backward,
)
def _backward(node: Node, planner: Planner) -> None:
    f = Formulas(node, planner)
    center, inverse = _saved_stats(f)
    normal, dy = f("{0} * {1}", f.centered(center), inverse), f.given["dy"]
    terms = [f("{0} * {1}", dy, normal), dy][: 1 + ("dbias" in node)]
    # A steady scale is left out of the row's sums, which then also serve dscale and dbias.
    is_steady = _is_scale_steady(node) and bool(center)
    fold = f.fold(2 if is_steady else 2 + len(terms))
    sums_here = not is_steady and fold.holds_rows
    if not (is_steady or sums_here):
        _sum_down(f, node["x"].dims, terms, dy)  # before dx, which may be written over dy
        fold = f.fold(2)

    gradient = dy if is_steady else f("{0} * {1}", dy, "scale")
    totals = fold.totals("sum", *[f("{0} * {1}", gradient, normal), gradient][: 1 + bool(center)])
    slope, *drift = f.averages(fold, totals)
    rest = f("{0} - {1} * {2}", f("{0} - {1}", gradient, *drift) if drift else gradient, normal, slope)
    dx = f.outputs(dx=f("{0} * {1}", rest, f("{0} * {1}", inverse, "scale") if is_steady else inverse))
    if sums_here:
        fold.add(element=dx, across=_parameter_gradients(f, fold.sums_across(node["scale"].dims, *terms)))
    elif not is_steady:
        fold.add(element=dx)
    elif aligned(node["scale"].dims, len(fold.kept_dims)) == fold.kept_dims:
        fold.add(element=dx, row=_parameter_gradients(f, totals))
    else:
        sums = _stored_rows(planner, fold, totals, element=dx)
        _sum_down(f, fold.kept_dims, sums, sums[0])


@lowers(norms.genstats)
def _genstats(node: Node, planner: Planner) -> None:
    f = Formulas(node, planner)
    fold = f.fold()
    total, squares = fold.totals("sum", f.given["x"], f("{0} * {0}", "x"))
    fold.add(row=f.outputs(sum=total, sq_sum=squares))


@lowers(norms.bn_finalize)
def _bn_finalize(node: Node, planner: Planner) -> None:
    f = Formulas(node, planner, elementwise=True)
    mean, square = (f("{0} / tl.maximum({1}, 1)", port, "accum_count") for port in ("sum", "sq_sum"))
    variance = f.variance(square, mean)
    inverse = f.inverse(variance)
    scale = f("{0} * {1}", "scale", inverse)
    outputs = f.outputs(eq_scale=scale, eq_bias=f("{0} - {1} * {2}", "bias", mean, scale), mean=mean)
    for tensor, value in outputs + f.outputs(inv_variance=inverse) + f.running(mean, variance, f.given["accum_count"]):
        planner.define(tensor, value)


@lowers(norms.dbn_weight)
def _dbn_weight(node: Node, planner: Planner) -> None:
    f = Formulas(node, planner)
    fold = f.fold(2)
    totals = fold.totals("sum", f("{0} * ({1} - {2}) * {3}", "dy", "x", "mean", "inv_variance"), f.given["dy"])
    slope, drift = f.averages(fold, totals)
    of_dy = f("{0} * {1}", "scale", "inv_variance")
    of_x = f("-{0} * {1} * {2}", of_dy, "inv_variance", slope)
    bias = f("-{0} * {1} - {2} * {3}", of_dy, drift, of_x, "mean")
    fold.add(row=_parameter_gradients(f, totals) + f.outputs(eq_scale_dy=of_dy, eq_scale_x=of_x, eq_bias=bias))
