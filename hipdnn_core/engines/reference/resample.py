"""Pooling and interpolation. All but the maximum are linear, and act on one axis at a time."""

import itertools
import math

import numpy as np

from ...graph.node import Node
from ...ops.resample import (
    Axis,
    PaddingMode,
    ResampleMode,
    axes_of,
    indexes_window,
    padding_of,
    resample,
    resample_backward,
)
from .values import Values, computes


def _sources(node: Node, axis: Axis) -> np.ndarray:
    """For each tap and output, the input that it reads, or -1 for padding."""
    first = (np.arange(axis.out_size) * axis.step + axis.shift) // axis.denominator
    places = np.arange(axis.window)[:, None] + first
    if padding_of(node) == PaddingMode.EDGE_VAL_PAD:
        return places.clip(0, axis.in_size - 1)
    return np.where((places >= 0) & (places < axis.in_size), places, -1)


def _weights(node: Node, axis: Axis) -> np.ndarray:
    """The share of each tap in each output."""
    mode, inside = node.attr("resample_mode"), _sources(node, axis) >= 0
    if mode == ResampleMode.BILINEAR:
        fraction = (np.arange(axis.out_size) * axis.step + axis.shift) % axis.denominator / axis.denominator
        return inside * np.stack([1 - fraction, fraction])
    return inside / (inside.sum(0).clip(1) if mode == ResampleMode.AVGPOOL_EXCLUDE_PADDING else axis.window)


def _places(node: Node) -> np.ndarray:
    """For each tap of the window and each output pixel, the row-major place that it reads in the image, or -1."""
    axes = axes_of(node)
    taps = []
    for sources in itertools.product(*(_sources(node, axis) for axis in axes)):
        grid = np.stack(np.meshgrid(*sources, indexing="ij"))
        place = np.ravel_multi_index(tuple(grid), [axis.in_size for axis in axes], mode="clip")
        taps.append(np.where((grid >= 0).all(0), place, -1).ravel())
    return np.stack(taps)


def _as_planes(image: np.ndarray) -> np.ndarray:
    return image.reshape(math.prod(image.shape[:2]), math.prod(image.shape[2:]))


def _max_pool(node: Node, values: Values, x: np.ndarray) -> None:
    places, planes = _places(node), _as_planes(x)
    zero_padded = padding_of(node) == PaddingMode.ZERO_PAD
    best = np.full((len(planes), places.shape[1]), -np.inf)
    chosen = np.full(best.shape, -1)
    for tap, place in enumerate(places):
        value = np.where(place >= 0, planes[:, place], 0)
        better = (chosen < 0) | (value > best) | (np.isnan(value) & ~np.isnan(best))
        better &= (place >= 0) | zero_padded
        best, chosen = np.where(better, value, best), np.where(better, tap, chosen)
    values.write(node["y"], best.reshape(node["y"].dims))
    if index := node.get("index"):
        chosen = chosen.clip(0)
        chosen = chosen if indexes_window(index) else np.take_along_axis(places, chosen, 0)
        values.write(index, chosen.reshape(index.dims))


def _max_pool_gradient(node: Node, values: Values, dy: np.ndarray) -> np.ndarray:
    """An index that names nothing in its own window sends the gradient nowhere."""
    places, index, dy = _places(node), _as_planes(values.read(node["index"], np.int64)), _as_planes(dy)
    if indexes_window(node["index"]):
        known = (index >= 0) & (index < len(places))
        index = np.where(known, np.take_along_axis(places, np.where(known, index, 0), 0), -1)
    reached = (index >= 0) & (places[:, None] == index).any(0)
    dx = np.zeros(node["dx"].dims)
    np.add.at(_as_planes(dx), (np.nonzero(reached)[0], index[reached]), dy[reached])
    return dx


@computes(resample)
def _forward(node: Node, values: Values) -> None:
    image = values.read(node["x"], np.float64)
    if not image.size:
        for tensor in node.outputs.values():
            values.write(tensor, 0)
    elif node.attr("resample_mode") == ResampleMode.MAXPOOL:
        _max_pool(node, values, image)
    else:
        for axis in axes_of(node):  # each turn moves the first spatial dim to the end
            image = np.moveaxis(image, 2, -1)
            terms = zip(_sources(node, axis), _weights(node, axis))
            image = np.add.reduce([np.where(weight > 0, image[..., source] * weight, 0) for source, weight in terms])
        values.write(node["y"], image)


@computes(resample_backward)
def _backward(node: Node, values: Values) -> None:
    gradient = values.read(node["dy"], np.float64)
    if gradient.size and node.attr("resample_mode") == ResampleMode.MAXPOOL:
        gradient = _max_pool_gradient(node, values, gradient)
    else:
        for axis in axes_of(node):
            outputs = np.moveaxis(gradient, 2, -1)
            gradient = np.zeros((*outputs.shape[:-1], axis.in_size))
            for source, weight in zip(_sources(node, axis), _weights(node, axis)):
                np.add.at(gradient, (..., source[weight > 0]), (outputs * weight)[..., weight > 0])  # type: ignore[arg-type]
    values.write(node["dx"], gradient)
