"""The hot loops whose figures docs/rocm.md publishes.

`python -m tests.rocm.hot_loops [WORD...]` reports on them, and `--write` rewrites that page's table.
"""

import re
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from cudnn_compat._tools.bench import graph_of
from cudnn_compat._tools.bench.workloads import Declaration
from hipdnn_core import DataType, Device, DeviceKind, find_target
from hipdnn_core.internal import Program
from hipdnn_core.testing import report_plan

PAGE = Path(__file__).parents[2] / "docs" / "rocm.md"
TABLE = re.compile(r"(?s)(?<=<!-- generated: loops -->\n).*?(?=\n<!-- end -->)")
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
    title: str
    graph: str
    """A workload of the benchmark, or one of GRAPHS."""
    arch: str
    kernel: str
    """A part of the kernel's name."""
    aiter: int
    """The replay of AITER's Triton kernel for the same work, in percent."""
    floor: int
    """What CI asks of ours."""
    rate: int = 1
    """Of the matrix instruction that both must use, over that of 16-bit operands."""


ROWS = {
    "forward-gfx942": Row("Causal attention", "attention/fwd_causal", "gfx942", "fwd", 52, 60),
    "forward-gfx950": Row("Causal attention", "attention/fwd_causal", "gfx950", "fwd", 46, 48),
    "backward-gfx942": Row("Its dK and dV", "attention/bwd_causal", "gfx942", "dk_dv", 34, 36),
    "gemm-gfx950": Row("bf16 GEMM", "gemm/square", "gfx950", "gemm", 64, 68),
    "e4m3-gfx942": Row("E4M3 GEMM", "gemm/fp8", "gfx942", "gemm", 81, 81, rate=2),
    "mxfp4-gfx950": Row("MXFP4 GEMM", "mxfp4", "gfx950", "gemm", 56, 56, rate=4),
    "mxfp4_128x4-gfx950": Row("The same, F8_128x4 scales", "mxfp4_128x4", "gfx950", "gemm", 56, 56, rate=4),
    "mxfp8-gfx950": Row("MXFP8 GEMM", "mxfp8", "gfx950", "gemm", 61, 61, rate=2),
    "mxfp8_128x4-gfx950": Row("The same, F8_128x4 scales", "mxfp8_128x4", "gfx950", "gemm", 61, 61, rate=2),
}


@cache
def kernels_of(graph, arch):
    program = Program(GRAPHS[graph]() if graph in GRAPHS else graph_of(graph))
    return report_plan(program.compile(Device(DeviceKind.GPU, find_target(arch))).plan)


def main_kernel(row):
    (kernel,) = (each for each in kernels_of(row.graph, row.arch) if row.kernel in each.name and each.loops[0].replay)
    return kernel


def table_line(row):
    loop = (kernel := main_kernel(row)).loops[0]
    resources = kernel.registers, f"{kernel.lds / 1024:g}", f"{kernel.waves_per_simd:g}", loop.barriers
    shares = (f"{share:.0f}%" for share in (100 * loop.replay, row.aiter, row.floor))
    return f"| {' | '.join(map(str, (row.title, row.arch, *resources, *shares)))} |"


def write_table():
    head = "| Hot loop | Target | Registers | LDS, KiB | Waves a SIMD | Barriers | Replay | AITER's | CI asks |"
    lines = [head, "|---" * 9 + "|", *map(table_line, ROWS.values())]
    PAGE.write_text(TABLE.sub(lambda _: "\n".join(lines), PAGE.read_text()))


if __name__ == "__main__":
    if sys.argv[1:] == ["--write"]:
        sys.exit(write_table())
    for name, row in ROWS.items():
        if all(word in name for word in sys.argv[1:]):
            print(f"== {name}")
            for kernel in kernels_of(row.graph, row.arch):
                print(kernel, *(kernel.loops[:1] if kernel.loops[0].replay else ()), sep="\n", flush=True)
