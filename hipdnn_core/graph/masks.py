"""Which BOOLEAN tensors hold a bit for each element, and not a byte.

cuDNN packs the mask that a ReLU behind a norm hands to the norm's backward op, and callers size that buffer to match.
"""

from collections.abc import Sequence

from .node import Node
from .tensor import TensorAttributes
from .types import DataType


def mark_packed_masks(nodes: Sequence[Node]) -> None:
    """`nodes` are complete, and in dependency order."""
    for tensor in (*_written_masks(nodes), *_read_masks(nodes)):
        if tensor.dtype == DataType.BOOLEAN and not (tensor.is_virtual or tensor.is_scalar or tensor.keeps_bytes):
            tensor.is_bit_packed = True


def _mode(node: Node) -> str:
    return node.attr("operation").name if node.op.name == "pointwise" else ""


def _norm_tensor(node: Node, port: str) -> list[TensorAttributes]:
    return [node[port]] if "norm" in node.op.name and port in node else []


def _written_masks(nodes: Sequence[Node]) -> set[TensorAttributes]:
    """What pointwise ops make of a norm's result, by way of a ReLU."""
    normalized: set[TensorAttributes] = set()
    rectified: set[TensorAttributes] = set()
    for node in nodes:
        normalized.update(_norm_tensor(node, "y"))
        if _mode(node) and not normalized.isdisjoint(node.inputs.values()):
            normalized.add(node["out_0"])
            if _mode(node) == "RELU_FWD" or not rectified.isdisjoint(node.inputs.values()):
                rectified.add(node["out_0"])
    return rectified


def _read_masks(nodes: Sequence[Node]) -> list[TensorAttributes]:
    """The graph's inputs that are multiplied, element for element, into the gradient that a norm's backward op gets."""
    produced = {tensor for node in nodes for tensor in node.outputs.values()}
    gradients: set[TensorAttributes] = set()
    masks: list[TensorAttributes] = []
    for node in reversed(nodes):
        gradients.update(_norm_tensor(node, "dy"))
        if _mode(node) and node["out_0"] in gradients:
            gradients.update(node.inputs.values())
            if _mode(node) == "MUL":
                masks += [t for t in node.inputs.values() if t.dims == node["out_0"].dims and t not in produced]
    return masks
