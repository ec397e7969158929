"""Convolutions, with "same" padding unless another is given, and their gradients."""

from dataclasses import dataclass, replace
from math import prod
from random import Random
from typing import Any, Self

from hipdnn_core import DataType

from .base import Declaration, Dims, Eager, Tensors, Workload, other_size, redrawn


@dataclass(frozen=True)
class Convolution(Workload):
    side: int | Dims
    """Of a square image, or each of the image's sides."""
    channels: int
    filters: int
    window: int | Dims
    stride: int = 1
    groups: int = 1
    batch: int = 128
    layout: str = "NHWC"
    bias_relu: bool = False
    dilation: int = 1
    padding: int | None = None

    family = "convolution"
    direction = ""

    def __str__(self) -> str:
        parts = [
            self.direction,
            " x ".join(map(str, (self.batch, *self._x[2:]))),
            f"{self.channels} to {self.filters}",
            " x ".join(map(str, self._w[2:])),
            f"stride {self.stride}" * (self.stride > 1),
            f"dilation {self.dilation}" * (self.dilation > 1),
            f"padding {self.padding}" * (self.padding is not None),
            f"{self.groups} groups" * (self.groups > 1),
            self.layout * (self.layout != "NHWC"),
            "FLOAT" * (self.arithmetic is DataType.FLOAT),
        ]
        return ", ".join(filter(None, parts)) + "; bias, ReLU" * self.bias_relu

    @property
    def flops(self) -> int:
        return 2 * prod(self._y) * prod(self._w[1:])

    def resized(self) -> Self:
        return replace(self, batch=other_size(self.batch))

    def varied(self, random: Random) -> Self:
        channels = redrawn(random, self.channels, 16) if self.channels > 3 else self.channels  # colours stay three
        is_depthwise = self.groups == self.channels
        filters = channels if is_depthwise else redrawn(random, self.filters, 16)
        if isinstance(self.side, int):
            side: int | Dims = redrawn(random, self.side, self.stride)
        else:
            side = tuple(redrawn(random, size) for size in self.side)
        sizes: dict[str, Any] = {"side": side, "channels": channels, "filters": filters}
        return replace(self, **sizes, groups=channels if is_depthwise else 1, batch=redrawn(random, self.batch))

    def declare(self, d: Declaration) -> None:
        x = d.input("x", self._x, self._order, self.arithmetic)
        y = d.graph.conv_fprop(image=x, weight=self._weight(d), **self._geometry)
        if self.bias_relu:
            y = d.graph.relu(input=d.graph.bias(input=y, bias=d.input("bias", (1, self.filters, 1, 1), self._order)))
        d.output("y", y, self._y, self._order, self.arithmetic)

    def eager(self, t: Tensors) -> Eager:
        from torch.nn.functional import conv2d, conv3d

        convolve = conv3d if len(self._x) == 5 else conv2d
        bias = t["bias"].flatten() if self.bias_relu else None

        def run() -> Tensors:
            y = convolve(t["x"], t["w"], bias, groups=self.groups, **self._geometry)
            return {"y": y.relu_() if self.bias_relu else y}

        return run

    @property
    def _x(self) -> Dims:
        return self.batch, self.channels, *((self.side,) * 2 if isinstance(self.side, int) else self.side)

    @property
    def _w(self) -> Dims:
        window = (self.window,) * len(self._x[2:]) if isinstance(self.window, int) else self.window
        return self.filters, self.channels // self.groups, *window

    @property
    def _y(self) -> Dims:
        axes = zip(self._x[2:], self._w[2:], self._geometry["padding"])
        sides = [(side + 2 * pad - self.dilation * (taps - 1) - 1) // self.stride + 1 for side, taps, pad in axes]
        return self.batch, self.filters, *sides

    @property
    def _order(self) -> Dims:
        axes = tuple(range(len(self._x)))
        return (0, *axes[2:], 1) if self.layout == "NHWC" else axes

    @property
    def _geometry(self) -> dict[str, list[int]]:
        padding = [self.dilation * (taps // 2) if self.padding is None else self.padding for taps in self._w[2:]]
        return {"padding": padding, "stride": [self.stride] * len(padding), "dilation": [self.dilation] * len(padding)}

    def _weight(self, d: Declaration) -> Any:
        return d.input("w", self._w, self._order, self.arithmetic, prod(self._w[1:]) ** -0.5)

    def _gradient(self, t: Tensors, x: Any, w: Any, wanted: int) -> Any:
        import torch

        mask = [place == wanted for place in range(3)]
        rest = {"transposed": False, "output_padding": [0, 0], "groups": self.groups, "output_mask": mask}
        return torch.ops.aten.convolution_backward(t["dy"], x, w, None, **self._geometry, **rest)[wanted]


class FloatConvolution(Convolution):
    arithmetic = DataType.FLOAT

    def expected(self, t: Tensors) -> Tensors:
        return self.eager({name: t[name].double() for name in "xw"})()


class DataGradient(Convolution):
    direction = "data gradient"

    def declare(self, d: Declaration) -> None:
        dx = d.graph.conv_dgrad(loss=d.input("dy", self._y, self._order), filter=self._weight(d), **self._geometry)
        d.output("dx", dx, self._x, self._order)

    def eager(self, t: Tensors) -> Eager:
        return lambda: {"dx": self._gradient(t, t["dx"], t["w"], 0)}  # only the layout of x is looked at


class WeightGradient(Convolution):
    direction = "weight gradient"

    def declare(self, d: Declaration) -> None:
        x, dy = d.input("x", self._x, self._order), d.input("dy", self._y, self._order)
        d.output("dw", d.graph.conv_wgrad(image=x, loss=dy, **self._geometry), self._w, self._order)

    def eager(self, t: Tensors) -> Eager:
        return lambda: {"dw": self._gradient(t, t["x"], t["dw"], 1)}  # only the layout of w is looked at
