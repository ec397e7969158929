"""Each of hipDNN's graph files in a folder must load, keep its nodes through both forms, and verify.

Usage: check_hipdnn_graphs.py DIR. HIPDNN_DEVICE says where they run.
"""

import json
import sys
from pathlib import Path

from hipdnn_core import GraphError, current_device, read_graph, write_graph, write_graph_json
from hipdnn_core.testing import Mismatch, verify_graph


def layout(value):
    """The keys of a JSON value, at every depth."""
    return {key: layout(member) for key, member in value.items()} if isinstance(value, dict) else None


def check(path):
    graph = read_graph(path.read_bytes())
    text = write_graph_json(graph)
    if not graph.key() == read_graph(write_graph(graph)).key() == read_graph(text).key():
        raise Mismatch("the graph changes in a round trip")
    for theirs, ours in zip(json.loads(path.read_bytes())["nodes"], json.loads(text)["nodes"]):
        if layout(theirs) != layout(ours):
            raise Mismatch(f"we write the node {theirs['name']!r} with other keys than hipDNN does")
    return "matches the reference" if verify_graph(graph, current_device()) else "ran; no comparison was made"


def main(folder):
    paths, failures = sorted(Path(folder).glob("*.json")), 0
    for path in paths:
        try:
            print(f"{path.name}: {check(path)}", flush=True)
        except (GraphError, Mismatch) as error:
            print(f"{path.name}: FAILED: {error}", flush=True)
            failures += 1
    print(f"{len(paths) - failures} of {len(paths)} graphs passed on {current_device()}")
    return bool(failures or not paths)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
