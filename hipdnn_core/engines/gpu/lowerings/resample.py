"""Pooling and interpolation, and their gradient."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from ....graph.node import Node
from ....graph.tensor import TensorAttributes
from ....graph.types import DataType
from ....ops.convolution import MAX_SPATIAL_DIMS
from ....ops.resample import Axis, axes_of, indexes_window, padding_of, resample, resample_backward
from ..access import Space
from ..expressions import Outlet, constant
from ..launch import Launch, Record, Tiles, cdiv, extent, power_of_two, size
from ..memory import INT32_LIMIT
from ..planner import Planner, lowers
from ..steps import Step
from ..storage import holds
from ..windows import ONE, divisor, is_planar, pixel_axes, pixel_count, spatial_groups

_NO_AXIS = Record("resample.Axis", {"places": ONE})


class Resample(Step):
    tunable = "m n warps"

    def __init__(self, node: Node, planner: Planner, source: TensorAttributes, result: TensorAttributes) -> None:
        self.node, self.axes, self.outlet = node, axes_of(node), Outlet(result.dims)
        self.values = {port: planner.read(tensor).narrowest for port, tensor in node.inputs.items()}
        value = planner.read(source).narrowest
        is_single = holds(DataType.FLOAT, value.dtype) and result.dtype != DataType.DOUBLE
        self.dtype = DataType.FLOAT if is_single else DataType.DOUBLE
        self._planar = is_planar(value, source.dims)
        self._source_space = Space(source.dims, [0], *spatial_groups(len(source.dims)), [1], uniform=4)
        self._space = Space(result.dims, pixel_axes(len(result.dims)), [1])
        self._taps = math.prod(axis.window for axis in self.axes)
        spans = [
            (axis.in_size + axis.window) * axis.denominator + (axis.out_size + 1) * axis.step + abs(axis.shift)
            for axis in self.axes
        ]
        largest = max(*self._space.sizes, math.prod(source.dims[2:]), self._taps, *spans)
        self.is_wide = largest >= INT32_LIMIT // 2

    def choices(self) -> Sequence[Tiles]:
        channels = self.outlet.dims[1]
        n = power_of_two(channels, high=8 if self._planar else 64)
        while n > 8 and -channels % n > channels // 8:
            n //= 2
        return [Tiles(min(elements // n, 512), n) for elements in (1024, 2048)]

    def launches(self, tiles: Tiles) -> Iterable[Launch]:
        node, (images, channels, *sizes) = self.node, self.outlet.dims
        index, writer = node.get("index"), self._space.writer(self.outlet)
        readers = {port: self._source_space.reader(value) for port, value in self.values.items()}
        arguments: dict[str, Any] = {
            "axes": (_NO_AXIS,) * (MAX_SPATIAL_DIMS - len(sizes)) + tuple(map(self._argument, self.axes, sizes)),
            "pixels": pixel_count(images, math.prod(sizes), self.is_wide),
            "channels": extent(channels),
            "MODE": node.attr("resample_mode").name,
            "PADDING": padding_of(node).name,
            "INDEX": index and ("window" if indexes_window(index) else "image"),
            "TYPE": self.dtype,
            "BM": tiles.m,
            "BN": tiles.n,
            "PLANAR": self._planar,
        }
        programs = cdiv(self._space.sizes[0], tiles.m) * cdiv(channels, tiles.n)
        if node.op is resample:
            yield Launch("resample.resample", programs, tiles, arguments | readers | {"y": writer, "TAPS": self._taps})
        else:
            arguments |= {"chosen": readers["index"]} if index else {"chosen": 0, "CHOSEN": None}
            yield Launch("resample.resample_gradient", programs, tiles, arguments | {"dy": readers["dy"], "dx": writer})

    def _argument(self, axis: Axis, written: int) -> Record:
        """A pooling's steps are compiled in. An interpolation's follow the sizes, so they are not."""
        passed = ["in_size", "out_size"] + ["step", "shift", "denominator"] * (axis.denominator > 1 or self.is_wide)
        fields = {name: size(value, self.is_wide) if name in passed else value for name, value in vars(axis).items()}
        return Record("resample.Axis", {"places": divisor(written, self.is_wide), **fields})


@lowers(resample, resample_backward)
def _resample(node: Node, planner: Planner) -> None:
    source, result = (node["x"], node["y"]) if node.op is resample else (node["dy"], node["dx"])
    if 0 in source.dims:
        for tensor in node.outputs.values():
            planner.define(tensor, constant(0))
        return
    step = Resample(node, planner, source, result)
    planner.add(step, step.outlet)
    planner.define(result, step.outlet.result(step.dtype))
    if "index" in node.outputs:
        planner.define(node["index"], step.outlet.result(DataType.INT64 if step.is_wide else DataType.INT32))
