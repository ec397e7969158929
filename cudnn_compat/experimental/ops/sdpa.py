"""Attention."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._python import enums
from ..._python.pygraph import pygraph
from ..._python.tensors import tensor
from ..._python.torch_graphs import GraphCache

__all__ = ["scaled_dot_product_attention"]


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    diagonal_alignment: int = 0,
    left_bound: int = -1,
    right_bound: int = -1,
    seq_len_q: Tensor | None = None,
    seq_len_kv: Tensor | None = None,
    cumulative_seq_len_q: Tensor | None = None,
    cumulative_seq_len_kv: Tensor | None = None,
) -> Tensor:
    """`torch.nn.functional.scaled_dot_product_attention` of (B, H, S, D) tensors, with cuDNN's masks.

    The diagonal starts at the top left (0) or ends at the bottom right (1). A query sees `left_bound` keys up to and
    including the diagonal, and `right_bound` past it; -1 is no bound. `seq_len_*` hold each batch's length.
    `cumulative_seq_len_*` hold the B + 1 ragged offsets, in elements, of query and of key. The result's heads and
    positions lie in memory in the same order as query's.
    """
    if attn_mask is not None:
        raise NotImplementedError("attn_mask is not supported here, as in cuDNN: give pygraph.sdpa a bias instead")
    if dropout_p != 0.0:
        raise NotImplementedError("dropout is not supported here, as in cuDNN: use pygraph.sdpa's dropout instead")
    if not query.dim() == key.dim() == value.dim() == 4:
        raise ValueError(f"query, key and value must be (B, H, S, D), not {query.shape}, {key.shape}, {value.shape}")
    if not enable_gqa and query.shape[1] != key.shape[1]:
        raise ValueError(f"query has {query.shape[1]} heads and key has {key.shape[1]}, which needs enable_gqa=True")
    if diagonal_alignment not in (0, 1):
        raise ValueError(f"diagonal_alignment must be 0 (top left) or 1 (bottom right), not {diagonal_alignment}")
    if seq_len_q is not None and seq_len_kv is None:
        seq_len_kv = torch.full_like(seq_len_q, key.shape[2])
    if seq_len_kv is not None and seq_len_q is None:
        seq_len_q = torch.full_like(seq_len_kv, query.shape[2])
    band = [diagonal_alignment, left_bound, max(right_bound, 0) if is_causal else right_bound]
    scale = query.shape[3] ** -0.5 if scale is None else scale
    lengths = seq_len_q, seq_len_kv, cumulative_seq_len_q, cumulative_seq_len_kv
    return _forward(query, key, value, *lengths, scale, band)[0]


def _options(tensors: dict[str, tensor], scale: float, band: Sequence[int]) -> dict[str, Any]:
    alignment, left, right = band
    return {
        "attn_scale": scale,
        "use_padding_mask": "seq_len_q" in tensors,
        "seq_len_q": tensors.get("seq_len_q"),
        "seq_len_kv": tensors.get("seq_len_kv"),
        "diagonal_alignment": enums.diagonal_alignment(alignment),
        "diagonal_band_left_bound": None if left < 0 else left,
        "diagonal_band_right_bound": None if right < 0 else right,
    }


def _make_ragged(tensors: dict[str, tensor]) -> None:
    for name, member in tensors.items():
        member.set_ragged_offset(tensors.get(f"{name}_offset"))


def _declare_forward(graph: pygraph, scale: float, band: Sequence[int], **t: tensor) -> Sequence[tensor | None]:
    o, stats = graph.sdpa(t["q"], t["k"], t["v"], generate_stats=True, **_options(t, scale, band))
    assert o and stats
    _make_ragged({**t, "o": o, "stats": stats})
    return o, stats


def _declare_backward(
    graph: pygraph, scale: float, band: Sequence[int], repeatable: bool, **t: tensor
) -> Sequence[tensor | None]:
    operands = t["q"], t["k"], t["v"], t["o"], t["do"], t["stats"]
    dq, dk, dv = graph.sdpa_backward(*operands, use_deterministic_algorithm=repeatable, **_options(t, scale, band))
    _make_ragged({**t, "dq": dq, "dk": dk, "dv": dv})
    return dq, dk, dv


_fprop_cache, _bprop_cache = GraphCache(_declare_forward), GraphCache(_declare_backward)


def _ragged_offsets(offsets: Tensor | None, **arrays: Tensor) -> dict[str, Tensor]:
    """Each array's offsets, from those of the first: the same positions, at its own stride between positions."""
    if offsets is None:
        return {}
    positions = offsets.reshape(-1, 1, 1, 1).long() // max(next(iter(arrays.values())).stride(2), 1)
    return {f"{name}_offset": positions * array.stride(2) for name, array in arrays.items()}


def _like(array: Tensor, ragged: Tensor | None, width: int | None = None, dtype: torch.dtype | None = None) -> Tensor:
    """A packed array with heads and positions in `array`'s order. A ragged one is zeroed: nothing writes its tail."""
    order = (0, 2, 1, 3) if array.stride(2) > array.stride(1) else (0, 1, 2, 3)
    dims = (*array.shape[:3], array.shape[3] if width is None else width)
    made = torch.empty_permuted(dims, order, dtype=dtype or array.dtype, device=array.device)
    return made if ragged is None else made.zero_()


def _allocate_results(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    _, _, offsets_q, *_ = rest
    return _like(q, offsets_q, v.shape[3]), _like(q, offsets_q, 1, torch.float32)


def _allocate_gradients(do: Tensor, o: Tensor, stats: Tensor, *rest: Any) -> tuple[Tensor, Tensor, Tensor]:
    q, k, v, _, _, offsets_q, offsets_kv, *_ = rest
    return _like(q, offsets_q), _like(k, offsets_kv), _like(v, offsets_kv)


@torch.library.custom_op("cudnn_compat::sdpa", mutates_args=())
def _forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    seq_len_q: Tensor | None,
    seq_len_kv: Tensor | None,
    offsets_q: Tensor | None,
    offsets_kv: Tensor | None,
    scale: float,
    band: list[int],
) -> tuple[Tensor, Tensor]:
    o, stats = _allocate_results(q, k, v, seq_len_q, seq_len_kv, offsets_q)
    inputs = {"q": q, "k": k, "v": v, "seq_len_q": seq_len_q, "seq_len_kv": seq_len_kv}
    inputs |= _ragged_offsets(offsets_q, q=q, o=o, stats=stats) | _ragged_offsets(offsets_kv, k=k, v=v)
    _fprop_cache.run(inputs, (o, stats), scale=scale, band=tuple(band))
    return o, stats


@torch.library.custom_op("cudnn_compat::sdpa_backward", mutates_args=())
def _backward(
    do: Tensor,
    o: Tensor,
    stats: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    seq_len_q: Tensor | None,
    seq_len_kv: Tensor | None,
    offsets_q: Tensor | None,
    offsets_kv: Tensor | None,
    scale: float,
    band: list[int],
) -> tuple[Tensor, Tensor, Tensor]:
    dq, dk, dv = _allocate_gradients(do, o, stats, q, k, v, seq_len_q, seq_len_kv, offsets_q, offsets_kv)
    if offsets_q is not None and do.stride() != o.stride():
        do = torch.empty_like(o).copy_(do)
    inputs = {
        "q": q,
        "k": k,
        "v": v,
        "o": o,
        "do": do,
        "stats": stats,
        "seq_len_q": seq_len_q,
        "seq_len_kv": seq_len_kv,
    }
    inputs |= _ragged_offsets(offsets_q, q=q, o=o, do=do, stats=stats, dq=dq)
    inputs |= _ragged_offsets(offsets_kv, k=k, v=v, dk=dk, dv=dv)
    repeatable = torch.are_deterministic_algorithms_enabled()
    _bprop_cache.run(inputs, (dq, dk, dv), scale=scale, band=tuple(band), repeatable=repeatable)
    return dq, dk, dv


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *arrays, ctx.scale, ctx.band = inputs
    ctx.save_for_backward(*output, *arrays)
    ctx.mark_non_differentiable(output[1])


def _gradients(ctx: Any, do: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    return *_backward(do, *ctx.saved_tensors, ctx.scale, ctx.band), *[None] * 6


_forward.register_fake(_allocate_results)
_backward.register_fake(_allocate_gradients)
_forward.register_autograd(_gradients, setup_context=_save)
