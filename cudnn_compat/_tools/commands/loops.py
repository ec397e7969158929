"""Show what each kernel costs on an AMD target: registers, spills, occupancy, and its hot loop's barriers and replay.

WHAT is a stored graph, a workload of `bench` such as gemm/square, or with --lds a code object or its assembly. No GPU
is needed and nothing is timed. Replay is the matrix units' busy share in a model of one compute unit: use it to compare
kernels, as docs/rocm.md explains.
"""

import argparse
import json
from pathlib import Path

from hipdnn_core import Device, DeviceKind, ErrorCode, GraphError, Plan, current_device, find_target
from hipdnn_core.internal import Program
from hipdnn_core.testing import KernelReport, report_kernel, report_plan

from ..bench import WORKLOADS, graph_of
from ..graph_files import load_graph
from ..trials import add_knob_argument, positive


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("what", metavar="WHAT")
    parser.add_argument("--target", help="such as gfx942 (default: the current GPU)")
    add_knob_argument(parser)
    parser.add_argument("--lds", type=int, metavar="BYTES", help="a code object's dynamic LDS, which it does not hold")
    parser.add_argument("--latency", type=positive, metavar="CYCLES", help="of a global load (default: a cache hit)")
    parser.add_argument("--resident", type=positive, metavar="N", help="at most N programs on a compute unit")
    parser.add_argument("--all", action="store_true", help="show every innermost loop, and not only the hottest")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print the figures of all loops as JSON")
    form.add_argument("--assembly", action="store_true", help="print the kernels' assembly")


def run(args: argparse.Namespace) -> int:
    model = {name: value for name in ("latency", "resident") if (value := getattr(args, name))}
    if args.lds is None:
        kernels = report_plan(_built_plan(args), **model)
    elif args.target or args.knob:
        raise GraphError(ErrorCode.INVALID_VALUE, "--target and --knob are for a graph, and --lds is for a code object")
    else:
        kernels = [report_kernel(Path(args.what).read_bytes(), args.lds, **model)]
    if args.json:
        print(json.dumps(list(map(_plain, kernels)), indent=1))
        return 0
    for kernel in kernels:
        if args.assembly:
            print(kernel.assembly)
        else:
            print(kernel, *(kernel.loops if args.all else kernel.loops[:1]), sep="\n", end="\n\n")
    return 0


def _built_plan(args: argparse.Namespace) -> Plan:
    target = find_target(args.target) if args.target else current_device().target
    if target is None or not target.is_amd:
        raise GraphError(ErrorCode.INVALID_VALUE, "loops are read for AMD GPUs: give one, such as --target gfx942")
    program = Program(graph_of(args.what) if args.what in WORKLOADS else load_graph(Path(args.what)))
    return program.compile(Device(DeviceKind.GPU, target), dict(args.knob) or None).plan


def _plain(kernel: KernelReport) -> dict[str, object]:
    figures = {name: value for name, value in vars(kernel).items() if name != "assembly"}
    return figures | {"loops": [vars(loop) | {"barriers": loop.barriers} for loop in kernel.loops]}
