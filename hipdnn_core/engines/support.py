"""Refusals that our two engines share."""

from collections.abc import Container

from ..graph.model import OpGraph
from ..graph.types import TensorReordering
from ..ops.callbacks import callback_nodes
from ..ops.quantization import block_scale_dequantize, block_sizes, check_scales
from ..ops.token_scales import token_scales


def check_nodes(graph: OpGraph, implemented: Container[str]) -> None:
    in_callbacks = callback_nodes(graph)
    of_tokens = token_scales(graph)
    for node in graph.live_nodes:
        if node.op is block_scale_dequantize and node not in of_tokens:
            check_scales(node, node["scale"], node["x"], block_sizes(node))
        if node.op.name not in implemented and node not in in_callbacks:
            raise node.unsupported("this engine does not have the op")
        if len(peers := node.many("peer_stats")) > 1:
            raise node.unsupported(
                f"peer_stats shares statistics between {len(peers)} GPUs, and a plan runs on one; "
                "use genstats, an all-reduce of your own, and bn_finalize"
            )
        for port, tensor in (*node.inputs.items(), *node.outputs.items()):
            if tensor.ragged_offset is not None and port not in node.op.ragged_ports:
                raise node.unsupported(f"{port} is {tensor}, which is ragged; this op has no lengths to read it by")
            order = tensor.reordering
            if order and not (order == TensorReordering.F8_128x4 and port in node.op.reordered_ports):
                raise node.unsupported(f"{port} is {tensor}, whose reordering {order.name} this port does not have")
