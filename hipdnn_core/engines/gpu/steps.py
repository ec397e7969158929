"""A step is one main op, or one stretch of pointwise work, with all that is fused into it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ...graph.layout import Shape, stride_order
from ...graph.types import DataType
from ...runtime.targets import Target
from .access import Space
from .expressions import Iota, Load, Outlet
from .launch import Launch, Tiles, cdiv, extent, power_of_two, size
from .memory import INT32_LIMIT


class Step(ABC):
    """Its methods are called once the whole graph is planned, so its outlets' stores are complete by then."""

    tunable: str = ""
    """The fields of `Tiles` that knobs may set and that may be shrunk, with spaces between them."""
    multiplies: Sequence[DataType] = ()
    """The type of the operands of its matrix products, if it has any."""

    def choices(self) -> Sequence[Tiles]:
        """Best first. A choice that does not fit the device's shared memory is shrunk or passed over."""
        return [Tiles()]

    @abstractmethod
    def launches(self, tiles: Tiles) -> Iterable[Launch]:
        """May be called again with other tiles. Raise an `unsupported` error for tiles that the kernel cannot use."""


class Pointwise(Step):
    """Does its outlet's stores, which need no kernel's results."""

    tunable = "m n warps"

    def __init__(self, dims: Shape, target: Target) -> None:
        self.outlet, self._target = Outlet(dims), target

    def choices(self) -> Sequence[Tiles]:
        space, transposes = self._space()
        rows, columns = space.sizes
        vector = max(view.vector for _, view in self.outlet.stores)
        warps = 256 // self._target.wave_size if self._target.is_amd else 4
        elements = warps * self._target.wave_size * (4 if len(self.outlet.parts) > 32 else min(2 * vector, 8))
        choices = []
        for total in (4 * elements, elements) if transposes else (elements, 2 * elements):
            n = total if rows == 1 else power_of_two(columns, high=64 if transposes else total)
            while rows > 1 and n > 32 and cdiv(columns, n) * n > 1.15 * columns:
                n //= 2
            choices.append(Tiles(total // n, n, warps=warps))
        return choices

    def launches(self, tiles: Tiles) -> Iterable[Launch]:
        space, transposes = self._space()
        rows, columns = space.sizes
        # Loads along the rows are wide only if the code knows a factor of their count. The outermost size may vary.
        factor = math.prod(space.dims[axis] for axis in space.groups[0][1:] or space.groups[0]) if transposes else 1
        arguments = {
            "y": space.writer(self.outlet),
            "rows": replace(size(rows), multiple=extent(factor).multiple),
            "columns": extent(columns),
            "BM": tiles.m,
            "BN": tiles.n,
            "ONE_ROW": rows == 1,
            "WIDE": math.prod(space.dims) >= INT32_LIMIT // 2,
        }
        shifts = any(isinstance(part, Load) and part.operands for part in self.outlet.parts)
        programs = cdiv(rows, tiles.m) * cdiv(columns, tiles.n)
        yield Launch("pointwise.pointwise", programs, tiles, arguments, forward_only=not shifts)

    def _space(self) -> tuple[Space, bool]:
        """Columns follow the first output, as far as every tensor has one stride for them. If some tensor lies along
        another axis, the rows follow that one, and the second result is true."""
        dims, first = self.outlet.dims, self.outlet.stores[0][1]
        sources = [part.source for part in self.outlet.parts if isinstance(part, Load | Iota)]
        leaves = [leaf.broadcast_to(dims) for leaf in (*sources, *(view for _, view in self.outlet.stores))]
        rows = [axis for axis in stride_order(dims, first.strides) if dims[axis] != 1]
        columns: list[int] = []
        while rows and all(len(leaf.runs([rows[-1], *columns])) == 1 for leaf in leaves):
            columns.insert(0, rows.pop())
        across = [
            axis for leaf in leaves for axis in rows if leaf.strides[axis] == 1 and abs(leaf.strides[columns[-1]]) > 1
        ]
        rows.sort(key=lambda axis: axis in across[:1])
        return Space(dims, rows, columns), bool(across)
