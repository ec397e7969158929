"""Which calls of `scaled_dot_product_attention` we can take."""

from functools import cache

import torch
from torch import Tensor

from hipdnn_core import DeviceKind, GraphError, current_device

from ..graphs import gpu_device
from ..private import is_in_forward_ad, ragged_axis

_MAX_HEAD_SIZES = {torch.float16: 512, torch.bfloat16: 512, torch.float32: 256}
"""Up to these, both passes fit in the shared memory of every GPU that we know."""


def refusal(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, dropout_p: float, is_causal: bool, enable_gqa: bool
) -> str | None:
    """Why we cannot take the call; None if we can."""
    place, dtype = q.device, q.dtype
    if not place == k.device == v.device:
        return f"query, key and value are on {place}, {k.device} and {v.device}, not on one device"
    if reason := _device_refusal(place):
        return reason
    if not (dtype == k.dtype == v.dtype and dtype in _MAX_HEAD_SIZES):
        return f"query, key and value are {dtype}, {k.dtype} and {v.dtype}, not all float16, bfloat16 or float32"
    if not 0 <= dropout_p <= 1:
        return f"dropout_p is {dropout_p}, not from 0 to 1"
    if is_in_forward_ad():
        return "it has no forward-mode derivative"
    if q.is_nested or k.is_nested or v.is_nested:
        if reason := _jagged_refusal(q, k, v, mask):
            return reason
    elif not q.layout == k.layout == v.layout == torch.strided:
        return "query, key and value must be strided or jagged tensors"
    q_dims, v_dims = q.shape, v.shape
    scores = score_dims(q_dims, k.shape, v_dims, enable_gqa)
    if scores is None:
        dims = f"query {tuple(q.shape)}, key {tuple(k.shape)} and value {tuple(v.shape)}"
        return f"{dims} do not fit together with enable_gqa={enable_gqa}"
    for head_size in (q_dims[-1], v_dims[-1]):
        if not 0 < head_size <= _MAX_HEAD_SIZES[dtype]:
            return f"the head size is {head_size}, not from 1 to {_MAX_HEAD_SIZES[dtype]}, the limit for {dtype}"
    return None if mask is None else _mask_refusal(mask, q, scores, is_causal)


def score_dims(q: torch.Size, k: torch.Size, v: torch.Size, enable_gqa: bool) -> tuple[int, ...] | None:
    """The dims (..., S_q, S_kv) of the scores, from those of the operands; None if these do not fit together."""
    if min(len(q), len(k), len(v)) < 2 + enable_gqa or q[-1] != k[-1] or k[-2] != v[-2]:
        return None
    outer_q, outer_k, outer_v = tuple(q)[:-2], tuple(k)[:-2], tuple(v)[:-2]
    if enable_gqa:
        if not (k[-3] and v[-3]) or q[-3] % k[-3] or q[-3] % v[-3]:
            return None
        outer_k, outer_v = (*outer_k[:-1], q[-3]), (*outer_v[:-1], q[-3])
    if outer_q == outer_k == outer_v:
        return *outer_q, q[-2], k[-2]
    try:
        return *torch.broadcast_shapes(outer_q, outer_k, outer_v), q[-2], k[-2]
    except RuntimeError:
        return None


def _mask_refusal(mask: Tensor, q: Tensor, scores: tuple[int, ...], is_causal: bool) -> str | None:
    if is_causal:
        return "attn_mask and is_causal=True are both given"
    if mask.device != q.device or mask.dtype not in (torch.bool, torch.float32, q.dtype):
        return f"attn_mask is {mask.dtype} on {mask.device}, not bool, float32 or {q.dtype} on {q.device}"
    sizes = zip(reversed(mask.shape), reversed(scores))
    if mask.dim() > len(scores) or not all(size == full or size == 1 for size, full in sizes):
        return f"attn_mask {tuple(mask.shape)} does not broadcast to the scores' {scores}"
    return None


def _jagged_refusal(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> str | None:
    if not all(array.layout == torch.jagged and array.dim() == 4 and ragged_axis(array) == 2 for array in (q, k, v)):
        return "nested query, key and value must all have the jagged layout and dims (B, H, ragged, D)"
    if not q.shape[0] == k.shape[0] == v.shape[0]:
        return f"jagged query, key and value have {q.shape[0]}, {k.shape[0]} and {v.shape[0]} sequences"
    return None if mask is None else "jagged tensors take no attn_mask"


def _device_refusal(place: torch.device) -> str | None:
    if place.type == "cuda":
        return _gpu_refusal(place.index)
    if place.type != "cpu":
        return f"the tensors are on {place}"
    if _torch_has_gpu() and current_device().kind is DeviceKind.GPU:
        return "the tensors are on the CPU, and this machine has a GPU"
    return None


@cache
def _gpu_refusal(ordinal: int) -> str | None:
    try:
        gpu_device(ordinal)
    except GraphError as error:
        return f"GPU {ordinal} cannot be used: {error.message}"
    return None


@cache
def _torch_has_gpu() -> bool:
    return torch.cuda.device_count() > 0
