"""Convolutions: each problem gives a row for the forward pass and one for each gradient."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ...graph.types import DataType
from ...ops.convolution import ConvolutionMode
from .table import FLOATS, LAYOUTS, Builder, case, strides_for

_HALF = (DataType.HALF,)
_FLIPPED = ConvolutionMode.CONVOLUTION


@dataclass(frozen=True)
class Problem:
    """An option with one entry has that value on every axis."""

    x: Sequence[int]
    w: Sequence[int]
    y: Sequence[int]
    pre_padding: Sequence[int] = (0,)
    post_padding: Sequence[int] = ()
    stride: Sequence[int] = (1,)
    dilation: Sequence[int] = (1,)
    mode: ConvolutionMode = ConvolutionMode.CROSS_CORRELATION
    types: Sequence[DataType] = _HALF
    layouts: Sequence[str] = ("packed", "permuted")

    @property
    def window(self) -> dict[str, list[int]]:
        given = {name: getattr(self, name) for name in ("pre_padding", "post_padding", "stride", "dilation")}
        given["post_padding"] = self.post_padding or self.pre_padding
        return {name: list(values) * ((len(self.x) - 2) // len(values)) for name, values in given.items()}

    def options(self, c: Builder) -> dict[str, Any]:
        exact = {"compute_type": DataType.INT32} if c.dtype.is_integer else {}
        return {**self.window, **exact, "conv_mode": self.mode}


PROBLEMS = {
    "odd_sizes": Problem(
        (2, 5, 7, 6), (9, 5, 3, 3), (2, 9, 7, 6), (1,), types=(*FLOATS, DataType.DOUBLE), layouts=LAYOUTS
    ),
    "many_channels": Problem((2, 64, 6, 5), (80, 64, 3, 3), (2, 80, 6, 5), (1,), types=(DataType.BFLOAT16,)),
    "one_by_one": Problem((3, 32, 5, 4), (48, 32, 1, 1), (3, 48, 5, 4)),
    "strided": Problem((2, 16, 9, 8), (24, 16, 3, 3), (2, 24, 5, 4), (1,), stride=(2,)),
    "stride_past_filter": Problem((2, 8, 8, 9), (16, 8, 1, 2), (2, 16, 4, 3), stride=(2, 3)),
    "dilated": Problem((1, 8, 11, 12), (8, 8, 3, 2), (1, 8, 6, 4), (2, 1), stride=(2, 3), dilation=(2,)),
    "asymmetric_flipped": Problem((2, 3, 7, 6), (4, 3, 2, 3), (2, 4, 9, 3), (0, 2), (3, 0), (1, 2), mode=_FLIPPED),
    "unreached_edge": Problem((1, 2, 8, 7), (3, 2, 3, 3), (1, 3, 3, 3), stride=(2,)),
    "two_groups": Problem((1, 4, 5, 5), (6, 2, 3, 3), (1, 6, 3, 3)),
    "wide_groups": Problem((2, 72, 4, 4), (120, 24, 2, 2), (2, 120, 3, 3)),
    "narrow_groups": Problem((2, 48, 5, 5), (48, 4, 3, 3), (2, 48, 5, 5), (1,)),
    "depthwise": Problem((2, 12, 7, 9), (12, 1, 3, 3), (2, 12, 7, 9), (1,), types=FLOATS),
    "depthwise_strided": Problem((2, 5, 9, 8), (5, 1, 3, 2), (2, 5, 5, 3), (1,), (), (2, 3), (1, 2), _FLIPPED),
    "depthwise_many": Problem((2, 48, 5, 4), (48, 1, 3, 3), (2, 48, 5, 4), (1,)),
    "channel_multiplier": Problem((2, 3, 6, 6), (6, 1, 3, 3), (2, 6, 4, 4)),
    "1d": Problem((2, 6, 21), (10, 6, 4), (2, 10, 10), (1,), stride=(2,)),
    "3d": Problem((1, 4, 5, 4, 6), (6, 4, 2, 3, 2), (1, 6, 2, 4, 5), (0, 1, 0), stride=(2, 1, 1)),
    "long_sum": Problem((6, 8, 14, 14), (8, 8, 2, 2), (6, 8, 13, 13), layouts=("permuted",)),
    "integers": Problem((2, 32, 5, 5), (16, 32, 3, 3), (2, 16, 5, 5), (1,), types=(DataType.INT8,)),
    "fp8": Problem((2, 32, 5, 5), (16, 32, 3, 3), (2, 16, 3, 3), types=(DataType.FP8_E4M3, DataType.FP8_E5M2)),
    "empty_batch": Problem((0, 4, 5, 5), (6, 4, 3, 3), (0, 6, 3, 3), layouts=("packed",)),
    "no_channels": Problem((2, 0, 5, 5), (6, 0, 3, 3), (2, 6, 3, 3), layouts=("packed",)),
}


def _result_type(c: Builder) -> DataType:
    return DataType.INT32 if c.dtype.is_integer else DataType.BFLOAT16 if c.dtype.bits == 8 else c.dtype


def _forward(p: Problem, c: Builder) -> None:
    c.output(c.graph.conv_fprop(c.input(p.x), c.input(p.w), **p.options(c)), p.y, _result_type(c))


def _data_gradient(p: Problem, c: Builder) -> None:
    c.output(c.graph.conv_dgrad(c.input(p.y), c.input(p.w), **p.options(c)), p.x, _result_type(c))


def _weight_gradient(p: Problem, c: Builder) -> None:
    c.output(c.graph.conv_wgrad(c.input(p.x), c.input(p.y), **p.options(c)), p.w, _result_type(c))


DIRECTIONS = {"conv_fprop": _forward, "conv_dgrad": _data_gradient, "conv_wgrad": _weight_gradient}
for _option, _problem in PROBLEMS.items():
    for _op, _declare in DIRECTIONS.items():
        case(_op, _problem.types, _problem.layouts, _option)(partial(_declare, _problem))

_SAME = {"pre_padding": [1, 1], "post_padding": [1, 1], "stride": [1, 1], "dilation": [1, 1]}
_IMAGE, _FILTER, _CHANNELS = (2, 16, 6, 5), (16, 16, 3, 3), (1, 16, 1, 1)


def _scaled_and_shifted(c: Builder) -> Any:
    """The shift must not reach the padding."""
    scaled = c.graph.mul(c.input(_IMAGE), c.input(_CHANNELS))
    return c.graph.relu(c.graph.add(scaled, c.input(_CHANNELS)))


@case("conv_fprop")
def bias_residual_relu(c: Builder) -> None:
    y = c.graph.add(c.graph.conv_fprop(c.input(_IMAGE), c.input(_FILTER), **_SAME), c.input(_CHANNELS))
    c.output(c.graph.relu(c.graph.add(y, c.input(_IMAGE))), _IMAGE)


@case("conv_fprop", _HALF)
def scaled_image(c: Builder) -> None:
    c.output(c.graph.conv_fprop(_scaled_and_shifted(c), c.input(_FILTER), **_SAME), _IMAGE)


@case("conv_fprop", _HALF)
def mixed_layouts(c: Builder) -> None:
    x = c.input(_IMAGE, strides=strides_for(_IMAGE, "permuted"))
    c.output(c.graph.conv_fprop(x, c.input(_FILTER, strides=strides_for(_FILTER, "packed")), **_SAME), _IMAGE)


@case("conv_fprop", _HALF)
def mixed_types(c: Builder) -> None:
    c.output(c.graph.conv_fprop(c.input(_IMAGE), c.input(_FILTER, DataType.INT8), **_SAME), _IMAGE)


@case("conv_fprop", _HALF, ("permuted",))
def broadcast_image(c: Builder) -> None:
    pixel = c.random.standard_normal(_CHANNELS)
    x = c.input(_IMAGE, values=pixel.repeat(2, 0).repeat(6, 2).repeat(5, 3), strides=(0, 1, 0, 0))
    c.output(c.graph.conv_fprop(x, c.input(_FILTER), **_SAME), _IMAGE)


@case("conv_dgrad", _HALF)
def relu_gradient(c: Builder) -> None:
    dx = c.graph.conv_dgrad(c.input((2, 16, 3, 3)), c.input(_FILTER), **_SAME | {"stride": [2, 2]}).set_dim(_IMAGE)
    c.output(c.graph.relu_backward(dx, c.input(_IMAGE)), _IMAGE)


@case("conv_wgrad", _HALF, option="scaled_image")
def _scaled_image_gradient(c: Builder) -> None:
    c.output(c.graph.conv_wgrad(_scaled_and_shifted(c), c.input(_IMAGE), **_SAME), _FILTER)


@case("conv_wgrad", _HALF)
def accumulated(c: Builder) -> None:
    dw = c.graph.conv_wgrad(c.input(_IMAGE), c.input(_IMAGE), **_SAME).set_dim(list(_FILTER))
    c.output(c.graph.add(dw, c.input(_FILTER)), _FILTER)
