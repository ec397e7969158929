"""The nodes of a callback: a `score_mod` or a reducer. They run inside the op that takes it, on values in registers."""

from ..graph.model import OpGraph
from ..graph.node import Node
from ..graph.tensor import TensorAttributes
from .attention import attention_score
from .custom_reduction import reducer_operands
from .pointwise import pointwise

_KINDS = {attention_score: "score_mod", reducer_operands: "reducer"}
"""The ops that stand for a callback's arguments."""
_PORTS = {"score_mod": ("score", "dscore", "modified_score", "modified_dscore"), "reducer": ("lhs", "rhs", "combined")}
"""Through these, an op takes a callback's arguments and results."""


def callback_nodes(graph: OpGraph) -> set[Node]:
    kinds: dict[Node | None, str] = {}
    for node in graph.live_nodes:
        read = {port: kinds[source] for port, t in node.inputs.items() if (source := graph.producers.get(t)) in kinds}
        kind = _KINDS.get(node.op) or (next(iter(read.values()), None) if node.op is pointwise else None)
        if kind:
            kinds[node] = kind
            if stored := [tensor for tensor in node.outputs.values() if not tensor.is_virtual]:
                raise node.unsupported(f"{stored[0]} is part of a {kind}, so it cannot be an output")
        for port, its_kind in read.items():
            if its_kind != kind and port.partition(".")[0] not in _PORTS[its_kind]:
                raise node.unsupported(f"{node[port]} is part of a {its_kind}, which only pointwise ops may read")
    return set(filter(None, kinds))


def callback_path(graph: OpGraph, *results: TensorAttributes) -> list[Node]:
    """The pointwise nodes that lead from a callback's arguments to these results, in order."""
    inside, needed, path = callback_nodes(graph), set(results), []
    for node in reversed(graph.live_nodes):
        if node in inside and node.get("out_0") in needed:
            path.append(node)
            needed.update(node.inputs.values())
    return path[::-1]
