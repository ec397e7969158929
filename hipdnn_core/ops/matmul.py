"""Batched matrix products."""

from ..graph.layout import broadcast_dims
from ..graph.node import Attr, Node
from ..graph.types import DataType
from .declaration import declare


def accumulator_type(node: Node, *operand_types: DataType) -> DataType:
    """The type in which a product's terms are summed."""
    if node.compute_type == DataType.DOUBLE:
        return DataType.DOUBLE
    if node.compute_type.is_integer and all(dtype.is_integer for dtype in operand_types):
        return DataType.INT32
    return DataType.FLOAT


@declare("a b m_override? n_override? k_override?", "c", padding=Attr(float, 0.0))
def matmul(node: Node) -> None:
    """An override gives each batch its own M, N or K; what lies outside its M x N is set to `padding`."""
    a, b = node["a"], node["b"]
    for operand in (a, b):
        if len(operand.dims) < 2:
            raise node.invalid(f"{operand} must have at least 2 dims")
    if a.dims[-1] != b.dims[-2]:
        raise node.invalid(f"the columns of {a} and the rows of {b} must be equal: {a.dims[-1]} != {b.dims[-2]}")
    batch = broadcast_dims([a.dims[:-2], b.dims[:-2]])
    if batch is None:
        raise node.invalid(f"the batch dims of {a} and {b} must each be equal or 1")
    for port in ("m_override", "n_override", "k_override"):
        sizes = node.get(port)
        if sizes and not (sizes.dtype.is_integer and broadcast_dims([sizes.dims, (*batch, 1, 1)]) == (*batch, 1, 1)):
            raise node.invalid(f"{port} is {sizes}; it must hold integers that broadcast to dims {[*batch, 1, 1]}")
    node.produce("c", (*batch, a.dims[-2], b.dims[-1]))
