"""Norms and pointwise work, which memory bandwidth bounds."""

from dataclasses import dataclass, replace
from random import Random
from typing import Any, Literal, Self

from hipdnn_core import DataType

from .base import Declaration, Dims, Eager, Tensors, Workload, gradients, other_size, redrawn

_FAMILY = "norms and pointwise"
_EPSILON, _MOMENTUM = 1e-5, 0.1
_NHWC = (0, 2, 3, 1)


@dataclass(frozen=True)
class Norm(Workload):
    """Training's forward pass. An RMS norm has a scale; a layer norm has a bias too."""

    kind: Literal["RMS", "layer"]
    rows: int
    width: int

    family = _FAMILY
    remark = ""

    def __str__(self) -> str:
        return f"{self.kind} norm{self.remark}, {self.rows} x {self.width}"

    def resized(self) -> Self:
        return replace(self, rows=other_size(self.rows))

    def declare(self, d: Declaration) -> None:
        shared = {
            "norm_forward_phase": d.cudnn.norm_forward_phase.TRAINING,
            "input": d.input("x", self._x),
            "scale": d.input("scale", self._parameter),
            "epsilon": d.scalar("epsilon", _EPSILON),
        }
        if self.kind == "RMS":
            y, *stats = d.graph.rmsnorm(bias=None, **shared)
        else:
            y, *stats = d.graph.layernorm(bias=d.input("bias", self._parameter), **shared)
        d.output("y", y, self._x, is_inferred=True)
        for name, tensor in zip(self._saved, stats, strict=True):
            d.output(name, tensor, (self.rows, 1, 1, 1), dtype=DataType.FLOAT, is_inferred=True)

    def eager(self, t: Tensors) -> Eager:
        operands = [t["x"].flatten(1), *(t[name].flatten() for name in ("scale", "bias") if name in t)]
        return lambda: {"y": self._normalize(*operands)}

    def expected(self, t: Tensors) -> Tensors:
        return self.eager(t)() | self._statistics(t["x"])

    @property
    def _x(self) -> Dims:
        return self.rows, self.width, 1, 1

    @property
    def _parameter(self) -> Dims:
        return 1, self.width, 1, 1

    @property
    def _saved(self) -> list[str]:
        return ["inv_variance"] if self.kind == "RMS" else ["mean", "inv_variance"]

    def _normalize(self, x: Any, *parameters: Any) -> Any:
        from torch.nn.functional import layer_norm, rms_norm

        norm: Any = rms_norm if self.kind == "RMS" else layer_norm
        return norm(x, (self.width,), *parameters, eps=_EPSILON)

    def _statistics(self, x: Any) -> Tensors:
        x = x.float()
        mean = x.mean(1, keepdim=True)
        variance = (x if self.kind == "RMS" else x - mean).square().mean(1, keepdim=True)
        both = {"mean": mean, "inv_variance": (variance + _EPSILON).rsqrt()}
        return {name: both[name] for name in self._saved}


class NormBackward(Norm):
    remark = " backward"

    def declare(self, d: Declaration) -> None:
        shared = {
            "grad": d.input("dy", self._x),
            "input": d.input("x", self._x),
            "scale": d.input("scale", self._parameter),
        } | {name: d.input(name, (self.rows, 1, 1, 1), dtype=DataType.FLOAT) for name in self._saved}
        if self.kind == "RMS":
            dx, dscale, _ = d.graph.rmsnorm_backward(has_dbias=False, **shared)
        else:
            dx, dscale, dbias = d.graph.layernorm_backward(**shared)
            d.output("dbias", dbias, self._parameter, is_inferred=True)
        d.output("dx", dx, self._x, is_inferred=True)
        d.output("dscale", dscale, self._parameter, is_inferred=True)

    def complete(self, t: Tensors) -> None:
        for name, values in self._statistics(t["x"]).items():
            t[name].copy_(values)

    def eager(self, t: Tensors) -> Eager:
        leaves = {"dx": t["x"].flatten(1), "dscale": t["scale"].flatten()}
        if self.kind == "layer":
            leaves["dbias"] = t["scale"].new_zeros(self.width)
        leaves = {name: leaf.detach().requires_grad_() for name, leaf in leaves.items()}
        return gradients(self._normalize(*leaves.values()), leaves, t["dy"].flatten(1))

    def expected(self, t: Tensors) -> Tensors:
        """In fp32, since some of PyTorch's kernels sum over the rows in the tensor's own type."""
        return self.eager({name: t[name].float() for name in ("x", "scale", "dy")})()


@dataclass(frozen=True)
class _Images(Workload):
    batch: int
    channels: int
    side: int
    layout: Literal["NHWC", "NCHW"] = "NHWC"

    family = _FAMILY
    title = ""

    def __str__(self) -> str:
        return f"{self.title}, {' x '.join(map(str, self._image))}{', NCHW' * (self.layout == 'NCHW')}"

    def resized(self) -> Self:
        return replace(self, batch=other_size(self.batch))

    def varied(self, random: Random) -> Self:
        batch, side = redrawn(random, self.batch), redrawn(random, self.side)
        return replace(self, batch=batch, channels=redrawn(random, self.channels, 32), side=side)

    @property
    def _image(self) -> Dims:
        return self.batch, self.channels, self.side, self.side

    @property
    def _channel(self) -> Dims:
        return 1, self.channels, 1, 1

    @property
    def _order(self) -> Dims:
        return _NHWC if self.layout == "NHWC" else (0, 1, 2, 3)


class BatchNormRelu(_Images):
    title = "batch norm training, ReLU"

    def declare(self, d: Declaration) -> None:
        image, channel, order = self._image, self._channel, self._order
        names = "scale", "bias", "in_running_mean", "in_running_var"
        normalized, *stats = d.graph.batchnorm(
            input=d.input("x", image, order),
            **{name: d.input(name, channel, dtype=DataType.FLOAT) for name in names},
            epsilon=d.scalar("epsilon", _EPSILON),
            momentum=d.scalar("momentum", _MOMENTUM),
        )
        d.output("y", d.graph.relu(input=normalized), image, order)
        for name, tensor in zip(("mean", "inv_variance", "running_mean", "running_var"), stats, strict=True):
            d.output(name, tensor, channel, dtype=DataType.FLOAT, is_inferred=True)

    def complete(self, t: Tensors) -> None:
        t["x"].add_(0.5)  # a mean of nearly 0 could not be checked by its relative error
        t["in_running_var"].abs_()

    def eager(self, t: Tensors) -> Eager:
        from torch.nn.functional import batch_norm

        running = {name: t[f"in_{name}"].flatten().clone() for name in ("running_mean", "running_var")}
        affine = {"weight": t["scale"].flatten(), "bias": t["bias"].flatten()}
        options: dict[str, Any] = running | affine | {"training": True, "momentum": _MOMENTUM, "eps": _EPSILON}
        return lambda: {"y": batch_norm(t["x"], **options).relu_(), **running}

    def expected(self, t: Tensors) -> Tensors:
        x = t["x"].float()
        variance = x.var((0, 2, 3), correction=0)
        return self.eager(t)() | {"mean": x.mean((0, 2, 3)), "inv_variance": (variance + _EPSILON).rsqrt()}


class BatchNormBackward(_Images):
    title = "batch norm backward"

    def declare(self, d: Declaration) -> None:
        dx, *sums = d.graph.batchnorm_backward(
            grad=d.input("dy", self._image, self._order),
            input=d.input("x", self._image, self._order),
            **{name: d.input(name, self._channel, dtype=DataType.FLOAT) for name in ("scale", "mean", "inv_variance")},
        )
        d.output("dx", dx, self._image, self._order)
        for name, tensor in zip(("dscale", "dbias"), sums, strict=True):
            d.output(name, tensor, self._channel, dtype=DataType.FLOAT, is_inferred=True)

    def complete(self, t: Tensors) -> None:
        x = t["x"].float()
        t["mean"].copy_(x.mean((0, 2, 3), keepdim=True))
        t["inv_variance"].copy_((x.var((0, 2, 3), correction=0, keepdim=True) + _EPSILON).rsqrt())

    def eager(self, t: Tensors) -> Eager:
        from torch.nn.functional import batch_norm

        leaves = {"dx": t["x"], "dscale": t["scale"].flatten(), "dbias": t["scale"].new_zeros(self.channels)}
        leaves = {name: leaf.detach().requires_grad_() for name, leaf in leaves.items()}
        y = batch_norm(leaves["dx"], None, None, leaves["dscale"], leaves["dbias"], training=True, eps=_EPSILON)
        return gradients(y, leaves, t["dy"])

    def expected(self, t: Tensors) -> Tensors:
        return self.eager({name: t[name].float() for name in ("x", "scale", "dy")})()


class InstanceNorm(_Images):
    title = "instance norm"

    def declare(self, d: Declaration) -> None:
        y, _, _ = d.graph.instancenorm(
            norm_forward_phase=d.cudnn.norm_forward_phase.INFERENCE,
            input=d.input("x", self._image, self._order),
            **{name: d.input(name, self._channel, self._order, DataType.FLOAT) for name in ("scale", "bias")},
            epsilon=d.scalar("epsilon", _EPSILON),
        )
        d.output("y", y, self._image, self._order)

    def eager(self, t: Tensors) -> Eager:
        from torch.nn.functional import instance_norm

        return lambda: {"y": instance_norm(t["x"], weight=t["scale"].flatten(), bias=t["bias"].flatten(), eps=_EPSILON)}


@dataclass(frozen=True)
class _Rows(Workload):
    rows: int
    width: int

    family = _FAMILY
    title = ""

    def __str__(self) -> str:
        return f"{self.title}, {self.rows} x {self.width}"

    def resized(self) -> Self:
        return replace(self, rows=other_size(self.rows))

    def varied(self, random: Random) -> Self:
        return replace(self, rows=redrawn(random, self.rows, 4), width=redrawn(random, self.width, 128))


class AddRmsNorm(_Rows):
    title = "residual add and RMS norm, both stored"

    def declare(self, d: Declaration) -> None:
        dims = self.rows, self.width, 1, 1
        total = d.graph.add(a=d.input("x", dims), b=d.input("residual", dims))
        d.output("total", total, dims)
        y, _ = d.graph.rmsnorm(
            norm_forward_phase=d.cudnn.norm_forward_phase.INFERENCE,
            input=total,
            scale=d.input("scale", (1, self.width, 1, 1)),
            bias=None,
            epsilon=d.scalar("epsilon", _EPSILON),
        )
        d.output("y", y, dims)

    def eager(self, t: Tensors) -> Eager:
        from torch.nn.functional import rms_norm

        x, residual, scale = t["x"].flatten(1), t["residual"].flatten(1), t["scale"].flatten()
        return lambda: {"total": (total := x + residual), "y": rms_norm(total, [self.width], scale, _EPSILON)}


class ColumnSums(_Rows):
    title = "column sums"

    def declare(self, d: Declaration) -> None:
        sums = d.graph.reduction(input=d.input("x", (1, self.rows, self.width)), mode=d.cudnn.reduction_mode.ADD)
        d.output("sums", sums, (1, 1, self.width), dtype=DataType.FLOAT)

    def eager(self, t: Tensors) -> Eager:
        return lambda: {"sums": t["x"].sum(1, dtype=t["sums"].dtype)}


class SiluMul(_Rows):
    title = "swish(a) * b"

    def declare(self, d: Declaration) -> None:
        dims = 1, self.rows, self.width
        d.output("y", d.graph.mul(a=d.graph.swish(input=d.input("a", dims)), b=d.input("b", dims)), dims)

    def eager(self, t: Tensors) -> Eager:
        from torch.nn.functional import silu

        return lambda: {"y": silu(t["a"]) * t["b"]}


@dataclass(frozen=True)
class Copy(Workload):
    """Measures the card's bandwidth. It negates, since a plain copy in a graph goes to the slower copy engines."""

    count: int

    family = _FAMILY

    def resized(self) -> Self:
        return replace(self, count=other_size(self.count))

    def declare(self, d: Declaration) -> None:
        dims = 1, 1, self.count
        d.output("y", d.graph.neg(input=d.input("x", dims)), dims)

    def eager(self, t: Tensors) -> Eager:
        return lambda: {"y": t["x"].neg()}
