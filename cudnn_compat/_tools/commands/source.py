"""Show the Triton source and the launch settings that are generated for graphs. No GPU is needed.

WHAT is a stored graph, a row of the case table or a workload of `bench`. With none, every row in each of its types and
every workload is written to --output, so that two commits can be compared with `diff -r`.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

from hipdnn_core import TARGETS, ErrorCode, GraphError, OpGraph, current_device, find_device, find_target
from hipdnn_core.internal import Program
from hipdnn_core.testing.cases import CASES
from hipdnn_core.testing.sources import generated_source

from ..bench import WORKLOADS, graph_of
from ..graph_files import load_graph
from ..trials import add_knob_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("what", nargs="*", metavar="WHAT")
    parser.add_argument("--target", action="append", help="such as gfx942 (default: the current GPU, or all six)")
    add_knob_argument(parser)
    parser.add_argument("--compile", action="store_true", help="compile too, to show configs as shrunk to fit")
    parser.add_argument("-o", "--output", type=Path, metavar="FOLDER", help="write a file for each graph and target")


def run(args: argparse.Namespace) -> int:
    if not (args.what or args.output):
        raise GraphError(ErrorCode.INVALID_VALUE, "name a graph to print, or give --output to write them all")
    present = None if args.target or args.output else current_device().target
    targets = [present] if present else [find_target(arch) for arch in args.target or TARGETS]
    for what in args.what or (*CASES, *WORKLOADS):
        for name, graph in _graphs(what):
            for target in targets:
                text = generated_source(graph, target, dict(args.knob), args.compile)
                if args.output:
                    file = args.output / target.arch / f"{name}.py"
                    file.parent.mkdir(parents=True, exist_ok=True)
                    file.write_text(text, "utf-8")
                else:
                    print(f"# {name!r} on {target.arch}\n{text}")
    return 0


def _graphs(what: str) -> Iterator[tuple[str, OpGraph]]:
    if case := CASES.get(what):
        for dtype in case.types:
            yield f"{what}.{dtype.name}", case.on(dtype, case.layouts[0]).lowered()
    elif what in WORKLOADS:
        yield f"bench/{what}", graph_of(what)
    else:
        yield Path(what).name, Program(load_graph(Path(what))).compile(find_device("cpu")).graph
