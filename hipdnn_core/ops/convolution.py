"""Convolution and its two gradients. Images are (N, C, spatial...) and filters (K, C / groups, spatial...)."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from ..graph.errors import not_set
from ..graph.layout import Shape, channels_last
from ..graph.node import Api, Attr, Node, ints
from ..graph.tensor import TensorAttributes
from .declaration import declare

MAX_SPATIAL_DIMS = 3
MAX_STEP = 2**24
"""Of a stride, a dilation, a padding or a window."""


class ConvolutionMode(IntEnum):
    NOT_SET = 0
    CROSS_CORRELATION = 1
    CONVOLUTION = 2


@dataclass(frozen=True)
class Geometry:
    """The forward convolution that a node is, or is a gradient of. Sizes are spatial; channels are per group."""

    batch: int
    groups: int
    in_channels: int
    out_channels: int
    in_size: Shape
    out_size: Shape
    filter_size: Shape
    padding: Shape
    """Before the image; what follows it only decides `out_size`."""
    stride: Shape
    dilation: Shape
    flipped: bool
    """Whether the filter is read from its far end."""

    @classmethod
    def of(cls, node: Node) -> Geometry:
        x, w = node.get("x") or node["dx"], node.get("w") or node["dw"]
        spatial = spatial_rank(node, x)
        if len(w.dims) != len(x.dims):
            raise node.invalid(f"the image {x} and the filter {w} must have the same rank")
        pre, post = (per_axis(node, name, spatial, least=0) for name in ("pre_padding", "post_padding"))
        stride, dilation = (per_axis(node, name, spatial, least=1) for name in ("stride", "dilation"))
        groups = max(x.dims[1] // max(w.dims[1], 1), 1)
        if x.dims[1] != groups * w.dims[1]:
            raise node.invalid(f"the {x.dims[1]} channels of {x} must be a multiple of the {w.dims[1]} of {w}")
        if w.dims[0] % groups:
            raise node.invalid(f"the {w.dims[0]} filters of {w} must divide into the {groups} groups of {x}")
        out_size = []
        for axis, (size, taps) in enumerate(zip(x.dims[2:], w.dims[2:])):
            padded, span = pre[axis] + size + post[axis], dilation[axis] * max(taps - 1, 0) + 1
            if size and span > padded:
                raise node.invalid(f"along dim {axis + 2}, {w} spans {span}, but {x} is only {padded} with its padding")
            out_size.append(max((padded - span) // stride[axis] + 1, 0))
        channels, sizes = (w.dims[1], w.dims[0] // groups), (x.dims[2:], tuple(out_size), w.dims[2:])
        flipped = node.attr("conv_mode") == ConvolutionMode.CONVOLUTION
        return cls(x.dims[0], groups, *channels, *sizes, pre, stride, dilation, flipped)

    @property
    def out_dims(self) -> Shape:
        return self.batch, self.groups * self.out_channels, *self.out_size


def spatial_rank(node: Node, image: TensorAttributes) -> int:
    spatial = len(image.dims) - 2
    if spatial < 1:
        raise node.invalid(f"{image} must have a batch dim, a channel dim and at least one spatial dim")
    if spatial > MAX_SPATIAL_DIMS:
        raise node.unsupported(f"{image} has {spatial} spatial dims; the limit is {MAX_SPATIAL_DIMS}")
    return spatial


def per_axis(node: Node, name: str, spatial: int, least: int) -> Shape:
    """An attribute that has one number for each spatial dim."""
    values = node.attr(name)
    if not values:
        raise not_set(f"{node}: {name} is not set")
    if len(values) != spatial:
        raise node.invalid(f"{name} is {list(values)}, but must have one entry for each of {spatial} spatial dims")
    if min(values) < least or max(values) > MAX_STEP:
        raise node.invalid(f"{name} is {list(values)}; each entry must be from {least} to {MAX_STEP}")
    return values


def declared_dims(node: Node, port: str) -> Shape:
    """The dims of a gradient that the other tensors leave open, since several sizes give the same forward output."""
    if not node[port].dims:
        raise not_set(f"{node}: the dims of its output {node[port]} cannot be inferred; set them")
    if min(node[port].dims) < 0:
        raise node.invalid(f"its output {node[port]} has a negative dim")
    return node[port].dims


def _infer_gradient(node: Node, port: str) -> None:
    dims = declared_dims(node, port)
    forward = Geometry.of(node).out_dims
    if node["dy"].dims != forward:
        raise node.invalid(f"with {port} {node[port]} the forward output has dims {list(forward)}, unlike {node['dy']}")
    node.produce(port, dims, channels_last(dims))


_ALIASES = {"convolution_mode": "conv_mode"}
_ATTRS: dict[str, Any] = {
    **dict.fromkeys(("pre_padding", "post_padding", "stride", "dilation"), Attr(ints, required=True)),
    "conv_mode": Attr(ConvolutionMode, ConvolutionMode.CROSS_CORRELATION),
}


@declare("x w", "y", api=Api(aliases=_ALIASES, hipdnn_names="ConvolutionFpropAttributes ConvFpropAttributes"), **_ATTRS)
def conv_fprop(node: Node) -> None:
    dims = Geometry.of(node).out_dims
    node.produce("y", dims, channels_last(dims))


@declare(
    "dy w",
    "dx",
    shaped_by_caller=True,
    api=Api(aliases=_ALIASES, hipdnn_names="ConvolutionDgradAttributes ConvDgradAttributes"),
    **_ATTRS,
)
def conv_dgrad(node: Node) -> None:
    _infer_gradient(node, "dx")


@declare(
    "x dy",
    "dw",
    shaped_by_caller=True,
    api=Api(takes="dy x", aliases=_ALIASES, hipdnn_names="ConvolutionWgradAttributes ConvWgradAttributes"),
    **_ATTRS,
)
def conv_wgrad(node: Node) -> None:
    _infer_gradient(node, "dw")
