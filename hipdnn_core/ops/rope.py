"""Rotary position embedding, of the kind that pairs each element with the one half a segment further on."""

from typing import Any

from ..graph.layout import broadcasts_to, strides_like
from ..graph.node import Api, Attr, Node
from .declaration import declare

_ATTRS: dict[str, Any] = {
    "output_scale": Attr(float, 1.0),
    "rope_dim": Attr(int, 0),
    "rope_offset_ext": Attr(int),
    # cuDNN's freqs: a row for each position (x's second last axis), with one angle for each pair at its start.
    # Otherwise hipDNN's: they broadcast to x, with an angle for each element of the segment.
    "position_table": Attr(bool, False),
}


def data_ports(node: Node) -> tuple[str, str]:
    return ("x", "y") if node.op is rope else ("dy", "dx")


def segment(node: Node) -> tuple[int, int]:
    """The start and the width of the part of the last axis that is rotated."""
    size = node[data_ports(node)[0]].dims[-1]
    width, start = node.attr("rope_dim") or size, node.attr("rope_offset_ext")
    return size - width if start is None else start, width


def _infer(node: Node) -> None:
    source, result = data_ports(node)
    x, freqs = node[source], node["freqs"]
    start, width = segment(node)
    if width % 2 or not 0 <= start <= start + width <= x.dims[-1]:
        raise node.invalid(f"the rotated part, {width} elements from {start} on, must be even and lie within {x}")
    if not node.attr("position_table"):
        if freqs.dims[-1] != width or not broadcasts_to(freqs.dims[:-1], x.dims[:-1]):
            raise node.invalid(f"freqs is {freqs}; it must have {width} angles in each row and broadcast to {x}")
    elif min(len(x.dims), len(freqs.dims)) < 2:
        raise node.invalid(f"{x} and {freqs} must each have at least 2 dims")
    elif freqs.dims[0] < x.dims[-2] or set(freqs.dims[1:-1]) - {1} or freqs.dims[-1] not in (width, width // 2):
        raise node.invalid(f"freqs is {freqs}; for {x} its dims must be [{x.dims[-2]} or more, 1, 1, {width}]")
    node.produce(result, x.dims, strides_like(x.dims, x.strides))


@declare("x freqs", "y", needs_compute_type=False, api=Api(cudnn_names="RoPE_attributes"), **_ATTRS)
def rope(node: Node) -> None:
    """Rotates a segment of the last axis by the angles in freqs, and multiplies the whole by output_scale."""
    _infer(node)


@declare("dy freqs", "dx", needs_compute_type=False, api=Api(cudnn_names="RoPE_backward_attributes"), **_ATTRS)
def rope_backward(node: Node) -> None:
    _infer(node)
