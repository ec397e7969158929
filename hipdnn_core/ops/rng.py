"""Random tensors."""

from enum import IntEnum

from ..graph.layout import channels_last
from ..graph.node import Api, Attr, Node, ints
from ..graph.types import DataType
from .declaration import declare


class RngDistribution(IntEnum):
    NOT_SET = 0
    BERNOULLI = 1
    UNIFORM = 2
    NORMAL = 3


@declare(
    "seed? offset?",
    "y",
    needs_compute_type=False,
    shaped_by_caller=True,
    api=Api(takes="seed? offset?"),
    distribution=Attr(RngDistribution, required=True),
    dim=Attr(ints, ()),
    stride=Attr(ints, ()),
    seed_value=Attr(int),
    bernoulli_probability=Attr(float),
)
def rng(node: Node) -> None:
    """An element depends on the seed, the offset and its row-major index. The tensor `seed` overrides `seed_value`.

    BERNOULLI gives 1 with its probability and else 0; UNIFORM is on [0, 1); NORMAL has mean 0 and variance 1.
    """
    distribution, probability = node.attr("distribution"), node.attr("bernoulli_probability")
    if distribution == RngDistribution.NOT_SET:
        raise node.invalid("distribution must be BERNOULLI, UNIFORM or NORMAL")
    if distribution == RngDistribution.BERNOULLI and (probability is None or not 0 <= probability <= 1):
        raise node.invalid(f"bernoulli_probability must be from 0 to 1, not {probability}")
    if "seed" not in node and not (node.attr("seed_value") is not None and -(2**63) <= node.attr("seed_value") < 2**63):
        raise node.invalid("it needs a seed: a tensor, or a 64-bit integer")
    for port, tensor in node.inputs.items():
        if tensor.volume != 1 or tensor.dtype not in (DataType.INT32, DataType.INT64):
            raise node.invalid(f"{port} is {tensor} of type {tensor.dtype.name}; it must be one INT64 or INT32")
    dims = node["y"].dims or node.attr("dim")
    if not dims:
        raise node.invalid("it needs dims, as an attribute or on its output")
    node.produce("y", dims, node.attr("stride") or channels_last(dims))
