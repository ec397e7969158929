"""Normalizations, as formulas around the rounds of a `Reduction`.

A mean is kept as a pivot, which is near it, plus a small offset. Sums are taken of the distances from the pivot, so
data far from zero loses no digits, and the statistics still take one pass over it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from .....graph.layout import Shape
from .....graph.node import Node
from .....graph.tensor import TensorAttributes
from .....graph.types import DataType
from .....ops import norms
from .....ops.reduction import aligned, float_type
from ...fusion.planner import Planner, lowers
from ...ir.expressions import Expr, apply, constant, load, maximum, minimum, number, where
from ...ir.primitives import Op
from ...ir.views import Indexing, temporary
from .step import Reduction

Outputs = list[tuple[TensorAttributes | None, Expr]]
_SHORT_ROW = 16384
"""Up to here, one more round in registers is cheaper than loading samples."""


class Moments(NamedTuple):
    center: Sequence[Expr]
    """What to subtract from x, in this order: nothing, a mean, or a pivot and an offset."""
    variance: Expr


class Norm:
    """A node's inputs and the arithmetic on them, all in the type of its statistics."""

    def __init__(self, node: Node, planner: Planner, elementwise: bool = False) -> None:
        self.node, self.planner = node, planner
        self.dtype = float_type(node)
        inputs = {port: tensor for port, tensor in node.inputs.items() if "." not in port}
        tensors = list(inputs.values())
        if elementwise:
            values = planner.operands(next(iter(node.outputs.values())).dims, tensors)
        else:
            values = [planner.read(tensor) for tensor in tensors]
        self.given = {port: value.to(self.dtype) for port, value in zip(inputs, values)}

    def __getitem__(self, port: str) -> Expr:
        return self.given[port]

    def reduction(self, live_values: int = 1) -> Reduction:
        return Reduction(self.planner, self.node["x"].dims, norms.stats_dims(self.node), self["x"], live_values)

    def outputs(self, **values: Expr) -> Outputs:
        return [(self.node.outputs.get(port), value) for port, value in values.items()]

    def averages(self, step: Reduction, sums: Sequence[Expr]) -> list[Expr]:
        count = number(max(step.matrix.columns, 1), self.dtype)
        # The error of a plain division shows where a long row's offset cancels its pivot.
        divide = Op.DIV if step.is_persistent or self.dtype == DataType.DOUBLE else Op.DIV_RN
        return [apply(divide, each, count) for each in sums]

    def moments(self, step: Reduction) -> Moments:
        if not norms.is_centered(self.node):
            return Moments([], *self.averages(step, step.reduce("sum", self["x"] * self["x"])))
        guess = self._near_mean(step)
        pivot = where(abs(guess) < math.inf, guess, 0)
        distance = self.centered([pivot])
        offset, square = self.averages(step, step.reduce("sum", distance, distance * distance))
        return Moments([pivot, offset], _variance(square, offset))

    def centered(self, center: Sequence[Expr]) -> Expr:
        x = self["x"]
        for term in center:
            x -= term
        return x

    def rstd(self, variance: Expr) -> Expr:
        epsilon = self.given.get("epsilon") or number(norms.DEFAULT_EPSILON, self.dtype)
        return apply(Op.RSQRT, variance + epsilon)

    def affine(self, centered: Expr, rstd: Expr, is_scale_per_row: bool) -> Expr:
        y = centered * (rstd * self["scale"]) if is_scale_per_row else centered * rstd * self["scale"]
        return y + self["bias"] if "bias" in self.given else y

    def running(self, mean: Expr, variance: Expr, count: Expr) -> Outputs:
        if "momentum" not in self.given:
            return []
        momentum = where(count.equals(0), 0, self["momentum"])
        unbiased = variance * (count / maximum(count - 1, 1))
        return self.outputs(
            next_running_mean=(1 - momentum) * self["prev_running_mean"] + momentum * mean,
            next_running_variance=(1 - momentum) * self["prev_running_variance"] + momentum * unbiased,
        )

    def parameter_gradients(self, sums: Sequence[Expr]) -> Outputs:
        return self.outputs(**dict(zip(("dscale", "dbias"), sums)))

    def _near_mean(self, step: Reduction) -> Expr:
        """A rough mean or, where that would cost a pass, the median of three elements, which no one outlier moves."""
        matrix = step.matrix
        if 0 in matrix.dims:
            return constant(0, self.dtype)
        if step.is_persistent and matrix.columns <= _SHORT_ROW:
            return self.averages(step, step.reduce("sum", self["x"]))[0]
        a, b, c = (self._sample(matrix.dims, matrix.reduced, third) for third in range(3))
        return maximum(minimum(a, b), minimum(maximum(a, b), c))

    def _sample(self, dims: Shape, reduced: Shape, third: int) -> Expr:
        """Away from an image's edges, and at an address that does not depend on the batch size."""

        def sampled(leaf: Indexing) -> Indexing:
            for axis in reduced:
                leaf = leaf.narrowed(axis, dims[axis] * (2 * third + 1) // 6 if axis else min(third, dims[0] - 1), 1)
            return leaf

        sample = self["x"].reindexed(dims, sampled)
        assert sample is not None
        return sample


def _variance(square: Expr, mean: Expr) -> Expr:
    difference = square - mean * mean
    return where(difference < 0, 0, difference)


def _is_scale_per_row(node: Node) -> bool:
    """Whether scale has one value for each set of statistics."""
    kept = norms.stats_dims(node)
    return all(size in (1, left) for size, left in zip(aligned(node["scale"].dims, len(kept)), kept))


@lowers(norms.rmsnorm, norms.layernorm, norms.adalayernorm, norms.instancenorm, norms.batchnorm)
def _forward(node: Node, planner: Planner) -> None:
    norm = Norm(node, planner)
    step = norm.reduction()
    center, variance = norm.moments(step)
    rstd = norm.rstd(variance)
    stats = norm.outputs(inv_variance=rstd, inv_rms=rstd)
    if center:
        pivot, offset = center
        mean = pivot + offset
        stats += norm.outputs(mean=mean) + norm.running(mean, variance, number(step.matrix.columns, norm.dtype))
    y = norm.affine(norm.centered(center), rstd, _is_scale_per_row(node))
    step.add(element=norm.outputs(y=y), row=stats)


@lowers(norms.batchnorm_inference, norms.batchnorm_inference_variance_ext)
def _inference(node: Node, planner: Planner) -> None:
    norm = Norm(node, planner, elementwise=True)
    rstd = norm.rstd(norm["variance"]) if "variance" in node else norm["inv_variance"]
    planner.define(node["y"], norm.affine(norm["x"] - norm["mean"], rstd, is_scale_per_row=True))


def _stored_rows(planner: Planner, step: Reduction, values: Sequence[Expr], **outputs: Outputs) -> list[Expr]:
    """Add the step, and put these values of each row into the workspace for the next one."""
    results = [step.result("row", step.kept_dims, value) for value in values]
    step.add(**outputs)
    views = [temporary(step.kept_dims, value.dtype) for value in values]
    for result, view in zip(results, views):
        planner.store(result, view)
    return [load(view) for view in views]


def _saved_stats(norm: Norm) -> tuple[Sequence[Expr], Expr]:
    """The center and the inverse deviation, taken again if the node is not given them."""
    if rstd := norm.given.get(norms.inverse_port(norm.node)):
        return [norm["mean"]] if "mean" in norm.given else [], rstd
    step = norm.reduction()
    center, variance = norm.moments(step)
    *center, rstd = _stored_rows(norm.planner, step, [*center, norm.rstd(variance)])
    return center, rstd


def _sum_parameter_gradients(norm: Norm, dims: Shape, terms: Sequence[Expr], data: Expr) -> None:
    """Define dscale and dbias as the sums of their terms, in a step of their own."""
    step = Reduction(norm.planner, dims, norm.node["scale"].dims, data, len(terms))
    step.add(row=norm.parameter_gradients(step.reduce("sum", *terms)))


@lowers(
    norms.rmsnorm_backward,
    norms.layernorm_backward,
    norms.adalayernorm_backward,
    norms.instancenorm_backward,
    norms.batchnorm_backward,
)
def _backward(node: Node, planner: Planner) -> None:
    norm = Norm(node, planner)
    center, rstd = _saved_stats(norm)
    x_hat, dy = norm.centered(center) * rstd, norm["dy"]
    terms = [dy * x_hat, dy] if "dbias" in node else [dy * x_hat]
    # A scale for each row is left out of the row's sums, which then also serve dscale and dbias.
    shares_sums = _is_scale_per_row(node) and bool(center)
    step = norm.reduction(2 if shares_sums else 2 + len(terms))
    sums_columns = not shares_sums and step.is_persistent
    if not (shares_sums or sums_columns):
        _sum_parameter_gradients(norm, node["x"].dims, terms, dy)  # before dx, which may be written over dy
        step = norm.reduction(2)

    gradient = dy if shares_sums else dy * norm["scale"]
    sums = step.reduce("sum", gradient * x_hat, *[gradient] * bool(center))
    slope, *drift = norm.averages(step, sums)
    projected = (gradient - drift[0] if drift else gradient) - x_hat * slope
    dx = norm.outputs(dx=projected * (rstd * norm["scale"] if shares_sums else rstd))
    if sums_columns:
        step.add(element=dx, column=norm.parameter_gradients(step.column_sums(node["scale"].dims, *terms)))
    elif not shares_sums:
        step.add(element=dx)
    elif aligned(node["scale"].dims, len(step.kept_dims)) == step.kept_dims:
        step.add(element=dx, row=norm.parameter_gradients(sums))
    else:
        stored = _stored_rows(planner, step, sums, element=dx)
        _sum_parameter_gradients(norm, step.kept_dims, stored, stored[0])


@lowers(norms.genstats)
def _genstats(node: Node, planner: Planner) -> None:
    dims, kept_dims = node["x"].dims, norms.stats_dims(node)
    x = planner.to_reduce(node["x"], kept_dims).to(float_type(node))
    step = Reduction(planner, dims, kept_dims, x)
    total, squares = step.reduce_once("sum", node["x"], x, x * x)
    step.add(row=[(node.get("sum"), total), (node.get("sq_sum"), squares)])


@lowers(norms.bn_finalize)
def _bn_finalize(node: Node, planner: Planner) -> None:
    norm = Norm(node, planner, elementwise=True)
    count = maximum(norm["accum_count"], 1)
    mean = norm["sum"] / count
    variance = _variance(norm["sq_sum"] / count, mean)
    rstd = norm.rstd(variance)
    scale = norm["scale"] * rstd
    outputs = norm.outputs(eq_scale=scale, eq_bias=norm["bias"] - mean * scale, mean=mean, inv_variance=rstd)
    for tensor, value in outputs + norm.running(mean, variance, norm["accum_count"]):
        planner.define(tensor, value)


@lowers(norms.dbn_weight)
def _dbn_weight(node: Node, planner: Planner) -> None:
    norm = Norm(node, planner)
    dy, mean, rstd = norm["dy"], norm["mean"], norm["inv_variance"]
    step = norm.reduction(2)
    sums = step.reduce("sum", dy * (norm["x"] - mean) * rstd, dy)
    slope, drift = norm.averages(step, sums)
    of_dy = norm["scale"] * rstd
    of_x = -of_dy * rstd * slope
    bias = -of_dy * drift - of_x * mean
    step.add(row=norm.parameter_gradients(sums) + norm.outputs(eq_scale_dy=of_dy, eq_scale_x=of_x, eq_bias=bias))
