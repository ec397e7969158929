"""Rotary position embedding."""

from collections.abc import Iterable, Sequence

from ....graph.layout import stride_order
from ....graph.node import Node
from ....graph.types import DataType
from ....ops.rope import data_ports, rope, rope_backward, segment
from ....runtime.targets import Target
from ..access import Space
from ..expressions import Expr, Outlet, number
from ..launch import Launch, Tiles, cdiv, power_of_two, size
from ..planner import Planner, lowers
from ..steps import Step

_MOST_HEADS = 16


class Rope(Step):
    tunable = "m n warps splits"

    def __init__(self, node: Node, x: Expr, angles: Expr, target: Target) -> None:
        data, freqs = node[data_ports(node)[0]], node["freqs"].dims
        self.node, self.x, self.angles, self.target, self.outlet = node, x, angles, target, Outlet(data.dims)
        last, is_table = len(data.dims) - 1, node.attr("position_table")
        axes = [axis for axis in stride_order(data.dims, data.strides) if axis != last]
        lined_up = ((1,) * last + freqs)[-last - 1 :]
        rows = [last - 1] if is_table else [axis for axis in axes if lined_up[axis] != 1]
        self.space = Space(data.dims, [axis for axis in axes if axis not in rows], rows, [last], uniform=1)
        if is_table:
            self.angle_space = Space(freqs, [], [0], [len(freqs) - 1])
        else:
            self.angle_space = Space(lined_up, [], rows, [last])

    def choices(self) -> Sequence[Tiles]:
        """`splits` is the number of programs among which the heads of a tile are divided."""
        heads, rows, _ = self.space.sizes
        n, choices = power_of_two(segment(self.node)[1] // 2, 8, 128), []
        for each in (8, 4):
            elements = each * (256 if self.target.is_amd else 128)
            m = elements // n if rows > 4 else power_of_two(rows)
            warps = power_of_two(m * n // each // self.target.wave_size)
            wanted = cdiv(16 * self.target.compute_units, max(cdiv(rows, m), 1))
            choices.append(Tiles(m, n, warps=warps, splits=max(min(wanted, heads), cdiv(heads, _MOST_HEADS), 1)))
        return choices

    def launches(self, tiles: Tiles) -> Iterable[Launch]:
        (heads, rows, columns), (start, width) = self.space.sizes, segment(self.node)
        together = max(cdiv(heads, tiles.splits), 1)
        arguments = {
            "x": self.space.reader(self.x),
            "angles": self.angle_space.reader(self.angles),
            "factor": Space(()).mapper(Outlet(()), number(self.node.attr("output_scale"), self.x.dtype)),
            "y": self.space.writer(self.outlet),
            "heads": size(heads),
            "rows": size(rows),
            "together": size(together),
            "START": start,
            "HALF": width // 2,
            "SIZE": columns,
            "PAIRED": self.node.attr("position_table"),
            "BACKWARD": self.node.op is rope_backward,
            "BM": tiles.m,
            "BN": tiles.n,
        }
        yield Launch("rope.rope", cdiv(rows, tiles.m) * cdiv(heads, together), tiles, arguments, forward_only=True)


@lowers(rope, rope_backward)
def _rope(node: Node, planner: Planner) -> None:
    source, result = data_ports(node)
    dtype = DataType.DOUBLE if node.compute_type == DataType.DOUBLE else DataType.FLOAT
    step = Rope(node, planner.read(node[source]).to(dtype), planner.read(node["freqs"]).to(dtype), planner.target)
    planner.add(step, step.outlet)
    planner.define(node[result], step.outlet.result(dtype))
