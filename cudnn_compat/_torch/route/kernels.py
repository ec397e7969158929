"""Kernels for aten's cuDNN attention operators. Their gradients, meta kernels and sharding rules stay torch's."""

from typing import Any

import torch
from torch import Tensor

from ..attention import CAUSAL, FULL, Options, four_dims, new_seed, run_backward, run_forward
from .eager import allocate_results, launch_forward


def dense_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    compute_lse: bool,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    """The LSE costs next to nothing, so it is always computed, and one plan serves training and inference.

    There is never a debug mask, as with cuDNN.
    """
    if q.dim() != 4 or k.dim() != 4:
        raise ValueError(f"query and key must be (B, H, S, D), not {tuple(q.shape)} and {tuple(k.shape)}")
    seed, offset = _seed_and_offset(q, dropout_p)
    mask, place = four_dims(mask), q.device
    is_uniform = q.dtype == k.dtype == v.dtype and place == k.device == v.device
    if is_uniform and not dropout_p and (mask is None or mask.device == place):
        o, lse = launch_forward(q, k, v, mask, is_causal, scale, keeps_lse=True)
    else:
        o, lse = allocate_results(q, v)
        run_forward(q, k, v, o, lse, Options(scale, CAUSAL if is_causal else FULL, dropout_p, mask=mask, seed=seed))
    return o, lse, None, None, q.shape[2], k.shape[2], seed, offset, None


def packed_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    starts_q: Tensor | None,
    starts_kv: Tensor | None,
    max_q: int,
    max_kv: int,
    compute_lse: bool,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    """With the sequences' starts, the operands are (tokens, H, D) and the LSE is (H, tokens)."""
    if starts_q is None:
        return dense_forward(q, k, v, mask, compute_lse, dropout_p, is_causal, scale=scale)
    o = q.new_zeros((*q.shape[:2], v.shape[2]))
    lse = q.new_zeros((q.shape[1], q.shape[0]), dtype=torch.float32)
    seed, offset = _seed_and_offset(q, dropout_p)
    options = Options(scale, CAUSAL if is_causal else FULL, dropout_p, (max_q, max_kv), mask=four_dims(mask), seed=seed)
    run_forward(q, k, v, o, lse.T[..., None], options._replace(starts_q=starts_q, starts_kv=starts_kv))
    return o, lse, starts_q, starts_kv, max_q, max_kv, seed, offset, None


def backward(
    do: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    o: Tensor,
    lse: Tensor,
    seed: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    starts_q: Tensor | None,
    starts_kv: Tensor | None,
    max_q: int,
    max_kv: int,
    dropout_p: float,
    is_causal: bool,
    *,
    scale: float | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Of both forms. Callers that were written before torch 2.9 hand back the dense LSE without its last dim."""
    options = Options(scale, CAUSAL if is_causal else FULL, dropout_p, mask=four_dims(mask), seed=seed)
    allocate = torch.empty_like
    if q.dim() == 3:
        options = options._replace(longest=(max_q, max_kv), starts_q=starts_q, starts_kv=starts_kv)
        lse = lse.T[..., None]
        allocate = torch.zeros_like
    elif lse.dim() == 3:
        lse = lse[..., None]
    dq, dk, dv = allocate(q), allocate(k), allocate(v)
    run_backward(do, q, k, v, o, lse, {"dq": dq, "dk": dk, "dv": dv}, options)
    return dq, dk, dv


def _seed_and_offset(q: Tensor, dropout_p: float) -> tuple[Tensor, Tensor]:
    """Each call with dropout has a seed of its own, so the offset is never read."""
    offset = q.new_empty((), dtype=torch.int64)
    return (new_seed(q), offset.zero_()) if dropout_p else (torch.empty_like(offset), offset)
