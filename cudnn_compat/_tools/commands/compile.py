"""Compile for a GPU target, with no GPU present: fill the kernel cache, or write one graph's plan.

GRAPHS are folders that HIPDNN_LOG_GRAPH_DIR filled, or files. The cache gets their kernels for each batch and length in
the ranges, so that a server can run with HIPDNN_NO_COMPILE=1. The exit status is 1 if a graph is not covered.

With --output, the plan of one graph is written instead. It holds the graph and its code objects. `pygraph.deserialize`
loads it, and on that target needs no Triton. On another target it is rebuilt.
"""

import argparse
from pathlib import Path

from hipdnn_core import TARGETS, Device, DeviceKind, ErrorCode, GraphError, find_target
from hipdnn_core.internal import Program

from ..graph_files import graph_paths, load_graph
from ..trials import positive
from ..warming import warm_cache
from ..workers import default_jobs

_BATCHES, _LENGTHS = (1, 1024), (1, 2**20)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("graphs", nargs="+", type=Path, metavar="GRAPHS", help="folders of graphs, or graphs, binary or JSON")
    add("--target", required=True, help=f"such as {', '.join(TARGETS)}")
    add("--compute-units", type=positive, help="as `doctor` shows them (default: the largest card's)")
    add("--batch", type=span, metavar="N[-M]", help="the batch sizes (default: {}-{})".format(*_BATCHES))
    add("--length", type=span, metavar="N[-M]", help="the sequence lengths (default: {}-{})".format(*_LENGTHS))
    add("-j", "--jobs", type=positive, default=default_jobs(), help="worker processes (%(default)s)")
    add("-o", "--output", type=Path, metavar="PLAN", help="write the plan of one graph, at its own sizes")


def span(text: str) -> tuple[int, int]:
    first, dash, last = text.partition("-")
    low, high = positive(first), positive(last if dash else first)
    if low > high:
        raise ValueError(text)
    return low, high


def run(args: argparse.Namespace) -> int:
    target = find_target(args.target)
    target = target.sized(args.compute_units or target.compute_units, target.shared_memory)
    if not args.output:
        paths = graph_paths(args.graphs)
        return int(not warm_cache(paths, target, args.batch or _BATCHES, args.length or _LENGTHS, args.jobs))
    if len(args.graphs) > 1 or args.graphs[0].is_dir() or args.batch or args.length:
        raise GraphError(ErrorCode.INVALID_VALUE, "--output takes one file, and neither --batch nor --length")
    program = Program(load_graph(args.graphs[0]))
    plan = program.compile(Device(DeviceKind.GPU, target)).plan
    data = program.serialize()
    args.output.write_bytes(data)
    print(
        f"{args.output}: {len(plan.explain())} kernel(s) for {target.arch}, "
        f"{len(data)} bytes; the workspace is {plan.workspace_size} bytes"
    )
    return 0
