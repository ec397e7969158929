"""Normalizations, written as their definitions, in float64."""

import math

import numpy as np

from ...graph.layout import Shape
from ...graph.node import Node
from ...ops import norms
from ...ops.reduction import reduced_axes
from .reduction import average, total
from .values import Values, computes

Arrays = dict[str, np.ndarray]


def _read(node: Node, values: Values) -> Arrays:
    return {port: values.read(tensor, np.float64) for port, tensor in node.inputs.items() if "." not in port}


def _write(node: Node, values: Values, **results: np.ndarray) -> None:
    for port, tensor in node.outputs.items():
        values.write(tensor, results[port].reshape(tensor.dims))


def _axes(node: Node) -> tuple[Shape, int]:
    """The axes that the statistics cover, and how many elements that is."""
    dims = node["x"].dims
    axes = reduced_axes(dims, norms.stats_dims(node))
    return axes, math.prod(dims[axis] for axis in axes)


def _moments(node: Node, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    axes, _ = _axes(node)
    mean = average(x, axes) if norms.is_centered(node) else np.zeros(())
    return mean, average((x - mean) ** 2, axes)


def _inverse(given: Arrays, variance: np.ndarray) -> np.ndarray:
    return 1 / np.sqrt(variance + (given["epsilon"].item() if "epsilon" in given else norms.DEFAULT_EPSILON))


def _running(given: Arrays, mean: np.ndarray, variance: np.ndarray, count: float) -> Arrays:
    if "momentum" not in given:
        return {}
    momentum = given["momentum"].item() if count else 0
    batch = {"mean": mean, "variance": variance * count / max(count - 1, 1)}
    return {f"next_running_{k}": (1 - momentum) * given[f"prev_running_{k}"] + momentum * batch[k] for k in batch}


@computes(norms.rmsnorm, norms.layernorm, norms.adalayernorm, norms.instancenorm, norms.batchnorm)
def _forward(node: Node, values: Values) -> None:
    given = _read(node, values)
    mean, variance = _moments(node, given["x"])
    inverse = _inverse(given, variance)
    y = (given["x"] - mean) * inverse * given["scale"] + given.get("bias", 0)
    running = _running(given, mean, variance, _axes(node)[1])
    _write(node, values, y=y, mean=mean, inv_variance=inverse, inv_rms=inverse, **running)


@computes(norms.batchnorm_inference, norms.batchnorm_inference_variance_ext)
def _inference(node: Node, values: Values) -> None:
    given = _read(node, values)
    inverse = _inverse(given, given["variance"]) if "variance" in given else given["inv_variance"]
    _write(node, values, y=(given["x"] - given["mean"]) * inverse * given["scale"] + given["bias"])


@computes(
    norms.rmsnorm_backward,
    norms.layernorm_backward,
    norms.adalayernorm_backward,
    norms.instancenorm_backward,
    norms.batchnorm_backward,
)
def _backward(node: Node, values: Values) -> None:
    given, (axes, _) = _read(node, values), _axes(node)
    x, dy = given["x"], given["dy"].reshape(node["x"].dims)
    if norms.inverse_port(node) in given:
        mean, inverse = given.get("mean", np.zeros(())), given[norms.inverse_port(node)]
    else:
        mean, variance = _moments(node, x)
        inverse = _inverse(given, variance)
    normal, gradient = (x - mean) * inverse, dy * given["scale"]
    drift = average(gradient, axes) if norms.is_centered(node) else 0
    dx = (gradient - drift - normal * average(gradient * normal, axes)) * inverse
    shared = reduced_axes(x.shape, node["scale"].dims)
    _write(node, values, dx=dx, dscale=total(dy * normal, shared), dbias=total(dy, shared))


@computes(norms.genstats)
def _genstats(node: Node, values: Values) -> None:
    x, (axes, _) = values.read(node["x"], np.float64), _axes(node)
    _write(node, values, sum=total(x, axes), sq_sum=total(x * x, axes))


@computes(norms.bn_finalize)
def _bn_finalize(node: Node, values: Values) -> None:
    given = _read(node, values)
    count = given["accum_count"].item()
    mean = given["sum"] / max(count, 1)
    variance = np.maximum(given["sq_sum"] / max(count, 1) - mean * mean, 0)
    inverse = _inverse(given, variance)
    scale, running = given["scale"] * inverse, _running(given, mean, variance, count)
    bias = given["bias"] - mean * scale
    _write(node, values, eq_scale=scale, eq_bias=bias, mean=mean, inv_variance=inverse, **running)


@computes(norms.dbn_weight)
def _dbn_weight(node: Node, values: Values) -> None:
    given, (axes, count) = _read(node, values), _axes(node)
    dy, mean, inverse = given["dy"].reshape(node["x"].dims), given["mean"], given["inv_variance"]
    dscale, dbias = total(dy * (given["x"] - mean) * inverse, axes), total(dy, axes)
    of_dy = given["scale"] * inverse
    of_x = -of_dy * inverse * dscale / max(count, 1)
    bias = -of_dy * dbias / max(count, 1) - of_x * mean
    _write(node, values, dscale=dscale, dbias=dbias, eq_scale_dy=of_dy, eq_scale_x=of_x, eq_bias=bias)
