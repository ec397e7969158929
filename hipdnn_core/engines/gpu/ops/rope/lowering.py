"""Rotary position embedding."""

from collections.abc import Iterable, Sequence

from .....graph.layout import stride_order
from .....graph.node import Node
from .....graph.types import DataType
from .....ops.rope import data_ports, rope, rope_backward, segment
from .....runtime.targets import Target
from ...codegen.accessors import Space
from ...configs.elementwise import RopeConfig, rope_configs
from ...fusion.planner import Planner, lowers
from ...fusion.steps import Step
from ...ir.expressions import Epilogue, Expr, number
from ...ir.launch import Launch
from ...ir.scalars import cdiv, size


class Rope(Step[RopeConfig]):
    def __init__(self, node: Node, x: Expr, angles: Expr, target: Target) -> None:
        data, freqs = node[data_ports(node)[0]], node["freqs"].dims
        self.node, self.x, self.angles, self.target = node, x, angles, target
        self.epilogue = Epilogue(data.dims)
        last, is_table = len(data.dims) - 1, node.attr("position_table")
        axes = [axis for axis in stride_order(data.dims, data.strides) if axis != last]
        lined_up = ((1,) * last + freqs)[-last - 1 :]
        rows = [last - 1] if is_table else [axis for axis in axes if lined_up[axis] != 1]
        self.space = Space(data.dims, [axis for axis in axes if axis not in rows], rows, [last], uniform=1)
        if is_table:
            self.angle_space = Space(freqs, [], [0], [len(freqs) - 1])
        else:
            self.angle_space = Space(lined_up, [], rows, [last])

    def choices(self) -> Sequence[RopeConfig]:
        heads, rows, _ = self.space.sizes
        return rope_configs(heads, rows, segment(self.node)[1] // 2, self.target)

    def launches(self, config: RopeConfig) -> Iterable[Launch]:
        (heads, rows, columns), (start, width) = self.space.sizes, segment(self.node)
        heads_per_program = max(cdiv(heads, config.splits), 1)
        arguments = {
            "x": self.space.reader(self.x),
            "angles": self.angle_space.reader(self.angles),
            "factor": Space(()).mapper(Epilogue(()), number(self.node.attr("output_scale"), self.x.dtype)),
            "y": self.space.writer(self.epilogue),
            "heads": size(heads),
            "rows": size(rows),
            "heads_per_program": size(heads_per_program),
            "START": start,
            "HALF": width // 2,
            "SIZE": columns,
            "PAIRED": self.node.attr("position_table"),
            "BACKWARD": self.node.op is rope_backward,
            "BM": config.m,
            "BN": config.n,
        }
        yield Launch(
            "rope.kernels.rope",
            cdiv(rows, config.m) * cdiv(heads, heads_per_program),
            config,
            arguments,
            nonnegative_offsets=True,
            reads_what_it_writes=True,
        )


@lowers(rope, rope_backward)
def _rope(node: Node, planner: Planner) -> None:
    source, result = data_ports(node)
    dtype = DataType.DOUBLE if node.compute_type == DataType.DOUBLE else DataType.FLOAT
    step = Rope(node, planner.read(node[source]).to(dtype), planner.read(node["freqs"]).to(dtype), planner.target)
    planner.add(step, step.epilogue)
    planner.define(node[result], step.epilogue.result(dtype))
