"""The normalization methods of `pygraph`. A result that was not asked for is None in the returned list.

With `adaptive=True`, scale and bias vary by sample: (B, 1, D) or (1, B, D) for tokens, and (N, C, 1, ...) for images.
Without a scale, RMS norm and layer norm cover the axes on which the statistics are set to be 1, or all but the first.
"""

from collections.abc import Callable, Collection, Sequence
from enum import Enum
from functools import wraps
from typing import Any, cast

from hipdnn_core import OPS

from ..enums import norm_forward_phase as Phase
from ..tensors import NOT_SET, TypeLike, tensor
from .base import Method, OpFamily, OutDims, also_in_order, at, renamed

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


def _phase_first_or_in_order(keywords: str) -> Callable[[Method], Method]:
    """1.23 takes the phase first. 1.35 takes the tensors first, and a phase that is left out is TRAINING."""

    def decorate(method: Method) -> Method:
        in_either_order = also_in_order(keywords, when=lambda first, *_: not isinstance(first, Enum))(method)

        @wraps(method)
        def call(self: OpFamily, *arguments: Any, **named: Any) -> Any:
            if not any(isinstance(each, Enum) for each in arguments):
                named.setdefault("norm_forward_phase", Phase.TRAINING)
            return in_either_order(self, *arguments, **named)

        return cast(Method, call)

    return decorate


class NormOps(OpFamily):
    def _norm(
        self,
        op: str,
        name: str,
        compute_type: TypeLike,
        wanted: Collection[str],
        adaptive: Any = False,
        **arguments: Any,
    ) -> Results:
        """Add a node. `wanted` names the optional outputs to make, if the op has them."""
        if arguments.get("epsilon", True) is None:  # it has a default only because it follows optional tensors
            raise TypeError(f"{op}() missing required argument: 'epsilon'")
        if not isinstance(adaptive, bool):
            raise TypeError(f"{op}(): adaptive must be a bool, not {adaptive!r}")
        if adaptive:
            op = f"ada{op}" if op.startswith("layernorm") else op
            arguments["adaptive"] = True
        is_unscaled = arguments["scale"] is None and op.startswith(("rmsnorm", "layernorm"))
        if is_unscaled:
            if adaptive:
                raise ValueError(f"{op}(): an adaptive norm needs a scale")
            arguments["scale"] = tensor(1.0)
        made = self._add(op, name, compute_type, wanted, **arguments)
        for port, result in made.items():
            if suffix := _NVIDIA_NAMES.get(port) or _NVIDIA_NAMES.get(f"{op}.{port}"):
                renamed(result, suffix)
        absent = ("dscale", "dbias") if is_unscaled else ()
        return [None if port in absent else made.get(port) for port in OPS[op].outputs]

    def _forward(self, op: str, name: str, compute_type: TypeLike, phase: Phase, **arguments: Any) -> Results:
        wanted = _STATS if phase is Phase.TRAINING else ()
        return self._norm(op, name, compute_type, wanted, forward_phase=phase, **arguments)

    @_phase_first_or_in_order("input scale bias epsilon norm_forward_phase adaptive")
    def rmsnorm(
        self,
        norm_forward_phase: Phase,
        input: tensor,
        scale: tensor | None = None,
        bias: tensor | None = None,
        epsilon: tensor | None = None,
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
        *,
        adaptive: bool = False,
        out_dims: OutDims = None,
    ) -> Results:
        """RMS norm over the axes on which scale is not 1: [Y, 1 / RMS], the second in training only."""
        return self._forward(
            "rmsnorm",
            name,
            compute_data_type,
            norm_forward_phase,
            adaptive=adaptive,
            out_dims=out_dims,
            x=input,
            scale=scale,
            bias=bias,
            epsilon=epsilon,
        )

    @also_in_order("grad input scale inv_variance has_dbias adaptive", when=at(5, bool))
    def rmsnorm_backward(
        self,
        grad: tensor,
        input: tensor,
        scale: tensor | None = None,
        inv_variance: tensor | None = None,
        has_dbias: bool = True,
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
        *,
        adaptive: bool = False,
        out_dims: OutDims = None,
    ) -> Results:
        """The gradients of `rmsnorm`: [dX, dScale, dBias]."""
        return self._norm(
            "rmsnorm_backward",
            name,
            compute_data_type,
            ("dbias",) if has_dbias else (),
            adaptive=adaptive,
            out_dims=out_dims,
            dy=grad,
            x=input,
            scale=scale,
            inv_rms=inv_variance,
        )

    @_phase_first_or_in_order("input scale bias epsilon norm_forward_phase")
    def layernorm(
        self,
        norm_forward_phase: Phase,
        input: tensor,
        scale: tensor | None = None,
        bias: tensor | None = None,
        epsilon: tensor | None = None,
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
        *,
        adaptive: bool = False,
        out_dims: OutDims = None,
    ) -> Results:
        """Layer norm over the axes on which scale is not 1: [Y, mean, 1 / deviation], the last two in training only."""
        return self._forward(
            "layernorm",
            name,
            compute_data_type,
            norm_forward_phase,
            adaptive=adaptive,
            out_dims=out_dims,
            x=input,
            scale=scale,
            bias=bias,
            epsilon=epsilon,
        )

    def layernorm_backward(
        self,
        grad: tensor,
        input: tensor,
        scale: tensor | None = None,
        mean: tensor | None = None,
        inv_variance: tensor | None = None,
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
        *,
        adaptive: bool = False,
        out_dims: OutDims = None,
    ) -> Results:
        """The gradients of `layernorm`: [dX, dScale, dBias]."""
        saved = {"mean": mean, "inv_variance": inv_variance}
        return self._norm(
            "layernorm_backward",
            name,
            compute_data_type,
            (),
            adaptive=adaptive,
            out_dims=out_dims,
            dy=grad,
            x=input,
            scale=scale,
            **saved,
        )

    @_phase_first_or_in_order("input scale bias epsilon norm_forward_phase")
    def adalayernorm(
        self,
        norm_forward_phase: Phase,
        input: tensor,
        scale: tensor,
        bias: tensor | None = None,
        epsilon: tensor | None = None,
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
        *,
        out_dims: OutDims = None,
    ) -> Results:
        """As `layernorm`, but scale and bias may differ along the batch axis, which is never normalized."""
        return self._forward(
            "adalayernorm",
            name,
            compute_data_type,
            norm_forward_phase,
            out_dims=out_dims,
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
        mean: tensor | None = None,
        inv_variance: tensor | None = None,
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
        *,
        out_dims: OutDims = None,
    ) -> Results:
        """The gradients of `adalayernorm`: [dX, dScale, dBias]."""
        saved = {"mean": mean, "inv_variance": inv_variance}
        return self._norm(
            "adalayernorm_backward",
            name,
            compute_data_type,
            (),
            out_dims=out_dims,
            dy=grad,
            x=input,
            scale=scale,
            **saved,
        )

    @_phase_first_or_in_order("input scale bias epsilon norm_forward_phase adaptive")
    def instancenorm(
        self,
        norm_forward_phase: Phase,
        input: tensor,
        scale: tensor,
        bias: tensor | None = None,
        epsilon: tensor | None = None,
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
        *,
        adaptive: bool = False,
        out_dims: OutDims = None,
    ) -> Results:
        """Normalize each channel of each batch entry: [Y, mean, 1 / deviation], the last two in training only."""
        return self._forward(
            "instancenorm",
            name,
            compute_data_type,
            norm_forward_phase,
            adaptive=adaptive,
            out_dims=out_dims,
            x=input,
            scale=scale,
            bias=bias,
            epsilon=epsilon,
        )

    @also_in_order("grad input scale mean inv_variance adaptive", when=at(5, bool))
    def instancenorm_backward(
        self,
        grad: tensor,
        input: tensor,
        scale: tensor,
        mean: tensor | None = None,
        inv_variance: tensor | None = None,
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
        *,
        adaptive: bool = False,
        out_dims: OutDims = None,
    ) -> Results:
        """The gradients of `instancenorm`: [dX, dScale, dBias]."""
        saved = {"mean": mean, "inv_variance": inv_variance}
        return self._norm(
            "instancenorm_backward",
            name,
            compute_data_type,
            (),
            adaptive=adaptive,
            out_dims=out_dims,
            dy=grad,
            x=input,
            scale=scale,
            **saved,
        )

    def batchnorm(
        self,
        input: tensor,
        scale: tensor,
        bias: tensor,
        in_running_mean: tensor | None = None,
        in_running_var: tensor | None = None,
        epsilon: tensor | None = None,
        momentum: tensor | None = None,
        peer_stats: Sequence[tensor] = (),
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
        *,
        out_dims: OutDims = None,
    ) -> Results:
        """Batch norm in training: [Y, mean, 1 / deviation, next running mean, next running variance]."""
        running = in_running_mean is not None or in_running_var is not None
        return self._norm(
            "batchnorm",
            name,
            compute_data_type,
            _STATS + _RUNNING if running else _STATS,
            out_dims=out_dims,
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
        *,
        out_dims: OutDims = None,
    ) -> tensor:
        """(input - mean) * inv_variance * scale + bias, with one of each for a channel."""
        saved = {"mean": mean, "inv_variance": inv_variance}
        return self._add(
            "batchnorm_inference",
            name,
            compute_data_type,
            (),
            out_dims=out_dims,
            x=input,
            scale=scale,
            bias=bias,
            **saved,
        )["y"]

    def batchnorm_backward(
        self,
        grad: tensor,
        input: tensor,
        scale: tensor,
        mean: tensor | None = None,
        inv_variance: tensor | None = None,
        peer_stats: Sequence[tensor] = (),
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
        *,
        out_dims: OutDims = None,
    ) -> Results:
        """The gradients of `batchnorm`: [dX, dScale, dBias]."""
        stats = {"mean": mean, "inv_variance": inv_variance, "peer_stats": peer_stats}
        return self._norm(
            "batchnorm_backward", name, compute_data_type, (), out_dims=out_dims, dy=grad, x=input, scale=scale, **stats
        )
