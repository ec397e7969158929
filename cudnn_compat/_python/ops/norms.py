"""The normalization methods of `pygraph`. A result that was not asked for is None in the returned list."""

from collections.abc import Collection, Sequence
from typing import Any

from hipdnn_core import OPS

from ..enums import norm_forward_phase as Phase
from ..tensors import NOT_SET, TypeLike, tensor
from .base import OpFamily, renamed

Results = list[Any]
"""Tensors in the order of the op's outputs."""

_STATS = ("mean", "inv_variance", "inv_rms")
_RUNNING = ("next_running_mean", "next_running_variance")
_NVIDIA_NAMES = {
    "inv_rms": "INV_VARIANCE",
    "next_running_variance": "NEXT_RUNNING_VAR",
    "rmsnorm_backward.dscale": "Dscale",
    "rmsnorm_backward.dbias": "Dbias",
}
"""Callers look results up by name; these are the ones that are not named after their port."""


class NormOps(OpFamily):
    def _norm(self, op: str, name: str, compute_type: TypeLike, wanted: Collection[str], **arguments: Any) -> Results:
        """Add a node. `wanted` names the optional outputs to make, if the op has them."""
        made = self._add(op, name, compute_type, wanted, **arguments)
        for port, result in made.items():
            if suffix := _NVIDIA_NAMES.get(port) or _NVIDIA_NAMES.get(f"{op}.{port}"):
                renamed(result, suffix)
        return [made.get(port) for port in OPS[op].outputs]

    def _forward(self, op: str, name: str, compute_type: TypeLike, phase: Phase, **arguments: Any) -> Results:
        if arguments["epsilon"] is None:  # it has a default only because it follows the optional bias
            raise TypeError(f"{op}() missing required argument: 'epsilon'")
        wanted = _STATS if phase is Phase.TRAINING else ()
        return self._norm(op, name, compute_type, wanted, forward_phase=phase, **arguments)

    def rmsnorm(
        self,
        norm_forward_phase: Phase,
        input: tensor,
        scale: tensor,
        bias: tensor | None = None,
        epsilon: tensor | None = None,
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
    ) -> Results:
        """RMS norm over the axes on which scale is not 1: [Y, 1 / RMS], the second in training only."""
        return self._forward(
            "rmsnorm", name, compute_data_type, norm_forward_phase, x=input, scale=scale, bias=bias, epsilon=epsilon
        )

    def rmsnorm_backward(
        self,
        grad: tensor,
        input: tensor,
        scale: tensor,
        inv_variance: tensor,
        has_dbias: bool,
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
    ) -> Results:
        """The gradients of `rmsnorm`: [dX, dScale, dBias]."""
        return self._norm(
            "rmsnorm_backward",
            name,
            compute_data_type,
            ("dbias",) if has_dbias else (),
            dy=grad,
            x=input,
            scale=scale,
            inv_rms=inv_variance,
        )

    def layernorm(
        self,
        norm_forward_phase: Phase,
        input: tensor,
        scale: tensor,
        bias: tensor | None,
        epsilon: tensor,
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
    ) -> Results:
        """Layer norm over the axes on which scale is not 1: [Y, mean, 1 / deviation], the last two in training only."""
        return self._forward(
            "layernorm", name, compute_data_type, norm_forward_phase, x=input, scale=scale, bias=bias, epsilon=epsilon
        )

    def layernorm_backward(
        self,
        grad: tensor,
        input: tensor,
        scale: tensor,
        mean: tensor | None,
        inv_variance: tensor | None,
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
    ) -> Results:
        """The gradients of `layernorm`: [dX, dScale, dBias]."""
        saved = {"mean": mean, "inv_variance": inv_variance}
        return self._norm("layernorm_backward", name, compute_data_type, (), dy=grad, x=input, scale=scale, **saved)

    def adalayernorm(
        self,
        norm_forward_phase: Phase,
        input: tensor,
        scale: tensor,
        bias: tensor | None = None,
        epsilon: tensor | None = None,
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
    ) -> Results:
        """As `layernorm`, but scale and bias may differ along the batch axis, which is never normalized."""
        return self._forward(
            "adalayernorm",
            name,
            compute_data_type,
            norm_forward_phase,
            x=input,
            scale=scale,
            bias=bias,
            epsilon=epsilon,
        )

    def adalayernorm_backward(
        self,
        grad: tensor,
        input: tensor,
        scale: tensor,
        mean: tensor | None,
        inv_variance: tensor | None,
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
    ) -> Results:
        """The gradients of `adalayernorm`: [dX, dScale, dBias]."""
        saved = {"mean": mean, "inv_variance": inv_variance}
        return self._norm("adalayernorm_backward", name, compute_data_type, (), dy=grad, x=input, scale=scale, **saved)

    def instancenorm(
        self,
        norm_forward_phase: Phase,
        input: tensor,
        scale: tensor,
        bias: tensor | None,
        epsilon: tensor,
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
    ) -> Results:
        """Normalize each channel of each batch entry: [Y, mean, 1 / deviation], the last two in training only."""
        return self._forward(
            "instancenorm",
            name,
            compute_data_type,
            norm_forward_phase,
            x=input,
            scale=scale,
            bias=bias,
            epsilon=epsilon,
        )

    def instancenorm_backward(
        self,
        grad: tensor,
        input: tensor,
        scale: tensor,
        mean: tensor | None = None,
        inv_variance: tensor | None = None,
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
    ) -> Results:
        """The gradients of `instancenorm`: [dX, dScale, dBias]."""
        saved = {"mean": mean, "inv_variance": inv_variance}
        return self._norm("instancenorm_backward", name, compute_data_type, (), dy=grad, x=input, scale=scale, **saved)

    def batchnorm(
        self,
        input: tensor,
        scale: tensor,
        bias: tensor,
        in_running_mean: tensor | None,
        in_running_var: tensor | None,
        epsilon: tensor,
        momentum: tensor | None,
        peer_stats: Sequence[tensor] = (),
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
    ) -> Results:
        """Batch norm in training: [Y, mean, 1 / deviation, next running mean, next running variance]."""
        running = in_running_mean is not None or in_running_var is not None
        return self._norm(
            "batchnorm",
            name,
            compute_data_type,
            _STATS + _RUNNING if running else _STATS,
            x=input,
            scale=scale,
            bias=bias,
            epsilon=epsilon,
            peer_stats=peer_stats,
            prev_running_mean=in_running_mean,
            prev_running_variance=in_running_var,
            momentum=momentum if running else None,
        )

    def batchnorm_inference(
        self,
        input: tensor,
        mean: tensor,
        inv_variance: tensor,
        scale: tensor,
        bias: tensor,
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
    ) -> tensor:
        """(input - mean) * inv_variance * scale + bias, with one of each for a channel."""
        saved = {"mean": mean, "inv_variance": inv_variance}
        return self._add("batchnorm_inference", name, compute_data_type, (), x=input, scale=scale, bias=bias, **saved)[
            "y"
        ]

    def batchnorm_backward(
        self,
        grad: tensor,
        input: tensor,
        scale: tensor,
        mean: tensor | None,
        inv_variance: tensor | None,
        peer_stats: Sequence[tensor] = (),
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
    ) -> Results:
        """The gradients of `batchnorm`: [dX, dScale, dBias]."""
        stats = {"mean": mean, "inv_variance": inv_variance, "peer_stats": peer_stats}
        return self._norm("batchnorm_backward", name, compute_data_type, (), dy=grad, x=input, scale=scale, **stats)
