"""A reduction whose combining function is a few pointwise nodes of the same graph."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..graph.layout import Shape, channels_last
from ..graph.model import GraphModel
from ..graph.node import Attr, Node, ints
from ..graph.tensor import TensorAttributes
from ..graph.types import DataType
from .declaration import declare

MAX_STREAMS = 8
Reducer = Callable[[list[TensorAttributes], list[TensorAttributes]], Sequence[TensorAttributes]]
"""From one value of each stream on the left and on the right to one of each. It is associative and commutative."""


class Stream(NamedTuple):
    """One of the tensors that are reduced together, such as the values and the indices of an argmax."""

    x: TensorAttributes
    identity: TensorAttributes
    lhs: TensorAttributes
    """Stands for the reducer's left operand. Its type is the stream's compute type."""
    rhs: TensorAttributes
    combined: TensorAttributes
    """What the reducer makes of the operands."""
    y: TensorAttributes


_STREAM_INPUTS = Stream._fields[:-1]


def streams_of(node: Node) -> list[Stream]:
    return [Stream(*ports) for ports in zip(*map(node.many, _STREAM_INPUTS), node.outputs.values())]


def kept_dims(node: Node) -> Shape:
    return tuple(1 if axis in node.attr("axes") else size for axis, size in enumerate(node["x.0"].dims))


@declare("identity", "lhs rhs", needs_compute_type=False, api=None)
def reducer_operands(node: Node) -> None:
    """Stands for the two values of a stream that a reducer is given. Never stored."""
    for port in node.outputs:
        node.produce(port, (1,))


@declare(
    " ".join(f"{port}*" for port in _STREAM_INPUTS),
    " ".join(f"y_{stream}?" for stream in range(MAX_STREAMS)),
    needs_compute_type=False,
    api=None,
    axes=Attr(ints, required=True),
)
def custom_reduction(node: Node) -> None:
    """Combines the elements along `axes`, in an order that the plan fixes. No elements give the identities."""
    counts = {len(node.outputs), *(len(node.many(port)) for port in _STREAM_INPUTS)}
    if len(counts) != 1 or not node.outputs:
        raise node.invalid(f"each of 1 to {MAX_STREAMS} streams needs its {', '.join(Stream._fields)}")
    first, axes = node["x.0"], node.attr("axes")
    if not axes or len(set(axes)) != len(axes) or not all(0 <= axis < len(first.dims) for axis in axes):
        raise node.invalid(f"the reduction dims {list(axes)} must be one or more different axes of {first}")
    for stream in streams_of(node):
        _check_stream(node, stream, first)
    for port in node.outputs:
        node.produce(port, kept_dims(node), channels_last(kept_dims(node)))


def _check_stream(node: Node, stream: Stream, first: TensorAttributes) -> None:
    x, dtype = stream.x, stream.x.dtype
    if x.dims != first.dims:
        raise node.invalid(f"the streams {first} and {x} must have the same dims")
    if not stream.identity.is_scalar or stream.identity.dtype != dtype:
        raise node.invalid(f"{x} is {dtype.name}, so its identity must be a scalar of that type: {stream.identity!r}")
    if stream.lhs.dtype != stream.rhs.dtype or stream.lhs.dtype.is_integer != dtype.is_integer:
        kind = "an integer" if dtype.is_integer else "a float"
        raise node.invalid(f"{x} is {dtype.name}, so its compute type must be {kind}, not {stream.lhs.dtype.name}")
    if stream.combined.volume != 1:
        raise node.invalid(f"the reducer gives {stream.combined}; it may only use its operands and scalars")


def add_custom_reduction(
    model: GraphModel,
    inputs: Sequence[TensorAttributes],
    identities: Sequence[TensorAttributes],
    reducer: Reducer,
    axes: Sequence[int],
    compute_types: Sequence[DataType],
    name: str = "",
    tensor_class: type[TensorAttributes] = TensorAttributes,
) -> list[TensorAttributes]:
    """Call the reducer, which adds its nodes, then add the reduction. A compute type that is unset is its stream's."""
    if not 1 <= len(inputs) == len(identities) == len(compute_types) <= MAX_STREAMS:
        raise ValueError(
            f"custom_reduction takes 1 to {MAX_STREAMS} streams, each with an identity and a compute type, "
            f"not {len(inputs)} with {len(identities)} and {len(compute_types)}"
        )
    with model.transaction():
        lhs: list[TensorAttributes] = []
        rhs: list[TensorAttributes] = []
        for identity, compute_type in zip(identities, compute_types):
            operands = model.add(reducer_operands, {"identity": identity}, tensor_class=tensor_class)
            for side, operand in zip((lhs, rhs), operands.outputs.values()):
                operand.dtype = compute_type or identity.dtype
                side.append(operand)
        combined = reducer(list(lhs), list(rhs))
        if not isinstance(combined, Sequence) or len(combined) != len(inputs):
            raise ValueError(f"the reducer must return a list of {len(inputs)} tensor(s), not {combined!r}")
        arguments = dict(zip(_STREAM_INPUTS, (inputs, identities, lhs, rhs, combined)), axes=axes)
        outputs = list(custom_reduction.outputs)[: len(inputs)]
        node = model.add(custom_reduction, arguments, outputs, name, tensor_class=tensor_class)
    for result, identity in zip(node.outputs.values(), identities):
        result.dtype = identity.dtype
    return list(node.outputs.values())
