"""Norms and pointwise work, which memory bandwidth bounds."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from hipdnn_core import DataType

from .base import Declaration, Dims, Eager, Tensors, Workload, gradients, other_size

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
class BatchNormRelu(Workload):
    batch: int
    channels: int
    side: int
    layout: Literal["NHWC", "NCHW"] = "NHWC"

    family = _FAMILY

    def __str__(self) -> str:
        shape = f"{self.batch} x {self.channels} x {self.side} x {self.side}"
        return f"batch norm training, ReLU, {shape}{', NCHW' * (self.layout == 'NCHW')}"

    def resized(self) -> Self:
        return replace(self, batch=other_size(self.batch))

    def declare(self, d: Declaration) -> None:
        image, channel = (self.batch, self.channels, self.side, self.side), (1, self.channels, 1, 1)
        order = _NHWC if self.layout == "NHWC" else (0, 1, 2, 3)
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


@dataclass(frozen=True)
class SiluMul(Workload):
    rows: int
    width: int

    family = _FAMILY

    def __str__(self) -> str:
        return f"swish(a) * b, {self.rows} x {self.width}"

    def resized(self) -> Self:
        return replace(self, rows=other_size(self.rows))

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
