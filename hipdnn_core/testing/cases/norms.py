"""Normalizations, forward and backward."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ...graph.types import DataType
from ...ops import OPS
from ...ops.norms import NormFwdPhase
from .table import FLOATS, Builder, case

EPSILON, MOMENTUM = 1e-3, 0.25
Dims = tuple[int, ...]


@dataclass(frozen=True)
class Problem:
    """One norm of one shape. It gives a forward row and a backward row."""

    op: str
    option: str
    x: Dims
    scale: Dims
    stats: Dims
    types: Sequence[DataType] = FLOATS

    @property
    def axes(self) -> Dims:
        return tuple(axis for axis, size in enumerate(self.stats) if size == 1)


_WITH_DOUBLE, _HALF = (*FLOATS, DataType.DOUBLE), (DataType.HALF,)
_RMS = Problem("rmsnorm", "rows", (3, 7, 200), (1, 1, 200), (3, 7, 1), _WITH_DOUBLE)
_LAYER = Problem("layernorm", "rows", (37, 96, 1, 1), (1, 96, 1, 1), (37, 1, 1, 1), _WITH_DOUBLE)
_ADAPTIVE = Problem("adalayernorm", "rows", (3, 11, 40), (3, 1, 40), (3, 11, 1))
_INSTANCE = Problem("instancenorm", "image", (3, 5, 6, 7), (1, 5, 1, 1), (3, 5, 1, 1))
_BATCH = Problem("batchnorm", "image", (4, 24, 5, 6), (1, 24, 1, 1), (1, 24, 1, 1), _WITH_DOUBLE)
_WIDE = Problem("layernorm", "wide", (2, 40001), (1, 40001), (2, 1), _HALF)
_LARGE_BATCH = Problem("batchnorm", "large", (5, 3, 90, 90), (1, 3, 1, 1), (1, 3, 1, 1), _HALF)
PROBLEMS = (
    _RMS,
    Problem("rmsnorm", "two_axes", (2, 3, 4, 5), (1, 1, 4, 5), (2, 3, 1, 1), _HALF),
    Problem("rmsnorm", "narrow", (700, 3), (3,), (700, 1), (DataType.FLOAT,)),
    replace(_WIDE, op="rmsnorm"),
    _LAYER,
    Problem("layernorm", "channels", (2, 20, 3, 5), (1, 20, 1, 1), (2, 1, 3, 5), _HALF),
    _WIDE,
    _ADAPTIVE,
    _INSTANCE,
    Problem("instancenorm", "volume", (2, 2, 20, 30, 40), (1, 2, 1, 1, 1), (2, 2, 1, 1, 1), _HALF),
    _BATCH,
    _LARGE_BATCH,
    Problem("batchnorm", "matrix", (33, 10), (1, 10), (1, 10), _HALF),
)
HARD_PROBLEMS = tuple(
    replace(problem, option=f"{problem.option}_far_from_zero", types=(DataType.FLOAT,))
    for problem in (_RMS, _LAYER, _WIDE, _ADAPTIVE, _INSTANCE, _BATCH, _LARGE_BATCH)
)


def _wide(c: Builder) -> DataType:
    return DataType.DOUBLE if c.dtype == DataType.DOUBLE else DataType.FLOAT


def _positive(c: Builder, dims: Dims) -> Any:
    return c.input(dims, _wide(c), c.random.uniform(0.5, 2, dims))


def _normalize(c: Builder, p: Problem, x: Any) -> list[Any]:
    """In training. Declares scale, bias and epsilon, then a batch norm's running statistics and momentum."""
    scale, bias = (c.input(p.scale, _wide(c) if p.op == "batchnorm" else None) for _ in range(2))
    arguments = {"x": x, "scale": scale, "bias": bias, "epsilon": c.scalar(EPSILON, len(p.x))}
    if p.op == "batchnorm":
        arguments["prev_running_mean"] = c.input(p.stats, _wide(c))
        arguments["prev_running_variance"] = _positive(c, p.stats)
        arguments["momentum"] = c.scalar(MOMENTUM, len(p.x))
    else:
        arguments["forward_phase"] = NormFwdPhase.TRAINING
    return list(c.graph.node(p.op, outputs=list(OPS[p.op].outputs), **arguments).values())


def _output_all(c: Builder, full: Any, dims: Dims, others: Sequence[Any], other_dims: Dims) -> None:
    c.output(full, dims)
    for tensor in others:
        c.output(tensor, other_dims, _wide(c))


def _forward(c: Builder, p: Problem, values: np.ndarray | None = None) -> None:
    y, *stats = _normalize(c, p, c.input(p.x, values=values))
    _output_all(c, y, p.x, stats, p.stats)


def _far_from_zero(c: Builder, p: Problem) -> None:
    """Noise around 10^4, where E[x^2] - E[x]^2 is useless. The first set of statistics covers one constant."""
    values = 1e4 + c.random.standard_normal(p.x)
    values[tuple(slice(None) if size == 1 else 0 for size in p.stats)] = 12345.678
    _forward(c, p, values)


def _saved(c: Builder, p: Problem, x: np.ndarray) -> list[Any]:
    """The statistics that the forward op saves."""
    x = x.astype(c.dtype.numpy).astype(np.float64)
    mean = 0 if p.op == "rmsnorm" else x.mean(p.axes, keepdims=True)
    inverse = (((x - mean) ** 2).mean(p.axes, keepdims=True) + EPSILON) ** -0.5
    return [c.input(p.stats, _wide(c), stat) for stat in ([inverse] if p.op == "rmsnorm" else [mean, inverse])]


def _backward_inputs(c: Builder, p: Problem, center: float = 0.5) -> list[Any]:
    values = center + c.random.standard_normal(p.x)
    return [c.input(p.x), c.input(p.x, values=values), c.input(p.scale), *_saved(c, p, values)]


def _differentiate(c: Builder, p: Problem, *inputs: Any) -> None:
    """The inputs are dY, X, the scale and the saved statistics."""
    ports = ("dy", "x", "scale", *(["inv_rms"] if p.op == "rmsnorm" else ["mean", "inv_variance"]))
    dx, *others = c.graph.node(f"{p.op}_backward", outputs=["dbias"], **dict(zip(ports, inputs))).values()
    _output_all(c, dx, p.x, others, p.scale)


def _backward(c: Builder, p: Problem, center: float = 0.5) -> None:
    _differentiate(c, p, *_backward_inputs(c, p, center))


for _p in PROBLEMS:
    case(_p.op, _p.types, option=_p.option)(partial(_forward, p=_p))
    case(f"{_p.op}_backward", _p.types, option=_p.option)(partial(_backward, p=_p))
for _p in HARD_PROBLEMS:
    case(_p.op, _p.types, option=_p.option)(partial(_far_from_zero, p=_p))
    case(f"{_p.op}_backward", _p.types, option=_p.option)(partial(_backward, p=_p, center=1e4))


@case("rmsnorm")
def residual_swish(c: Builder) -> None:
    total = c.graph.add(c.input(_RMS.x), c.input(_RMS.x))
    (y,) = c.graph.rmsnorm(total, c.input(_RMS.scale), c.scalar(EPSILON, 3), forward_phase=NormFwdPhase.INFERENCE)
    c.output(total, _RMS.x, DataType.FLOAT)
    c.output(c.graph.swish(y), _RMS.x)


@case("layernorm", _HALF)
def zero_centered_scale(c: Builder) -> None:
    x, scale = c.input(_LAYER.x), c.graph.add(c.input(_LAYER.scale), c.scalar(1))
    (y,) = c.graph.layernorm(x, scale, c.input(_LAYER.scale), c.scalar(EPSILON), forward_phase=NormFwdPhase.INFERENCE)
    c.output(y, _LAYER.x)


@case("batchnorm")
def add_relu(c: Builder) -> None:
    y, *stats = _normalize(c, _BATCH, c.input(_BATCH.x))
    _output_all(c, c.graph.relu(c.graph.add(y, c.input(_BATCH.x))), _BATCH.x, stats, _BATCH.stats)


def _relu_mask(c: Builder, p: Problem) -> None:
    y = c.graph.relu(_normalize(c, p, c.input(p.x))[0])
    c.output(c.graph.cmp_gt(y, c.scalar(0, len(p.x))), p.x, DataType.BOOLEAN)
    c.output(y, p.x)


def _masked_backward(c: Builder, p: Problem) -> None:
    dy, *others = _backward_inputs(c, p)
    _differentiate(c, p, c.graph.mul(dy, c.input(p.x, DataType.BOOLEAN)), *others)


MASKED_PROBLEMS = (_LAYER, _BATCH, _INSTANCE)
for _p in MASKED_PROBLEMS:
    case(_p.op, _HALF, option="relu_mask")(partial(_relu_mask, p=_p))
    case(f"{_p.op}_backward", _HALF, option="relu_mask")(partial(_masked_backward, p=_p))


@case("batchnorm", _HALF)
def empty_batch(c: Builder) -> None:
    _forward(c, replace(_BATCH, x=(0, *_BATCH.x[1:])))


@case("layernorm_backward", _HALF)
def no_rows(c: Builder) -> None:
    p = replace(_LAYER, x=(0, *_LAYER.x[1:]), stats=(0, 1, 1, 1))
    _backward(c, p)


@case("instancenorm_backward", _HALF)
def without_saved_stats(c: Builder) -> None:
    _differentiate(c, _INSTANCE, c.input(_INSTANCE.x), c.input(_INSTANCE.x), c.input(_INSTANCE.scale))


def _inference_inputs(c: Builder) -> list[Any]:
    """X, mean, a positive statistic, scale and bias."""
    channels = _BATCH.stats
    x, mean, spread = c.input(_BATCH.x), c.input(channels, _wide(c)), _positive(c, channels)
    return [x, mean, spread, c.input(channels, _wide(c)), c.input(channels, _wide(c))]


@case("batchnorm_inference")
def relu(c: Builder) -> None:
    c.output(c.graph.relu(c.graph.batchnorm_inference(*_inference_inputs(c))), _BATCH.x)


@case("batchnorm_inference_variance_ext")
def image(c: Builder) -> None:
    inputs = dict(zip(("x", "mean", "variance", "scale", "bias"), _inference_inputs(c)), epsilon=c.scalar(EPSILON))
    c.output(c.graph.node("batchnorm_inference_variance_ext", **inputs)["y"], _BATCH.x)


@case("batchnorm_backward", _HALF)
def recomputed_relu(c: Builder) -> None:
    dy, x, scale, mean, inverse = _backward_inputs(c, _BATCH)
    y = c.graph.batchnorm_inference(x, mean, inverse, scale, c.input(_BATCH.scale))
    _differentiate(c, _BATCH, c.graph.relu_backward(dy, y), x, scale, mean, inverse)


@case("genstats")
def scaled(c: Builder) -> None:
    for result in c.graph.genstats(c.graph.mul(c.input(_BATCH.x), c.input(_BATCH.scale))):
        c.output(result, _BATCH.stats, DataType.FLOAT)


@case("bn_finalize", _HALF)
def after_genstats(c: Builder) -> None:
    channels = _BATCH.stats
    inputs = dict(zip(("sum", "sq_sum"), c.graph.genstats(c.input(_BATCH.x))))
    inputs.update(scale=c.input(channels), bias=c.input(channels), epsilon=c.scalar(EPSILON))
    inputs.update(prev_running_mean=c.input(channels, DataType.FLOAT), prev_running_variance=_positive(c, channels))
    inputs.update(momentum=c.scalar(MOMENTUM), accum_count=c.scalar(np.prod(_BATCH.x) / channels[1], 4, DataType.INT64))
    wanted = ("next_running_mean", "next_running_variance")
    for result in c.graph.node("bn_finalize", outputs=wanted, **inputs).values():
        c.output(result, channels, DataType.FLOAT)


@case("dbn_weight")
def with_dx(c: Builder) -> None:
    inputs = dict(zip(("dy", "x", "scale", "mean", "inv_variance"), _backward_inputs(c, _BATCH)))
    dscale, dbias, of_dy, of_x, bias = c.graph.node("dbn_weight", **inputs).values()
    dx = c.graph.add(c.graph.add(c.graph.mul(inputs["dy"], of_dy), c.graph.mul(inputs["x"], of_x)), bias)
    _output_all(c, dx, _BATCH.x, (dscale, dbias), _BATCH.scale)
