"""Causal conv1d as PyTorch operators that work with autograd and `torch.compile`."""

from typing import Any

import torch
from torch import Tensor

from hipdnn_core import CausalConv1dActivation

from .graphs import run_op
from .operators import composite, operator

_ACTIVATIONS: dict[str | None, CausalConv1dActivation] = {
    **dict.fromkeys((None, "identity"), CausalConv1dActivation.IDENTITY),
    **dict.fromkeys(("silu", "swish"), CausalConv1dActivation.SILU),
}
_TYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)


def causal_conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    *,
    seq_idx: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    initial_states: Tensor | None = None,
    return_final_states: bool = False,
    final_states_out: Tensor | None = None,
    backend: str = "auto",
) -> Any:
    """Convolve each channel of x (batch, dim, length) with its row of weight (dim, width), over past inputs only.

    Then add bias (dim) and apply the activation: None or "identity", "silu" or "swish". `cu_seqlens` cuts a batch of
    one into sequences. States are (sequences, dim, width - 1), oldest sample first. The result lies in memory as x
    does, and with `return_final_states` it is (y, final_states). Both backends are the same kernels.
    """
    if backend not in ("auto", "cake"):
        raise ValueError(f"backend must be 'auto' or 'cake', not {backend!r}")
    if seq_idx is not None:
        raise NotImplementedError("seq_idx is reserved and must be None: give cu_seqlens instead")
    if final_states_out is not None and not return_final_states:
        raise ValueError("final_states_out requires return_final_states=True")
    states = {"initial_states": initial_states, "final_states_out": final_states_out}
    _check(x, weight, bias, activation, states, cu_seqlens=cu_seqlens)
    for name, state in states.items():
        if state is not None and state.shape != (dims := _state_dims(x, weight, cu_seqlens)):
            raise ValueError(f"{name} must be (sequences, dim, width - 1), here {dims}, not {tuple(state.shape)}")
    y, final = _forward(x, weight, bias, activation or "identity", cu_seqlens, initial_states, return_final_states)
    if not return_final_states:
        return y
    return y, final if final_states_out is None else final_states_out.copy_(final)


def causal_conv1d_nwh(x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str = "identity") -> Tensor:
    """`causal_conv1d` with the channels last: x is (batch, length, dim) and weight (width, dim)."""
    if x.dim() != 3 or weight.dim() != 2 or weight.shape[1] != x.shape[2]:
        raise ValueError(f"x must be (batch, length, dim) and weight (width, dim), not {x.shape} and {weight.shape}")
    y: Tensor = causal_conv1d(x.mT, weight.T, bias, activation)
    return y.mT


def causal_conv1d_update(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    *,
    cache_seqlens: Tensor | None = None,
    conv_state_indices: Tensor | None = None,
) -> Tensor:
    """One decoding step for x (rows, dim). It shifts x into `conv_state` (slots, dim, width - 1 or more), in place.

    Row i has the slot i, or `conv_state_indices[i]`. A row whose slot does not exist, such as -1, gives zeros.
    """
    if cache_seqlens is not None:
        raise NotImplementedError("cache_seqlens is reserved and must be None")
    if x.dim() != 2 or conv_state.dim() != 3:
        raise ValueError(f"x must be (rows, dim) and conv_state (slots, dim, L), not {x.shape} and {conv_state.shape}")
    _check(x[..., None], weight, bias, activation, {"conv_state": conv_state}, conv_state_indices=conv_state_indices)
    if conv_state_indices is None and len(conv_state) < len(x):
        raise ValueError(f"conv_state has {len(conv_state)} slots, and x has {len(x)} rows")
    if torch.is_grad_enabled() and any(
        each is not None and each.requires_grad for each in (x, conv_state, weight, bias)
    ):
        raise RuntimeError("causal_conv1d_update has no gradient: call it under torch.no_grad()")
    y: Tensor = _update(x, conv_state, weight, bias, activation or "identity", conv_state_indices)
    return y


def _check(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    activation: str | None,
    states: dict[str, Tensor | None],
    **integers: Tensor | None,
) -> None:
    if activation not in _ACTIVATIONS:
        raise ValueError(f"Unsupported activation {activation!r}: it must be one of {list(_ACTIVATIONS)}")
    if x.dim() != 3 or weight.dim() != 2 or weight.shape[0] != x.shape[1]:
        raise ValueError(f"x must be (batch, dim, length) and weight (dim, width), not {x.shape} and {weight.shape}")
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(f"bias must have the {x.shape[1]} channels of x as its one dim, not {bias.shape}")
    if x.dtype not in _TYPES:
        raise ValueError(f"Unsupported dtype {x.dtype}: it must be one of {_TYPES}")
    for name, tensor in {"weight": weight, "bias": bias, **states, **integers}.items():
        if tensor is None:
            continue
        if tensor.device != x.device:
            raise ValueError(f"x and {name} must be on one device, not {x.device} and {tensor.device}")
        is_master_copy = name not in states and tensor.dtype == torch.float32 and x.element_size() == 2
        if name not in integers and tensor.dtype != x.dtype and not is_master_copy:
            raise TypeError(f"{name} is {tensor.dtype} and x is {x.dtype}; only float32 parameters go with 16-bit data")


def _state_dims(x: Tensor, weight: Tensor, cu_seqlens: Tensor | None) -> tuple[int, int, int]:
    sequences = x.shape[0] if cu_seqlens is None else torch.sym_max(cu_seqlens.numel() - 1, 0)
    return sequences, x.shape[1], max(weight.shape[1] - 1, 0)


def _empty_like(x: Tensor, dims: tuple[int, ...]) -> Tensor:
    """With the channels last if x has them so, though it may be a slice of something wider."""
    is_channels_last = x.stride(1) == 1 and x.stride(2) != 1
    return x.new_empty(dims[0], dims[2], dims[1]).mT if is_channels_last else x.new_empty(dims)


def _allocate_results(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    activation: str,
    cu_seqlens: Tensor | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
) -> tuple[Tensor, Tensor]:
    final = _empty_like(x, _state_dims(x, weight, cu_seqlens)) if output_final_state else x.new_empty(0)
    return _empty_like(x, x.shape), final


@operator("cudnn_compat::causal_conv1d_with_states", _allocate_results)
def _forward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    activation: str,
    cu_seqlens: Tensor | None,
    initial_state: Tensor | None,
    output_final_state: bool,
) -> tuple[Tensor, Tensor]:
    y, final = _allocate_results(x, weight, bias, activation, cu_seqlens, initial_state, output_final_state)
    tensors = {"x": x, "weight": weight, "bias": bias, "cu_seqlens": cu_seqlens, "initial_state": initial_state}
    results = {"y": y, "final_state": final if output_final_state else None}
    run_op("causal_conv1d", tensors | results, activation=_ACTIVATIONS[activation])
    return y, final


def _allocate_gradients(
    dy: Tensor,
    d_final_state: Tensor | None,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    activation: str,
    cu_seqlens: Tensor | None,
    initial_state: Tensor | None,
) -> tuple[Tensor, ...]:
    others = (x.new_empty(0) if each is None else each.new_empty(each.shape) for each in (weight, bias, initial_state))
    return _empty_like(x, x.shape), *others


@operator("cudnn_compat::causal_conv1d_with_states_backward", _allocate_gradients)
def _backward(
    dy: Tensor,
    d_final_state: Tensor | None,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    activation: str,
    cu_seqlens: Tensor | None,
    initial_state: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    dx, dweight, dbias, d_initial = _allocate_gradients(dy, None, x, weight, bias, activation, None, initial_state)
    tensors = {"x": x, "weight": weight, "bias": bias, "cu_seqlens": cu_seqlens, "initial_state": initial_state}
    tensors |= {"dy": dy, "d_final_state": d_final_state, "dx": dx, "dweight": dweight}
    tensors |= {
        "dbias": None if bias is None else dbias,
        "d_initial_state": None if initial_state is None else d_initial,
    }
    run_op("causal_conv1d_backward", tensors, activation=_ACTIVATIONS[activation])
    return dx, dweight, dbias, d_initial


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, weight, bias, ctx.activation, cu_seqlens, initial_state, ctx.has_final_state = inputs
    ctx.save_for_backward(x, weight, bias, cu_seqlens, initial_state)


def _gradients(ctx: Any, dy: Tensor, d_final: Tensor) -> tuple[Tensor | None, ...]:
    x, weight, bias, cu_seqlens, state = ctx.saved_tensors
    arguments = x, weight, bias, ctx.activation, cu_seqlens, state
    dx, dweight, dbias, d_state = _backward(dy, d_final if ctx.has_final_state else None, *arguments)
    return dx, dweight, None if bias is None else dbias, None, None, None if state is None else d_state, None


_forward.register_autograd(_gradients, setup_context=_save)


@operator("cudnn_compat::causal_conv1d_update", lambda x, *_: x.new_empty(x.shape), mutates=["conv_state"])
def _update(
    x: Tensor, conv_state: Tensor, weight: Tensor, bias: Tensor | None, activation: str, indices: Tensor | None
) -> Tensor:
    y, state = x.new_empty(x.shape), conv_state[: len(x)] if indices is None else conv_state
    tensors = {"x": x[..., None], "weight": weight, "bias": bias, "initial_state": state, "state_indices": indices}
    run_op("causal_conv1d", tensors | {"y": y[..., None], "final_state": state}, activation=_ACTIVATIONS[activation])
    return y


def _plain_gradients(dy: Tensor, x: Tensor, weight: Tensor, bias: Tensor, activation: str) -> list[Tensor]:
    return list(_backward(dy, None, x, weight, bias, activation, None, None)[:3])


def _nwh_gradients(dy: Tensor, x: Tensor, weight: Tensor, bias: Tensor, activation: str) -> list[Tensor]:
    dx, dweight, dbias = _plain_gradients(dy.mT, x.mT, weight.T, bias, activation)
    return [dx.mT, dweight.T, dbias]


_PLAIN = "Tensor x, Tensor weight, Tensor bias, str activation"
composite(f"cudnn::causal_conv1d_fwd_primitive({_PLAIN}) -> Tensor")(causal_conv1d)
composite(f"cudnn::causal_conv1d_nwh_fwd_primitive({_PLAIN}) -> Tensor")(causal_conv1d_nwh)
composite(f"cudnn::causal_conv1d_bwd_primitive(Tensor grad_out, {_PLAIN}) -> Tensor[]")(_plain_gradients)
composite(f"cudnn::causal_conv1d_nwh_bwd_primitive(Tensor grad_out, {_PLAIN}) -> Tensor[]")(_nwh_gradients)
# Programs that were exported with release 0.1.0 name these two.
composite(f"cudnn_compat::causal_conv1d({_PLAIN}) -> Tensor")(causal_conv1d)
composite(f"cudnn_compat::causal_conv1d_backward(Tensor dy, {_PLAIN}) -> (Tensor, Tensor, Tensor)")(_plain_gradients)
