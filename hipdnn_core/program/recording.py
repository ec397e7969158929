"""HIPDNN_LOG_GRAPH_DIR: a file for each graph that a program builds, which serves its whole class of sizes."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from uuid import uuid4

from ..engines.knobs import WORKSPACE_LIMIT, KnobValue
from ..graph.errors import GraphError, invalid
from ..graph.model import OpGraph
from ..graph.naming import short_name
from ..ops.sizes import Family
from ..runtime.logs import log
from ..wire.files import write_graph_json

_KNOBS = "cudnn_compat_knobs"
"""A key beside hipDNN's, which readers of the graph pass over."""


def recording_folder() -> str:
    """Empty if nothing is recorded."""
    return os.path.expanduser(os.environ.get("HIPDNN_LOG_GRAPH_DIR", ""))


def record_graph(graph: OpGraph, knobs: Mapping[str, KnobValue]) -> None:
    if not (folder := recording_folder()):
        return
    knobs = {**knobs, WORKSPACE_LIMIT: 0} if graph.override_shapes else knobs  # other sizes get the same workspace
    identity = Family(graph).class_key(), sorted(knobs.items())
    ending = f"_{hashlib.blake2b(repr(identity).encode(), digest_size=6).hexdigest()}.json"
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        if not any(name.endswith(ending) for name in os.listdir(folder)):
            text = write_graph_json(graph)
            partial = Path(folder, f".{uuid4().hex}.partial")  # the ranks of one job all write the same graphs
            partial.write_text(json.dumps(json.loads(text) | {_KNOBS: knobs}, indent=1) if knobs else text, "utf-8")
            partial.replace(Path(folder, f"graph_{short_name(graph)}{ending}"))
    except (OSError, GraphError) as error:
        log.error("the graph cannot be written to HIPDNN_LOG_GRAPH_DIR: %s", error)


def recorded_knobs(data: bytes) -> dict[str, KnobValue]:
    """The knobs with which the graph in a file was built. The file must be known to hold a graph."""
    knobs = json.loads(data).get(_KNOBS, {}) if data.lstrip().startswith(b"{") else {}
    if not isinstance(knobs, dict):
        raise invalid(f"{_KNOBS} must be an object, not {knobs!r}")
    return knobs
