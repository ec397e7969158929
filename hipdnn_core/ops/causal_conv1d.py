"""A depthwise convolution over time in which no output sees a later input, with its bias and activation."""

from enum import IntEnum

from ..graph.layout import Shape, packed_strides, stride_order
from ..graph.node import Api, Attr, Node
from .declaration import declare


class CausalConv1dActivation(IntEnum):
    IDENTITY = 0
    SILU = 1


_ACTIVATION = Attr(CausalConv1dActivation, CausalConv1dActivation.IDENTITY)


def _checked_strides(node: Node) -> Shape:
    """The default strides of a result that is shaped like x."""
    x, weight, bias = node["x"], node["weight"], node.get("bias")
    if len(x.dims) != 3:
        raise node.invalid(f"{x} must have the dims (batch, channels, length)")
    if len(weight.dims) != 2 or weight.dims[0] != x.dims[1]:
        raise node.invalid(f"{weight} must have the dims (channels, width), with the {x.dims[1]} channels of {x}")
    if bias and bias.dims != x.dims[1:2]:
        raise node.invalid(f"{bias} must have one dim, the {x.dims[1]} channels of {x}")
    return packed_strides(x.dims, stride_order(x.dims, x.strides))


@declare("x weight bias?", "y", needs_compute_type=False, api=Api(takes="x weight bias?"), activation=_ACTIVATION)
def causal_conv1d(node: Node) -> None:
    node.produce("y", node["x"].dims, _checked_strides(node))


@declare(
    "x weight bias? dy",
    "dx dweight dbias?",
    needs_compute_type=False,
    api=Api(takes="dy x weight bias?", default_outputs=lambda values: ["dbias"] * ("bias" in values)),
    activation=_ACTIVATION,
)
def causal_conv1d_backward(node: Node) -> None:
    x, dy = node["x"], node["dy"]
    node.produce("dx", x.dims, _checked_strides(node))
    if dy.dims != x.dims:
        raise node.invalid(f"{dy} must have the dims of {x}")
    node.produce("dweight", node["weight"].dims)
    node.produce("dbias", x.dims[1:2])
