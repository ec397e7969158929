"""Pooling and interpolation, and their gradient."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from .....graph.node import Node
from .....graph.tensor import TensorAttributes
from .....graph.types import DataType
from .....ops.convolution import MAX_SPATIAL_DIMS
from .....ops.resample import Axis, axes_of, indexes_window, padding_of, resample, resample_backward
from ...codegen.accessors import Space
from ...configs.resample import ResampleConfig, ResampleProblem, resample_configs
from ...fusion.planner import Planner, lowers
from ...fusion.steps import Step
from ...ir.dtypes import holds
from ...ir.expressions import Epilogue, constant
from ...ir.launch import Launch, Record
from ...ir.scalars import cdiv, extent, size
from ...ir.views import INT32_LIMIT
from ..conv.addressing import ONE, divisor, is_nchw, pixel_axes, pixel_count, spatial_groups

_NO_AXIS = Record("resample.kernels.Axis", {"places": ONE})


class Resample(Step[ResampleConfig]):
    def __init__(self, node: Node, planner: Planner, source: TensorAttributes, result: TensorAttributes) -> None:
        self.node, self.axes, self.epilogue = node, axes_of(node), Epilogue(result.dims)
        self.values = {port: planner.read(tensor).narrowest for port, tensor in node.inputs.items()}
        value = planner.read(source).narrowest
        is_single = holds(DataType.FLOAT, value.dtype) and result.dtype != DataType.DOUBLE
        self.dtype = DataType.FLOAT if is_single else DataType.DOUBLE
        self._is_nchw = is_nchw(value, source.dims)
        self._source_space = Space(source.dims, [0], *spatial_groups(len(source.dims)), [1], uniform=4)
        self._space = Space(result.dims, pixel_axes(len(result.dims)), [1])
        self._taps = math.prod(axis.window for axis in self.axes)
        self._can_spread = node.op is resample and "index" not in node.outputs
        self._target = planner.target
        spans = [
            (axis.in_size + axis.window) * axis.denominator + (axis.out_size + 1) * axis.step + abs(axis.shift)
            for axis in self.axes
        ]
        largest = max(*self._space.sizes, math.prod(source.dims[2:]), self._taps, *spans)
        self.is_wide = largest >= INT32_LIMIT // 2

    def choices(self) -> Sequence[ResampleConfig]:
        pixels, channels = self._space.sizes
        taps = self._taps if self._can_spread else 0
        problem = ResampleProblem(pixels, channels, self._is_nchw, self.node.op is resample_backward, taps)
        return resample_configs(problem, self._target)

    def launches(self, config: ResampleConfig) -> Iterable[Launch]:
        node, (images, channels, *sizes) = self.node, self.epilogue.dims
        index, writer = node.get("index"), self._space.writer(self.epilogue)
        readers = {port: self._source_space.reader(value) for port, value in self.values.items()}
        arguments: dict[str, Any] = {
            "axes": (_NO_AXIS,) * (MAX_SPATIAL_DIMS - len(sizes)) + tuple(map(self._argument, self.axes, sizes)),
            "pixels": pixel_count(images, math.prod(sizes), self.is_wide),
            "channels": extent(channels),
            "MODE": node.attr("resample_mode").name,
            "PADDING": padding_of(node).name,
            "INDEX": index and ("window" if indexes_window(index) else "image"),
            "ACC": self.dtype,
            "BM": config.m,
            "BN": config.n,
            "NCHW": self._is_nchw,
        }
        spreads = config.spread and self._can_spread
        programs = cdiv(self._space.sizes[0], 1 if spreads else config.m) * cdiv(channels, config.n)
        if node.op is resample:
            arguments |= {"x": readers["x"], "y": writer, "TAPS": self._taps, "SPREAD": spreads}
        else:
            arguments |= {"dy": readers["dy"], "chosen": readers.get("index"), "dx": writer}
        label = f"{arguments['MODE'].lower()}_{'x'.join(str(axis.window) for axis in self.axes)}"
        kernel = f"resample.kernels.{node.op.name}"
        yield Launch(kernel, programs, config, arguments, nonnegative_offsets=True, label=label)

    def _argument(self, axis: Axis, written: int) -> Record:
        """A pooling's steps are compiled in. An interpolation's follow the sizes, so they are not."""
        passed = ["in_size", "out_size"] + ["step", "shift", "denominator"] * (axis.denominator > 1 or self.is_wide)
        fields = {name: size(value, self.is_wide) if name in passed else value for name, value in vars(axis).items()}
        return Record("resample.kernels.Axis", {"places": divisor(written, self.is_wide), **fields})


@lowers(resample, resample_backward)
def _resample(node: Node, planner: Planner) -> None:
    source, result = (node["x"], node["y"]) if node.op is resample else (node["dy"], node["dx"])
    if 0 in source.dims:
        for tensor in node.outputs.values():
            planner.define(tensor, constant(0))
        return
    step = Resample(node, planner, source, result)
    planner.add(step, step.epilogue)
    planner.define(result, step.epilogue.result(step.dtype))
    if "index" in node.outputs:
        planner.define(node["index"], step.epilogue.result(DataType.INT64 if step.is_wide else DataType.INT32))
