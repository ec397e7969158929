"""Show how a stored graph runs: which nodes go into which kernel, with tiles and workspace.

GRAPH is a file from `serialize()`, or a hipDNN graph, binary or JSON. With --target no GPU is needed.
"""

import argparse
from pathlib import Path

from hipdnn_core.internal import read_graph_file

from ... import create_device_properties, pygraph


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("graph", type=Path, metavar="GRAPH", help="the stored graph")
    parser.add_argument("--target", help="plan for this GPU, such as gfx942, and not for the current device")
    parser.add_argument("--plan", type=int, metavar="N", help="plan anew, and show plan N of the list, from 0")
    parser.add_argument("--svg", type=Path, metavar="FILE", help="write a picture too")


def run(args: argparse.Namespace) -> int:
    graph = pygraph(device_property=create_device_properties(args.target) if args.target else None)
    graph.deserialize(read_graph_file(args.graph))
    if args.plan is not None:
        graph.create_execution_plans()
    print(graph.explain(args.plan))
    if args.svg:
        args.svg.write_text(graph.explain(args.plan, format="svg"), encoding="utf-8")
    return 0
