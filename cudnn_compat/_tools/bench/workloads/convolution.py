"""Convolutions of square images with "same" padding, and their gradients."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any, Self

from .base import Declaration, Dims, Eager, Tensors, Workload, other_size


@dataclass(frozen=True)
class Convolution(Workload):
    side: int
    channels: int
    filters: int
    window: int
    stride: int = 1
    groups: int = 1
    batch: int = 128
    layout: str = "NHWC"
    bias_relu: bool = False

    family = "convolution"
    direction = ""

    def __str__(self) -> str:
        parts = [
            self.direction,
            f"{self.batch} x {self.side} x {self.side}",
            f"{self.channels} to {self.filters}",
            f"{self.window} x {self.window}",
            f"stride {self.stride}" * (self.stride > 1),
            f"{self.groups} groups" * (self.groups > 1),
            self.layout * (self.layout != "NHWC"),
        ]
        return ", ".join(filter(None, parts)) + "; bias, ReLU" * self.bias_relu

    @property
    def flops(self) -> int:
        return 2 * prod(self._y) * prod(self._w[1:])

    def resized(self) -> Self:
        return replace(self, batch=other_size(self.batch))

    def declare(self, d: Declaration) -> None:
        y = d.graph.conv_fprop(image=d.input("x", self._x, self._order), weight=self._weight(d), **self._geometry)
        if self.bias_relu:
            y = d.graph.relu(input=d.graph.bias(input=y, bias=d.input("bias", (1, self.filters, 1, 1), self._order)))
        d.output("y", y, self._y, self._order)

    def eager(self, t: Tensors) -> Eager:
        from torch.nn.functional import conv2d

        bias = t["bias"].flatten() if self.bias_relu else None

        def run() -> Tensors:
            y = conv2d(t["x"], t["w"], bias, groups=self.groups, **self._geometry)
            return {"y": y.relu_() if self.bias_relu else y}

        return run

    @property
    def _x(self) -> Dims:
        return self.batch, self.channels, self.side, self.side

    @property
    def _w(self) -> Dims:
        return self.filters, self.channels // self.groups, self.window, self.window

    @property
    def _y(self) -> Dims:
        side = -(-self.side // self.stride)
        return self.batch, self.filters, side, side

    @property
    def _order(self) -> Dims:
        return tuple("NCHW".index(axis) for axis in self.layout)

    @property
    def _geometry(self) -> dict[str, list[int]]:
        return {"padding": [self.window // 2] * 2, "stride": [self.stride] * 2, "dilation": [1, 1]}

    def _weight(self, d: Declaration) -> Any:
        return d.input("w", self._w, self._order, spread=prod(self._w[1:]) ** -0.5)

    def _gradient(self, t: Tensors, x: Any, w: Any, wanted: int) -> Any:
        import torch

        mask = [place == wanted for place in range(3)]
        rest = {"transposed": False, "output_padding": [0, 0], "groups": self.groups, "output_mask": mask}
        return torch.ops.aten.convolution_backward(t["dy"], x, w, None, **self._geometry, **rest)[wanted]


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
