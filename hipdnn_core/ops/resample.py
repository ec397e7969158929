"""Pooling and interpolation over the spatial dims of an (N, C, spatial...) image, and their gradient."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from fractions import Fraction
from typing import Any

from ..graph.errors import not_set
from ..graph.layout import Shape, channels_last
from ..graph.node import Api, Attr, Node, ints
from ..graph.tensor import TensorAttributes
from ..graph.types import DataType
from .convolution import declared_dims, per_axis, spatial_rank
from .declaration import declare


class ResampleMode(IntEnum):
    NOT_SET = 0
    MAXPOOL = 1
    AVGPOOL_EXCLUDE_PADDING = 2
    AVGPOOL_INCLUDE_PADDING = 3
    BILINEAR = 4
    NEAREST = 5


class PaddingMode(IntEnum):
    NOT_SET = 0
    NEG_INF_PAD = 1
    ZERO_PAD = 2
    EDGE_VAL_PAD = 3


_INTERPOLATION_WINDOWS = {ResampleMode.NEAREST: 1, ResampleMode.BILINEAR: 2}
_LENGTHS = {"pre_padding": 0, "post_padding": 0, "stride": 1, "window": 1}
"""The attributes that may be fractions, and the least numerator of each."""


@dataclass(frozen=True)
class Axis:
    """Along one dim, output `o` reads `window` inputs from (o * step + shift) / denominator on, rounded down."""

    in_size: int
    out_size: int
    window: int
    step: int
    shift: int
    denominator: int


def axes_of(node: Node) -> list[Axis]:
    x, mode = node.get("x") or node["dx"], node.attr("resample_mode")
    if not mode:
        raise not_set(f"{node}: resample_mode is not set")
    spatial = spatial_rank(node, x)
    axes = []
    for size, pre, post, stride, window in zip(x.dims[2:], *(_fractions(node, name, spatial) for name in _LENGTHS)):
        if window != _INTERPOLATION_WINDOWS.get(mode, window):
            raise node.invalid(f"the window of {mode.name} must be {_INTERPOLATION_WINDOWS[mode]}, not {window}")
        if size and window > pre + size + post:
            raise node.invalid(f"the window {window} exceeds {pre + size + post}, a dim of {x} with its padding")
        shift = stride / 2 - pre if mode in _INTERPOLATION_WINDOWS else -pre  # pixel centres line up
        denominator = math.lcm(stride.denominator, shift.denominator)
        out_size = (pre + size + post - window) // stride + 1 if size else 0
        axes.append(Axis(size, out_size, int(window), int(stride * denominator), int(shift * denominator), denominator))
    return axes


def padding_of(node: Node) -> PaddingMode:
    """What lies outside the image. NEG_INF_PAD is for a maximum, and counts as zero in an average, as in hipDNN."""
    mode, padding = node.attr("resample_mode"), node.attr("padding_mode")
    if mode == ResampleMode.MAXPOOL:
        return padding or PaddingMode.NEG_INF_PAD
    if mode in _INTERPOLATION_WINDOWS:
        if padding == PaddingMode.NEG_INF_PAD:
            raise node.invalid(f"{mode.name} cannot interpolate with NEG_INF_PAD")
        return padding or PaddingMode.EDGE_VAL_PAD
    repeats_edge = mode == ResampleMode.AVGPOOL_INCLUDE_PADDING and padding == PaddingMode.EDGE_VAL_PAD
    return padding if repeats_edge else PaddingMode.ZERO_PAD


def indexes_window(index: TensorAttributes) -> bool:
    """An 8-bit index is a row-major place in the window, as in cuDNN; a wider one in the image, as in hipDNN."""
    return index.dtype.bits == 8


def _fractions(node: Node, name: str, spatial: int) -> list[Fraction]:
    below = f"{name}_denominator"
    denominators = per_axis(node, below, spatial, least=1) if node.attr(below) else (1,) * spatial
    values = list(map(Fraction, per_axis(node, name, spatial, _LENGTHS[name]), denominators))
    if node.attr("resample_mode") not in _INTERPOLATION_WINDOWS and any(value.denominator > 1 for value in values):
        raise node.unsupported(f"pooling needs a whole {name}, not [{', '.join(map(str, values))}]")
    return values


def _out_dims(node: Node, image: TensorAttributes) -> Shape:
    padding_of(node)
    return *image.dims[:2], *(axis.out_size for axis in axes_of(node))


def _check_index(node: Node) -> None:
    index = node["index"]
    if node.attr("resample_mode") != ResampleMode.MAXPOOL:
        raise node.invalid(f"only MAXPOOL has an index, but {index} is given")
    capacities = {DataType.INT8: 2**7, DataType.UINT8: 2**8, DataType.INT32: 2**31, DataType.INT64: 2**63}
    if index.dtype not in capacities:
        raise node.invalid(f"the index {index} is {index.dtype.name}; it must be INT8, UINT8, INT32 or INT64")
    places = math.prod(axis.window if indexes_window(index) else axis.in_size for axis in axes_of(node))
    if places > capacities[index.dtype]:
        raise node.invalid(f"the index {index} is {index.dtype.name}, which cannot tell {places} places apart")


_ALIASES = {"resampling_mode": "resample_mode"}
_ATTRS: dict[str, Any] = {
    **dict.fromkeys(_LENGTHS, Attr(ints, required=True)),
    "resample_mode": Attr(ResampleMode, required=True),
    "padding_mode": Attr(PaddingMode, PaddingMode.NOT_SET),
    **{f"{name}_denominator": Attr(ints) for name in _LENGTHS},
}


def _index_if_asked(values: Mapping[str, Any]) -> list[str]:
    return ["index"] * bool(values.get("generate_index") and values.get("resample_mode") == ResampleMode.MAXPOOL)


@declare(
    "x",
    "y index?",
    needs_compute_type=False,
    api=Api(
        aliases=_ALIASES,
        default_outputs=_index_if_asked,
        output_types={"index": DataType.INT32},
        hipdnn_names="ResampleFwdAttributes",
    ),
    generate_index=Attr(bool),
    **_ATTRS,
)
def resample(node: Node) -> None:
    """`generate_index` asks a MAXPOOL for its index, and means nothing to the other modes."""
    dims = _out_dims(node, node["x"])
    if "index" in node:
        if node["index"].is_virtual and not node["index"].dtype.is_integer:
            node["index"].dtype = DataType.INT32  # the graph's intermediate type is meant for data
        _check_index(node)
    elif node.attr("generate_index") and node.attr("resample_mode") == ResampleMode.MAXPOOL:
        raise not_set(f"{node}: generate_index is set, but the output index is not")
    for port in ("y", "index"):
        node.produce(port, dims, channels_last(dims))


@declare(
    "dy index?",
    "dx",
    needs_compute_type=False,
    shaped_by_caller=True,
    api=Api(takes="dy index?", aliases=_ALIASES, hipdnn_names="ResampleBwdAttributes"),
    **_ATTRS,
)
def resample_backward(node: Node) -> None:
    dims = declared_dims(node, "dx")
    forward = _out_dims(node, node["dx"])
    if "index" in node:
        _check_index(node)
    elif node.attr("resample_mode") == ResampleMode.MAXPOOL:
        raise not_set(f"{node}: the gradient of MAXPOOL needs the index from the forward pass")
    for tensor in node.inputs.values():
        if tensor.dims != forward:
            raise node.invalid(f"with dx {node['dx']} the forward output has dims {list(forward)}, unlike {tensor}")
    node.produce("dx", dims, channels_last(dims))
