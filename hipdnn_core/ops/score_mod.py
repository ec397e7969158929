"""Turns attention's `score_mod` callbacks into nodes of the graph."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ..graph.model import GraphModel
from ..graph.tensor import TensorAttributes
from .attention import attention_score

ScoreMod = Callable[[Any, Any], TensorAttributes]
"""Takes the graph and the scores, and returns what its pointwise ops make of them."""


@contextmanager
def traced_score_mods(
    model: GraphModel,
    graph: Any,
    arguments: Mapping[str, Any],
    score_mod: ScoreMod | None,
    score_mod_bprop: ScoreMod | None = None,
    name: str = "",
    tensor_class: type[TensorAttributes] = TensorAttributes,
) -> Iterator[dict[str, TensorAttributes]]:
    """Call the callbacks with `graph`, and give the ports that tie their nodes to an attention node.

    The block adds that node, with `arguments` and these ports. If it or a callback fails, no new node stays.
    """
    sizes = {key: arguments.get(key) for key in (*attention_score.inputs, *attention_score.attrs)}
    ports = {}
    with model.transaction():
        for port, callback in (("score", score_mod), ("dscore", score_mod_bprop)):
            if callback is not None:
                node = model.add(attention_score, sizes, name=name and f"{name}::{port}", tensor_class=tensor_class)
                ports[port] = node["score"]
                ports[f"modified_{port}"] = callback(graph, node["score"])
        yield ports
