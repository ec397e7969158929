"""The hot loops whose figures docs/rocm.md publishes. `python -m tests.rocm.hot_loops [WORD...]` reports on them."""

import sys
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

from cudnn_compat._tools.bench import graph_of
from cudnn_compat._tools.bench.workloads import Declaration
from hipdnn_core import DataType, Device, DeviceKind, find_target
from hipdnn_core.internal import Program
from hipdnn_core.testing import report_plan

MX_SIDE, MX_BLOCK = 4096, 32


def mx_product(dtype, is_reordered):
    """Both operands have K innermost. The scales are in plain rows, or in the F8_128x4 order."""
    d, blocks = Declaration(), MX_SIDE // MX_BLOCK
    a = d.input("a", (1, MX_SIDE, MX_SIDE), dtype=dtype)
    b = d.input("b", (1, MX_SIDE, MX_SIDE), (0, 2, 1), dtype)
    a_scales = d.input("a_scales", (1, MX_SIDE, blocks), dtype=DataType.FP8_E8M0)
    b_scales = d.input("b_scales", (1, blocks, MX_SIDE), (0, 2, 1), DataType.FP8_E8M0)
    for scales in (a_scales, b_scales) if is_reordered else ():
        scales.set_reordering_type(d.cudnn.tensor_reordering.F8_128x4)
    dequantize = d.graph.block_scale_dequantize
    product = d.graph.matmul(dequantize(a, a_scales, [1, MX_BLOCK]), dequantize(b, b_scales, [MX_BLOCK, 1]))
    d.output("c", product, (1, MX_SIDE, MX_SIDE))
    return d.lowered()


GRAPHS: dict[str, Callable] = {
    "mxfp4": partial(mx_product, DataType.FP4_E2M1, False),
    "mxfp4_128x4": partial(mx_product, DataType.FP4_E2M1, True),
    "mxfp8": partial(mx_product, DataType.FP8_E4M3, False),
    "mxfp8_128x4": partial(mx_product, DataType.FP8_E4M3, True),
}


class Row(NamedTuple):
    graph: str
    """A workload of the benchmark, or one of GRAPHS."""
    arch: str


ROWS = {
    "forward-gfx942": Row("attention/fwd_causal", "gfx942"),
    "forward-gfx950": Row("attention/fwd_causal", "gfx950"),
    "backward-gfx942": Row("attention/bwd_causal", "gfx942"),
    "gemm-gfx950": Row("gemm/square", "gfx950"),
    "e4m3-gfx942": Row("gemm/fp8", "gfx942"),
    **{f"{name}-gfx950": Row(name, "gfx950") for name in GRAPHS},
}


@cache
def kernels_of(graph, arch):
    program = Program(GRAPHS[graph]() if graph in GRAPHS else graph_of(graph))
    return report_plan(program.compile(Device(DeviceKind.GPU, find_target(arch))).plan)


if __name__ == "__main__":
    for name, row in ROWS.items():
        if all(word in name for word in sys.argv[1:]):
            print(f"== {name}")
            for kernel in kernels_of(row.graph, row.arch):
                print(kernel, *(kernel.loops[:1] if kernel.loops[0].replay else ()), sep="\n", flush=True)
