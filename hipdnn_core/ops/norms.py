"""Normalizations. They differ in the axes that the statistics cover, and in whether the mean is taken out."""

from collections.abc import Mapping
from dataclasses import replace
from enum import IntEnum
from typing import Any

from ..graph.errors import not_set
from ..graph.layout import Shape, broadcasts_to, channels_last, packed_strides, stride_order
from ..graph.node import Api, Attr, Node
from .declaration import declare
from .reduction import aligned, produce_like

DEFAULT_EPSILON = 1e-5
"""For a backward op that is given neither the saved statistics nor an epsilon."""


class NormFwdPhase(IntEnum):
    NOT_SET = 0
    INFERENCE = 1
    TRAINING = 2


_PHASE = Attr(NormFwdPhase, required=True)
_DIM_COUNT = Attr(int, 0)
_ADAPTIVE = Attr(bool, False)
"""Whether scale and bias vary by sample."""
_RUNNING_IN = "prev_running_mean? prev_running_variance? momentum?"
_RUNNING_OUT = "next_running_mean? next_running_variance?"


def is_centered(node: Node) -> bool:
    """Whether the norm takes out the mean."""
    return not node.op.name.startswith("rmsnorm")


def inverse_port(node: Node) -> str:
    """The port of 1 / sqrt(variance + epsilon)."""
    return "inv_variance" if is_centered(node) else "inv_rms"


def stats_dims(node: Node) -> Shape:
    """The dims of x, with 1 on the axes that the statistics cover."""
    x, family = node["x"].dims, node.op.name.partition("_")[0]
    if family == "instancenorm":
        return x[:2] + (1,) * (len(x) - 2)
    if family not in ("layernorm", "rmsnorm", "adalayernorm"):
        return _channel_dims(node)
    if count := node.options.get("normalized_dim_count"):
        return x[:-count] + (1,) * count
    is_adaptive = node.options.get("adaptive")
    if is_adaptive and len(x) == 3:  # each token has its statistics, whether the batch or the sequence comes first
        return (*x[:2], 1)
    kept = tuple(size if scale == 1 else 1 for size, scale in zip(x, aligned(node["scale"].dims, len(x))))
    return (x[0], *kept[1:]) if is_adaptive or family == "adalayernorm" else kept


def _channel_dims(node: Node) -> Shape:
    x = node["x"]
    if len(x.dims) < 2:
        raise node.invalid(f"{x} must have at least 2 dims: the batch and the channels")
    return (1, x.dims[1]) + (1,) * (len(x.dims) - 2)


def _instance_affine_dims(node: Node) -> Shape:
    channels = _channel_dims(node)
    return (node["x"].dims[0], *channels[1:]) if node.attr("adaptive") else channels


def _restore_ones(node: Node, port: str, dims: Shape) -> None:
    """Leading ones need no restoring, since broadcasting supplies them."""
    if port in node:
        node.restore_ones(port, node[port].dims if aligned(node[port].dims, len(dims)) == dims else dims)


def _check_dims(node: Node, ports: str, dims: Shape) -> None:
    for port in ports.split():
        _restore_ones(node, port, dims)
        if port in node.inputs and aligned(node[port].dims, len(dims)) != dims:
            raise node.invalid(f"{port} is {node[port]}, but must have dims {list(dims)}")


def _check_scalars(node: Node) -> None:
    for port in ("epsilon", "momentum", "accum_count"):
        if port in node and node[port].volume != 1:
            raise node.invalid(f"{port} is {node[port]}, but must have one element")


def _check_together(node: Node, *ports: str) -> None:
    given = [port for port in ports if port in node]
    if given and (missing := [port for port in ports if port not in node]):
        raise not_set(f"{node}: {given[0]} needs {missing[0]}, which is not set")


def _unscaled_dim_count(node: Node) -> int:
    """A constant scale marks no axis. The statistics do if they have dims; else all but the first count."""
    rank = len(node["x"].dims)
    stats = [tensor.dims for tensor in map(node.get, ("inv_rms", "inv_variance", "mean")) if tensor and tensor.dims]
    kept = [axis for axis, size in enumerate(aligned(stats[0], rank)) if size != 1] if stats else [0]
    return max(rank - 1 - max(kept, default=-1), 1)


def _check_affine(node: Node) -> None:
    """The rules for scale and bias where their shape says which axes are normalized."""
    x, scale = node["x"], node["scale"]
    for port in ("scale", "bias"):
        if port in node and not broadcasts_to(node[port].dims, x.dims):
            raise node.invalid(f"each dim of {port}, {node[port]}, must be 1 or equal to that of {x}")
    if scale.value is not None and "normalized_dim_count" in node.op.attrs and not node.attr("normalized_dim_count"):
        node.options["normalized_dim_count"] = _unscaled_dim_count(node)  # so that it holds under other shapes
    count = node.options.get("normalized_dim_count", 0)
    if not 0 <= count <= len(x.dims):
        raise node.invalid(f"normalized_dim_count is {count}, but {x} has {len(x.dims)} dims")
    kept = stats_dims(node)
    if kept == x.dims and 1 not in x.dims[1:] + x.dims[-1:]:
        raise node.invalid(f"scale is {scale}, which marks no axis of {x} to normalize")

    def come_last(order: range | Shape) -> bool:
        normalized = [kept[axis] == 1 for axis in order if x.dims[axis] != 1]
        return normalized == sorted(normalized)

    if not (is_centered(node) or come_last(range(len(kept))) or come_last(stride_order(x.dims, x.strides))):
        raise node.invalid(f"scale is {scale}; it must match the trailing dims of {x}, or those innermost in memory")


def _produce(node: Node, ports: str, dims: Shape, order: Shape | None = None) -> None:
    """Outputs that are channels-last unless an order is given. The caller may leave out their leading dims of 1."""
    for port in ports.split():
        _restore_ones(node, port, dims)
        if port in node.outputs and node[port].dims and aligned(node[port].dims, len(dims)) == dims:
            node.produce(port, node[port].dims, None if node[port].dims != dims else _strides(dims, order))
        else:
            node.produce(port, dims, _strides(dims, order))


def _strides(dims: Shape, order: Shape | None) -> Shape:
    return channels_last(dims) if order is None else packed_strides(dims, order)


def _forward(node: Node, stats_order: Shape | None = None) -> None:
    if node.options.get("forward_phase") == NormFwdPhase.NOT_SET:
        raise not_set(f"{node}: forward_phase is not set")
    _check_scalars(node)
    produce_like(node, "y", node["x"])
    _produce(node, "mean inv_variance inv_rms", stats_dims(node), stats_order)


def _forward_by_scale(node: Node) -> None:
    _check_affine(node)
    strides = node["x"].strides
    _forward(node, tuple(sorted(range(len(strides)), key=strides.__getitem__))[::-1])


def _backward(node: Node, order: Shape | None = None) -> None:
    x = node["x"]
    _check_scalars(node)
    _check_together(node, "mean", "inv_variance")
    _check_dims(node, "dy", x.dims)
    _check_dims(node, "mean inv_variance inv_rms", stats_dims(node))
    node.produce("dx", x.dims, _strides(x.dims, order))
    _produce(node, "dscale dbias", aligned(node["scale"].dims, len(x.dims)), order)


def _running_stats(node: Node, dims: Shape) -> None:
    _check_together(node, "prev_running_mean", "prev_running_variance", "momentum")
    for stat in ("mean", "variance"):
        if f"next_running_{stat}" in node:
            _check_together(node, f"next_running_{stat}", f"prev_running_{stat}")
    _check_dims(node, "prev_running_mean prev_running_variance", dims)
    _produce(node, "next_running_mean next_running_variance", dims)


def _stats_in_training(values: Mapping[str, Any]) -> list[str]:
    return ["mean", "inv_variance", "inv_rms"] * (values.get("forward_phase") == NormFwdPhase.TRAINING)


def _stats_and_running(values: Mapping[str, Any]) -> list[str]:
    return ["mean", "inv_variance"] + ["next_running_mean", "next_running_variance"] * ("momentum" in values)


_FORWARD_API = Api(takes="x scale bias", default_outputs=_stats_in_training)


@declare(
    "x scale epsilon bias?",
    "y inv_rms?",
    api=Api(takes="x scale", default_outputs=_stats_in_training, hipdnn_names="RMSNormAttributes"),
    forward_phase=_PHASE,
    adaptive=_ADAPTIVE,
    normalized_dim_count=_DIM_COUNT,
)
def rmsnorm(node: Node) -> None:
    """Over the same axes as `layernorm`."""
    _forward_by_scale(node)


@declare(
    "dy x scale inv_rms",
    "dx dscale dbias?",
    api=Api(hipdnn_names="RMSNormBackwardAttributes"),
    adaptive=_ADAPTIVE,
    normalized_dim_count=_DIM_COUNT,
)
def rmsnorm_backward(node: Node) -> None:
    _check_affine(node)
    _backward(node)


@declare(
    "x scale bias? epsilon",
    "y mean? inv_variance?",
    api=_FORWARD_API,
    normalized_dim_count=_DIM_COUNT,
    forward_phase=_PHASE,
)
def layernorm(node: Node) -> None:
    """Over the last `normalized_dim_count` axes or, if that is 0, the axes on which scale is not 1."""
    _forward_by_scale(node)


@declare("dy x scale mean? inv_variance? epsilon?", "dx dscale dbias", normalized_dim_count=_DIM_COUNT)
def layernorm_backward(node: Node) -> None:
    _check_affine(node)
    _backward(node)


@declare(
    "x scale bias? epsilon",
    "y mean? inv_variance?",
    api=replace(_FORWARD_API, hipdnn_names="AdaLayernormAttributes", cudnn_names="AdaLayernorm_attributes"),
    forward_phase=_PHASE,
    adaptive=_ADAPTIVE,
)
def adalayernorm(node: Node) -> None:
    """A layer norm in which each batch entry may have a scale and a bias of its own."""
    _forward_by_scale(node)


@declare(
    "dy x scale mean? inv_variance? epsilon?",
    "dx dscale dbias",
    api=Api(hipdnn_names="AdaLayernormBackwardAttributes", cudnn_names="AdaLayernorm_backward_attributes"),
    adaptive=_ADAPTIVE,
)
def adalayernorm_backward(node: Node) -> None:
    _check_affine(node)
    _backward(node, tuple(range(len(node["x"].dims))))


@declare("x scale bias? epsilon", "y mean? inv_variance?", api=_FORWARD_API, forward_phase=_PHASE, adaptive=_ADAPTIVE)
def instancenorm(node: Node) -> None:
    """Over all axes but the batch and the channels."""
    _check_dims(node, "scale bias", _instance_affine_dims(node))
    _forward(node)


@declare("dy x scale mean? inv_variance?", "dx dscale dbias", adaptive=_ADAPTIVE)
def instancenorm_backward(node: Node) -> None:
    _check_dims(node, "scale", _instance_affine_dims(node))
    _backward(node)


@declare(
    f"x scale bias epsilon peer_stats* {_RUNNING_IN}",
    f"y mean? inv_variance? {_RUNNING_OUT}",
    api=Api(takes="x scale bias", default_outputs=_stats_and_running),
)
def batchnorm(node: Node) -> None:
    """Over all axes but the channels. The running variance is the unbiased one."""
    _check_dims(node, "scale bias", _channel_dims(node))
    _forward(node)
    _running_stats(node, _channel_dims(node))


@declare("dy x mean? inv_variance? scale peer_stats*", "dx dscale dbias", api=Api(takes="dy x scale"))
def batchnorm_backward(node: Node) -> None:
    _check_dims(node, "scale", _channel_dims(node))
    _backward(node)


@declare("x mean inv_variance scale bias", "y")
def batchnorm_inference(node: Node) -> None:
    _check_dims(node, "mean inv_variance scale bias", _channel_dims(node))
    produce_like(node, "y", node["x"])


@declare("x mean variance scale bias epsilon", "y", api=Api(hipdnn_names="BatchnormInferenceAttributesVarianceExt"))
def batchnorm_inference_variance_ext(node: Node) -> None:
    _check_dims(node, "mean variance scale bias", _channel_dims(node))
    _check_scalars(node)
    produce_like(node, "y", node["x"])


@declare("x", "sum sq_sum")
def genstats(node: Node) -> None:
    """Each channel's sum, and its sum of squares."""
    _produce(node, "sum sq_sum", _channel_dims(node))


@declare(
    f"sum sq_sum scale bias epsilon accum_count {_RUNNING_IN}",
    f"eq_scale eq_bias mean inv_variance {_RUNNING_OUT}",
    api=Api(default_outputs=_stats_and_running, cudnn_names="BN_finalize_attributes"),
)
def bn_finalize(node: Node) -> None:
    """From the sums over `accum_count` elements to the batch norm y = eq_scale * x + eq_bias."""
    dims = node["sum"].dims
    _check_dims(node, "sq_sum scale bias", dims)
    _check_scalars(node)
    _produce(node, "eq_scale eq_bias mean inv_variance", dims)
    _running_stats(node, dims)


@declare(
    "dy x scale mean inv_variance",
    "dscale dbias eq_scale_dy eq_scale_x eq_bias",
    api=Api(takes="dy x mean inv_variance scale", cudnn_names="DBN_weight_attributes"),
)
def dbn_weight(node: Node) -> None:
    """A batch norm's backward, short of its last step: dx = eq_scale_dy * dy + eq_scale_x * x + eq_bias."""
    _check_dims(node, "dy", node["x"].dims)
    _check_dims(node, "scale mean inv_variance", _channel_dims(node))
    _produce(node, " ".join(node.op.outputs), _channel_dims(node))
