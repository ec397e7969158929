"""A depthwise convolution over time in which no output sees a later input, with its bias and activation.

The sequences are the batch's entries or, with `cu_seqlens`, spans of a batch of one. A state holds the samples before a
sequence, oldest first. With `state_indices` the states are a pool, and a sequence whose row is not in it gives zeros.
"""

from enum import IntEnum

from ..graph.layout import Shape, packed_strides, stride_order
from ..graph.node import Api, Attr, Node
from ..graph.types import DataType
from .declaration import declare, no_outputs


class CausalConv1dActivation(IntEnum):
    IDENTITY = 0
    SILU = 1


_ACTIVATION = Attr(CausalConv1dActivation, CausalConv1dActivation.IDENTITY)
_GRADIENTS = {"bias": "dbias", "initial_state": "d_initial_state"}


def sequence_count(node: Node) -> int:
    return node["cu_seqlens"].volume - 1 if "cu_seqlens" in node else node["x"].dims[0]


def state_dims(node: Node) -> Shape:
    """An initial state may hold more samples than the filter reaches, and the final one then does too."""
    _, channels, _ = node["x"].dims
    if "initial_state" in node:
        return node["initial_state"].dims
    return sequence_count(node), channels, max(node["weight"].dims[1] - 1, 0)


def _checked_strides(node: Node) -> Shape:
    """The default strides of a result that is shaped like x."""
    x, weight, bias = node["x"], node["weight"], node.get("bias")
    if len(x.dims) != 3:
        raise node.invalid(f"{x} must have the dims (batch, channels, length)")
    if len(weight.dims) != 2 or weight.dims[0] != x.dims[1]:
        raise node.invalid(f"{weight} must have the dims (channels, width), with the {x.dims[1]} channels of {x}")
    if bias and bias.dims != x.dims[1:2]:
        raise node.invalid(f"{bias} must have one dim, the {x.dims[1]} channels of {x}")
    _check_sequences(node)
    return packed_strides(x.dims, stride_order(x.dims, x.strides))


def _check_sequences(node: Node) -> None:
    x, offsets, indices, state = map(node.inputs.get, ("x", "cu_seqlens", "state_indices", "initial_state"))
    assert x is not None
    for tensor in filter(None, (offsets, indices)):
        if tensor.dtype not in (DataType.INT32, DataType.INT64) or len(tensor.dims) != 1:
            raise node.invalid(f"{tensor} is {tensor.dtype.name}; it must be INT32 or INT64, of one dim")
    if offsets and (x.dims[0] != 1 or not offsets.volume):
        raise node.invalid(f"{offsets} needs at least one offset, and {x} a batch of 1 that holds all sequences")
    sequences, past = sequence_count(node), node["weight"].dims[1] - 1
    if indices and not (state and indices.volume == sequences):
        raise node.invalid(f"{indices} must have a row of initial_state for each of the {sequences} sequences")
    if state and not (
        len(state.dims) == 3
        and (indices or state.dims[0] == sequences)
        and state.dims[1] == x.dims[1]
        and state.dims[2] >= past
    ):
        rows = "rows" if indices else sequences
        raise node.invalid(f"{state} must have the dims ({rows}, {x.dims[1]}, samples), with at least {past} samples")


@declare(
    "x weight bias? cu_seqlens? initial_state? state_indices?",
    "y final_state?",
    needs_compute_type=False,
    in_place={"final_state": "initial_state"},
    api=Api(takes="x weight bias?", gives="y", default_outputs=no_outputs),
    activation=_ACTIVATION,
)
def causal_conv1d(node: Node) -> None:
    node.produce("y", node["x"].dims, _checked_strides(node))
    node.produce("final_state", state_dims(node))


@declare(
    "x weight bias? dy cu_seqlens? initial_state? d_final_state?",
    "dx dweight dbias? d_initial_state?",
    needs_compute_type=False,
    api=Api(
        takes="dy x weight bias?",
        gives="dx dweight dbias",
        default_outputs=lambda values: [gradient for port, gradient in _GRADIENTS.items() if port in values],
    ),
    activation=_ACTIVATION,
)
def causal_conv1d_backward(node: Node) -> None:
    x = node["x"]
    node.produce("dx", x.dims, _checked_strides(node))
    if node["dy"].dims != x.dims:
        raise node.invalid(f"{node['dy']} must have the dims of {x}")
    if "d_final_state" in node and node["d_final_state"].dims != state_dims(node):
        raise node.invalid(f"{node['d_final_state']} must have the states' dims, {list(state_dims(node))}")
    node.produce("dweight", node["weight"].dims)
    node.produce("dbias", x.dims[1:2])
    node.produce("d_initial_state", state_dims(node))
