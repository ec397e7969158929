"""Time the plans of stored graphs on this GPU, and keep each winner in the cache.

From then on, the graph gets that plan first on an equal card, at all batches and lengths between the same powers of
two. A program writes its graphs into the folder that HIPDNN_LOG_GRAPH_DIR names. The exit status is 1 if a graph could
not be tuned.
"""

import argparse
import os
from pathlib import Path

from hipdnn_core import GraphError, Handle, Program, find_device
from hipdnn_core.internal import Family
from hipdnn_core.testing import Mismatch, Timing, tune_graph

from ..graph_files import graph_paths, load_graph


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("graphs", nargs="+", type=Path, metavar="GRAPH", help="graphs, or folders of graphs")
    parser.add_argument("--device", help="gpu:N (default: the current GPU)")


def run(args: argparse.Namespace) -> int:
    device = find_device(args.device or os.environ.get("HIPDNN_DEVICE", ""))
    status, done = 0, set()
    for path in graph_paths(args.graphs):
        try:
            program = Program(load_graph(path))
            program.lower(Handle(device))
            if (key := Family(program.graph).class_key()) in done:
                continue
            done.add(key)
            print(f"{path}, on {device}", flush=True)
            print(f"  kept: {_name(tune_graph(program.graph, device, _show))}", flush=True)
        except (GraphError, Mismatch, OSError) as error:
            print(f"FAILED {path}: {error}", flush=True)
            status = 1
    return status


def _name(timing: Timing) -> str:
    return ", ".join(f"{knob}={value}" for knob, value in timing.knobs.items()) or "the default"


def _show(timing: Timing) -> None:
    result = " ".join(timing.objection.split())[:200] or f"{timing.microseconds:.1f} us"
    print(f"  {_name(timing):36}{result}", flush=True)
