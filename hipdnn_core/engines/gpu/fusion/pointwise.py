"""The step for stores that fit no other kernel's epilogue."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ....graph.layout import Shape, stride_order
from ....runtime.targets import Target
from ..codegen.accessors import Space
from ..configs.elementwise import PointwiseProblem, TileConfig, pointwise_configs
from ..ir.expressions import Epilogue, Iota, Load, operation_count
from ..ir.launch import Launch
from ..ir.scalars import cdiv, extent, size
from ..ir.views import INT32_LIMIT
from .steps import Step


class Pointwise(Step[TileConfig]):
    def __init__(self, dims: Shape, target: Target) -> None:
        self.epilogue = Epilogue(dims)
        self._target = target

    def choices(self) -> Sequence[TileConfig]:
        space, transposes = self._space()
        rows, columns = space.sizes
        vector = max(view.vector for _, view in self.epilogue.stores)
        operations = operation_count(self.epilogue.subexpressions)
        return pointwise_configs(PointwiseProblem(rows, columns, vector, operations, transposes), self._target)

    def launches(self, config: TileConfig) -> Iterable[Launch]:
        space, transposes = self._space()
        rows, columns = space.sizes
        # Loads along the rows are wide only if the code knows a factor of their count. The outermost size may vary.
        factor = math.prod(space.dims[axis] for axis in space.groups[0][1:] or space.groups[0]) if transposes else 1
        arguments = {
            "y": space.writer(self.epilogue),
            "rows": replace(size(rows), multiple=extent(factor).multiple),
            "columns": extent(columns),
            "BM": config.m,
            "BN": config.n,
            "ONE_ROW": rows == 1,
            "WIDE": math.prod(space.dims) >= INT32_LIMIT // 2,
        }
        gathers = any(isinstance(each, Load) and each.operands for each in self.epilogue.subexpressions)
        programs = cdiv(rows, config.m) * cdiv(columns, config.n)
        yield Launch("pointwise.kernels.pointwise", programs, config, arguments, nonnegative_offsets=not gathers)

    def _space(self) -> tuple[Space, bool]:
        """Columns follow the first output, as far as every tensor has one stride for them. If some tensor lies along
        another axis, the rows follow that one, and the second result is true."""
        dims, first = self.epilogue.dims, self.epilogue.stores[0][1]
        sources = [each.source for each in self.epilogue.subexpressions if isinstance(each, Load | Iota)]
        leaves = [leaf.broadcast_to(dims) for leaf in (*sources, *(view for _, view in self.epilogue.stores))]
        rows = [axis for axis in stride_order(dims, first.strides) if dims[axis] != 1]
        columns: list[int] = []
        while rows and all(len(leaf.runs([rows[-1], *columns])) == 1 for leaf in leaves):
            columns.insert(0, rows.pop())
        across = [
            axis for leaf in leaves for axis in rows if leaf.strides[axis] == 1 and abs(leaf.strides[columns[-1]]) > 1
        ]
        rows.sort(key=lambda axis: axis in across[:1])
        return Space(dims, rows, columns), bool(across)
