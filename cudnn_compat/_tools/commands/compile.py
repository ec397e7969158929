"""Build a stored graph for a GPU target, with no GPU present.

The plan holds the graph and its code objects. `pygraph.deserialize` loads it, and on that target needs no Triton.
On another target it is rebuilt.
"""

import argparse
from pathlib import Path

from hipdnn_core import TARGETS, Device, DeviceKind, find_target
from hipdnn_core.internal import Program

from ..graph_files import load_graph
from ..trials import positive


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("graph", type=Path, metavar="GRAPH", help="a graph, binary or JSON")
    parser.add_argument("--target", required=True, help=f"such as {', '.join(TARGETS)}")
    parser.add_argument("--compute-units", type=positive, help="as `doctor` shows them (default: the largest card's)")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="PLAN")


def run(args: argparse.Namespace) -> int:
    target = find_target(args.target)
    device = Device(DeviceKind.GPU, target.sized(args.compute_units or target.compute_units, target.shared_memory))
    program = Program(load_graph(args.graph))
    plan = program.compile(device).plan
    data = program.serialize()
    args.output.write_bytes(data)
    print(
        f"{args.output}: {len(plan.explain())} kernel(s) for {target.arch}, "
        f"{len(data)} bytes; the workspace is {plan.workspace_size} bytes"
    )
    return 0
