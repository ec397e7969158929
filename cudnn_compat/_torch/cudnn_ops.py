"""Importing this defines `torch.ops.cudnn.*` for attention, the norms and the grouped matmul, with 1.35's schemas."""

from typing import Any

import torch
from torch import Tensor

from . import norms
from .attention import UNBOUNDED, Options, attend_backward, four_dims
from .moe import moe_grouped_matmul
from .operators import composite
from .sdpa import band_of, check_operands, sdpa, sinks_by_head

_BAND = "bool is_causal=False, bool causal_bottom_right=False, int window_left=-1, int window_right=-1"
_PACKING = "Tensor? cu_seqlens_q=None, Tensor? cu_seqlens_kv=None, SymInt max_seqlen_q=0, SymInt max_seqlen_kv=0"
_FORWARD_OPTIONS = (
    *("is_causal", "causal_bottom_right", "window_left", "window_right", "sinks", "seq_len_q", "seq_len_kv"),
    *("cu_seqlens_q", "cu_seqlens_kv", "max_seqlen_q", "max_seqlen_kv", "return_lse", "block_table"),
    *("batch_invariant", "bias", "kv_mask"),
)


@composite(
    f"""cudnn::sdpa_fwd(Tensor q, Tensor k, Tensor v, float attn_scale, {_BAND}, Tensor? sinks=None,
    Tensor? seq_len_q=None, Tensor? seq_len_kv=None, {_PACKING}, bool return_lse=True, Tensor? block_table=None,
    bool batch_invariant=False, Tensor? bias=None, Tensor? kv_mask=None) -> (Tensor, Tensor)"""
)
def _sdpa_fwd(q: Tensor, k: Tensor, v: Tensor, attn_scale: float, *options: Any) -> tuple[Tensor, Tensor]:
    result = sdpa(q, k, v, scale=attn_scale, **{"return_lse": True, **dict(zip(_FORWARD_OPTIONS, options))})
    return result if isinstance(result, tuple) else (result, q.new_empty(0, dtype=torch.float32))


@composite(
    f"""cudnn::sdpa_bwd(Tensor grad_out, Tensor q, Tensor k, Tensor v, Tensor o, Tensor lse, float attn_scale, {_BAND},
    Tensor? sinks=None, {_PACKING}, bool is_deterministic=False, Tensor? bias=None) -> (Tensor, Tensor, Tensor)"""
)
def _sdpa_bwd(
    grad_out: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    o: Tensor,
    lse: Tensor,
    attn_scale: float,
    is_causal: bool = False,
    causal_bottom_right: bool = False,
    window_left: int = UNBOUNDED,
    window_right: int = UNBOUNDED,
    sinks: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_kv: Tensor | None = None,
    max_seqlen_q: int = 0,
    max_seqlen_kv: int = 0,
    is_deterministic: bool = False,
    bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Every result is deterministic."""
    options = Options(
        attn_scale,
        band_of(is_causal, causal_bottom_right, window_left, window_right),
        longest=(max_seqlen_q, max_seqlen_kv),
        mask=four_dims(bias),
        sinks=sinks_by_head(sinks),
        starts_q=cu_seqlens_q,
        starts_kv=cu_seqlens_kv,
    )
    check_operands(q, k, v, options)
    if not o.shape == grad_out.shape == (*q.shape[:-1], v.shape[-1]):
        raise ValueError(f"o {tuple(o.shape)} and grad_out {tuple(grad_out.shape)} must have the dims of the result")
    return attend_backward(grad_out, q, k, v, o, _lse_like_queries(lse, q, cu_seqlens_q, max_seqlen_q), options)


def _lse_like_queries(lse: Tensor, q: Tensor, starts: Tensor | None, longest: int) -> Tensor:
    """Callers may leave out its last dim and, beside packed queries, pad it to (B, H, max_seqlen_q)."""
    rows = q.shape[:-1]
    if lse.shape in (rows, (*rows, 1)):
        return lse.reshape(*rows, 1)
    if starts is None or lse.shape[:3] != (starts.numel() - 1, q.shape[1], longest):
        raise ValueError(f"lse must be {tuple(rows)}, or (B, H, max_seqlen_q) if q is packed, not {tuple(lse.shape)}")
    starts, tokens = starts.flatten(), torch.arange(q.shape[0], device=q.device)
    sequences = torch.searchsorted(starts[1:-1], tokens, right=True)
    return lse.reshape(*lse.shape[:3], 1)[sequences, :, (tokens - starts[sequences]).clamp(0, longest - 1)]


def _rows(array: Tensor) -> Tensor:
    """NVIDIA's norm operators take (rows, width, 1, 1) and, for parameters, (1, width, 1, 1)."""
    if array.dim() != 4 or array.shape[2:] != (1, 1):
        raise ValueError(f"the norm operators take tensors of dims (rows, width, 1, 1), not {tuple(array.shape)}")
    return array.flatten(1)


def _as_images(*arrays: Tensor) -> tuple[Tensor, ...]:
    return tuple(array[..., None, None] for array in arrays)


@composite("cudnn::rmsnorm(Tensor x, Tensor scale, float eps, Tensor? bias=None) -> (Tensor, Tensor)")
def _rmsnorm(x: Tensor, scale: Tensor, eps: float, bias: Tensor | None = None) -> tuple[Tensor, ...]:
    return _as_images(*norms.forward(_rows(x), _rows(scale), None if bias is None else _rows(bias), eps, False))


@composite(
    """cudnn::rmsnorm_bwd(Tensor dy, Tensor x, Tensor scale, Tensor inv_var, bool has_dbias=False)
    -> (Tensor, Tensor, Tensor)"""
)
def _rmsnorm_bwd(dy: Tensor, x: Tensor, scale: Tensor, inv_var: Tensor, has_dbias: bool = False) -> tuple[Tensor, ...]:
    dx, dscale, dbias = _as_images(*norms.backward(_rows(dy), _rows(x), _rows(scale), None, _rows(inv_var)))
    return dx, dscale.to(scale.dtype), dbias.to(scale.dtype) if has_dbias else scale.new_empty(0)


@composite("cudnn::layernorm(Tensor x, Tensor scale, Tensor bias, float eps) -> (Tensor, Tensor, Tensor)")
def _layernorm(x: Tensor, scale: Tensor, bias: Tensor, eps: float) -> tuple[Tensor, ...]:
    return _as_images(*norms.forward(_rows(x), _rows(scale), _rows(bias), eps, True))


@composite(
    "cudnn::layernorm_bwd(Tensor dy, Tensor x, Tensor scale, Tensor mean, Tensor inv_var) -> (Tensor, Tensor, Tensor)"
)
def _layernorm_bwd(*operands: Tensor) -> tuple[Tensor, ...]:
    return _as_images(*norms.backward(*map(_rows, operands)))


composite(
    """cudnn::moe_grouped_matmul(Tensor token, Tensor weight, Tensor first_token_offset, Tensor? token_index=None,
    Tensor? token_ks=None, str mode="none", int top_k=1) -> Tensor"""
)(moe_grouped_matmul)
