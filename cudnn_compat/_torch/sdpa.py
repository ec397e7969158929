"""NVIDIA's two attention functions for PyTorch: 1.23's `scaled_dot_product_attention` and 1.35's `sdpa_torch`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .attention import UNBOUNDED, Options, attend, four_dims
from .operators import composite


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
    positions lie in memory in the same order as query's. `attn_mask` applies together with the other masks.
    """
    if not query.dim() == key.dim() == value.dim() == 4:
        raise ValueError(f"query, key and value must be (B, H, S, D), not {query.shape}, {key.shape}, {value.shape}")
    if not enable_gqa and query.shape[1] != key.shape[1]:
        raise ValueError(f"query has {query.shape[1]} heads and key has {key.shape[1]}, which needs enable_gqa=True")
    if diagonal_alignment not in (0, 1):
        raise ValueError(f"diagonal_alignment must be 0 (top left) or 1 (bottom right), not {diagonal_alignment}")
    if not 0 <= dropout_p <= 1:
        raise ValueError(f"dropout_p must be from 0 to 1, not {dropout_p}")
    options = Options(
        scale,
        (diagonal_alignment, left_bound, max(right_bound, 0) if is_causal else right_bound),
        dropout_p,
        mask=four_dims(attn_mask),
        lengths_q=seq_len_q,
        lengths_kv=seq_len_kv,
        starts_q=_positions(cumulative_seq_len_q, query),
        starts_kv=_positions(cumulative_seq_len_kv, key),
    )
    return attend(query, key, value, options)[0]


def _positions(offsets: Tensor | None, array: Tensor) -> Tensor | None:
    """Ragged offsets in tokens, from those in the array's elements."""
    return None if offsets is None else offsets // max(array.stride(2), 1)


@composite(
    """cudnn_compat::sdpa(Tensor q, Tensor k, Tensor v, Tensor? seq_len_q, Tensor? seq_len_kv, Tensor? offsets_q,
    Tensor? offsets_kv, float scale, SymInt[] band) -> (Tensor, Tensor)"""
)
def _exported_sdpa(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    seq_len_q: Tensor | None,
    seq_len_kv: Tensor | None,
    offsets_q: Tensor | None,
    offsets_kv: Tensor | None,
    scale: float,
    band: Sequence[int],
) -> tuple[Tensor, Tensor]:
    """What programs that were exported with release 0.1.0 call."""
    options = Options(scale, band, lengths_q=seq_len_q, lengths_kv=seq_len_kv)
    return attend(q, k, v, options._replace(starts_q=_positions(offsets_q, q), starts_kv=_positions(offsets_kv, k)))


def sdpa(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    scale: float | None = None,
    is_causal: bool = False,
    causal_bottom_right: bool = False,
    window_left: int = UNBOUNDED,
    window_right: int = UNBOUNDED,
    sinks: Tensor | None = None,
    seq_len_q: Tensor | None = None,
    seq_len_kv: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_kv: Tensor | None = None,
    max_seqlen_q: int = 0,
    max_seqlen_kv: int = 0,
    return_lse: bool = False,
    block_table: Tensor | None = None,
    batch_invariant: bool = False,
    bias: Tensor | None = None,
    kv_mask: Tensor | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """Attention of (B, H, S, D) tensors, or of packed (tokens, H, D) ones with `cu_seqlens_*` and `max_seqlen_*`.

    A query sees `window_left` keys up to and including the diagonal, and `window_right` past it; -1 is no bound.
    `sinks` holds a logit for each head. `bias` is added to the scores, as is `kv_mask` (B or 1, 1, 1, S_kv) unless it
    is bool. With `block_table` (B, pages) and `seq_len_kv`, key and value are pools (pages, page size, H, D), and there
    is no gradient. `return_lse` adds the float32 LSE, which has the result's dims with a last one of 1.
    """
    band = band_of(is_causal, causal_bottom_right, window_left, window_right)
    options = Options(scale, band, longest=(max_seqlen_q, max_seqlen_kv), batch_invariant=batch_invariant)
    options = options._replace(
        mask=_one_mask(bias, kv_mask),
        sinks=sinks_by_head(sinks),
        lengths_q=seq_len_q,
        lengths_kv=seq_len_kv,
        starts_q=cu_seqlens_q,
        starts_kv=cu_seqlens_kv,
        page_table=block_table,
    )
    check_operands(query, key, value, options)
    if block_table is not None:
        key, value = key.transpose(1, 2), value.transpose(1, 2)
    o, lse = attend(query, key, value, options)
    return (o, lse) if return_lse else o


def band_of(is_causal: bool, bottom_right: bool, left: int, right: int) -> tuple[int, int, int]:
    if is_causal and right > 0:
        raise ValueError(f"is_causal hides every later key, but window_right={right} shows some: pass only one")
    return int(bottom_right), left, 0 if is_causal else right


def sinks_by_head(sinks: Tensor | None) -> Tensor | None:
    return None if sinks is None else sinks.reshape(1, -1, 1, 1)


def _one_mask(bias: Tensor | None, kv_mask: Tensor | None) -> Tensor | None:
    if bias is not None and kv_mask is not None:
        raise ValueError("pass bias or kv_mask, not both")
    if bias is not None and bias.dtype == torch.bool:
        raise ValueError("bias is added to the scores, so it must be a float: a bool mask of keys is a kv_mask")
    mask = four_dims(kv_mask if bias is None else bias)
    if kv_mask is not None and mask is not None and tuple(mask.shape[1:-1]) != (1, 1):
        raise ValueError(f"kv_mask must be (B or 1, 1, 1, S_kv), not {tuple(kv_mask.shape)}")
    return mask


def check_operands(q: Tensor, k: Tensor, v: Tensor, options: Options) -> None:
    """The rules of the dense, packed and paged forms, in the words of `sdpa_torch`. The core checks the sizes."""
    if not q.dtype == k.dtype == v.dtype:
        raise ValueError(f"q, k and v must have one dtype, not {q.dtype}, {k.dtype} and {v.dtype}")
    sides = (("q", {"q": q}, options.starts_q), ("kv", {"k": k, "v": v}, options.starts_kv))
    for (side, arrays, starts), longest in zip(sides, options.longest):
        rank, form = (4, f"without cu_seqlens_{side}") if starts is None else (3, "packed as (tokens, H, D)")
        for name, array in arrays.items():
            if array.dim() != rank:
                raise ValueError(f"{name} must have {rank} dims when it is {form}, but is {tuple(array.shape)}")
        if starts is not None and longest <= 0:
            raise ValueError(f"cu_seqlens_{side} needs max_seqlen_{side}, a bound on the lengths, but it is {longest}")
    if options.starts_kv is not None and k.shape[0] != v.shape[0]:
        raise ValueError(f"k and v must have the same tokens, but have {k.shape[0]} and {v.shape[0]}")
    if (table := options.page_table) is None:
        return
    if table.dim() != 2:
        raise ValueError(f"block_table must be (B, pages), not {tuple(table.shape)}")
    if options.lengths_kv is None or options.starts_kv is not None:
        raise ValueError("with block_table, the keys' lengths are given as seq_len_kv, and not as cu_seqlens_kv")
    if options.longest[1] > table.shape[1] * k.shape[1]:
        raise ValueError(
            f"max_seqlen_kv={options.longest[1]} exceeds block_table's {table.shape[1]} pages of {k.shape[1]} keys"
        )
