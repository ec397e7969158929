"""Convolutions as one matrix product for each tap of the filter, through BLAS."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from ...graph.node import Node
from ...ops.convolution import Geometry, conv_dgrad, conv_fprop, conv_wgrad
from ...ops.matmul import accumulator_type
from .matmul import blas_type
from .values import Values, computes

Index = tuple  # an Ellipsis, then one entry for each spatial dim


def _taps(g: Geometry) -> Iterator[tuple[Index, Index, Index]]:
    """Each tap of the filter, with the inputs and the outputs that it joins. Padding takes no part."""
    axes = []
    for size, out, taps, pad, stride, dilation in zip(
        g.in_size, g.out_size, g.filter_size, g.padding, g.stride, g.dilation
    ):
        axis = []
        for tap in range(taps):
            shift = tap * dilation - pad
            first, last = max(-(shift // stride), 0), min((size - 1 - shift) // stride, out - 1)
            if first <= last:
                inputs = slice(first * stride + shift, last * stride + shift + 1, stride)
                axis.append((taps - 1 - tap if g.flipped else tap, inputs, slice(first, last + 1)))
        axes.append(axis)
    for parts in itertools.product(*axes):
        taps_at, inputs_at, outputs_at = zip(*parts)
        yield (..., *taps_at), (..., *inputs_at), (..., *outputs_at)


def _read(node: Node, values: Values, port: str, groups: int) -> np.ndarray:
    """A filter as (group, K, C, spatial...), and an image as (group, C, N, spatial...)."""
    dtype = blas_type(accumulator_type(node, *(tensor.dtype for tensor in node.inputs.values())))
    array = values.read(node[port], dtype)
    array = array if port == "w" else np.ascontiguousarray(array.swapaxes(0, 1))
    return array.reshape(groups, len(array) // groups, *array.shape[1:])


def _merge_groups(array: np.ndarray) -> np.ndarray:
    return array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])


def _as_matrices(image: np.ndarray) -> np.ndarray:
    return image.reshape(*image.shape[:2], math.prod(image.shape[2:]))


def _add_product(total: np.ndarray, matrices: np.ndarray, image: np.ndarray) -> None:
    product = np.multiply if matrices.shape[-1] == 1 else np.matmul  # BLAS is slow on sums of one term
    total += product(np.ascontiguousarray(matrices), _as_matrices(image)).reshape(total.shape)


@computes(conv_fprop)
def _forward(node: Node, values: Values) -> None:
    g = Geometry.of(node)
    x, w = _read(node, values, "x", g.groups), _read(node, values, "w", g.groups)
    y = np.zeros((g.groups, g.out_channels, g.batch, *g.out_size), x.dtype)
    for tap, inputs, outputs in _taps(g):
        _add_product(y[outputs], w[tap], x[inputs])
    values.write(node["y"], _merge_groups(y).swapaxes(0, 1))


@computes(conv_dgrad)
def _data_gradient(node: Node, values: Values) -> None:
    g = Geometry.of(node)
    dy, w = _read(node, values, "dy", g.groups), _read(node, values, "w", g.groups)
    dx = np.zeros((g.groups, g.in_channels, g.batch, *g.in_size), dy.dtype)
    for tap, inputs, outputs in _taps(g):
        _add_product(dx[inputs], w[tap].mT, dy[outputs])
    values.write(node["dx"], _merge_groups(dx).swapaxes(0, 1))


@computes(conv_wgrad)
def _weight_gradient(node: Node, values: Values) -> None:
    g = Geometry.of(node)
    x, dy = _read(node, values, "x", g.groups), _read(node, values, "dy", g.groups)
    dw = np.zeros((g.groups, g.out_channels, g.in_channels, *g.filter_size), x.dtype)
    for tap, inputs, outputs in _taps(g):
        dw[tap] = _as_matrices(dy[outputs]) @ _as_matrices(x[inputs]).mT
    values.write(node["dw"], _merge_groups(dw))
