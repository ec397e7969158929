"""Refusals that our two engines share."""

from collections.abc import Container

from ..graph.model import OpGraph


def check_nodes(graph: OpGraph, implemented: Container[str]) -> None:
    for node in graph.live_nodes:
        if node.op.name not in implemented:
            raise node.unsupported("this engine does not have the op")
        for port, tensor in (*node.inputs.items(), *node.outputs.items()):
            if tensor.ragged_offset is not None and port not in node.op.ragged_ports:
                raise node.unsupported(f"{port} is {tensor}, which is ragged; this op has no lengths to read it by")
