"""The attention methods of `pygraph`. Q, K and V have the dims (batch, heads, sequence, head size)."""

from .. import enums
from ..errors import cudnnGraphNotSupportedError
from ..tensors import NOT_SET, TypeLike, tensor
from .attention_arguments import Dropout, Scale, ScoreMod, band, dropping, scaling, wants_stats
from .attention_extras import widened, with_kv_mask
from .attention_fp8 import Fp8AttentionOps
from .base import OutDims


class AttentionOps(Fp8AttentionOps):
    def sdpa(
        self,
        q: tensor,
        k: tensor,
        v: tensor,
        is_inference: bool | None = None,
        attn_scale: Scale = None,
        bias: tensor | None = None,
        block_mask: tensor | None = None,
        use_alibi_mask: bool = False,
        use_padding_mask: bool = False,
        seq_len_q: tensor | None = None,
        seq_len_kv: tensor | None = None,
        use_causal_mask: bool = False,
        use_causal_mask_bottom_right: bool = False,
        sliding_window_length: int | None = None,
        diagonal_alignment: enums.diagonal_alignment = enums.diagonal_alignment.TOP_LEFT,
        diagonal_band_left_bound: int | None = None,
        diagonal_band_right_bound: int | None = None,
        dropout: Dropout = None,
        rng_dump: tensor | None = None,
        paged_attention_k_table: tensor | None = None,
        paged_attention_v_table: tensor | None = None,
        paged_attention_max_seq_len_kv: int | None = None,
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
        score_mod: ScoreMod | None = None,
        generate_stats: bool | None = None,
        implementation: enums.attention_implementation = enums.attention_implementation.AUTO,
        score_max: tensor | None = None,
        score_sum_exp: tensor | None = None,
        sink_token: tensor | None = None,
        unfuse_fma: bool = False,
        cu_seq_len_q: tensor | None = None,
        cu_seq_len_kv: tensor | None = None,
        stats_use_log2: bool = False,
        max_total_seq_len_q: int | None = None,
        max_total_seq_len_kv: int | None = None,
        *,
        out_dims: OutDims = None,
        kv_mask: tensor | None = None,
        descale_k: Scale = None,
        descale_v: Scale = None,
        block_descale_k: tensor | None = None,
        block_descale_v: tensor | None = None,
        block_descale_v_layout: str | None = None,
        softmax_precision: TypeLike = None,
        attn_scale_prefolded: bool = False,
    ) -> list[tensor]:
        """softmax(attn_scale * Q K^T + bias) V, as [O, stats]. Stats, the log-sum-exp, is None unless asked for.

        `kv_mask` (B or 1, 1, 1, keys) hides a key where it is False, or is added to the scores. The descales multiply
        fp8 or fp4 K and V: one for the tensor, one for each token and head, or one for each 16 elements (`block_`).
        """
        stats = wants_stats(generate_stats, is_inference)
        bounds = diagonal_band_left_bound, diagonal_band_right_bound, sliding_window_length
        if block_descale_v_layout not in (None, "linear"):
            raise cudnnGraphNotSupportedError(f"block_descale_v_layout is {block_descale_v_layout!r}, not 'linear'")
        with self._program.model.transaction():
            if kv_mask is not None:
                bias, score_mod = with_kv_mask(self, kv_mask, bias, score_mod)
            outputs = self._attention(
                "sdpa",
                name,
                compute_data_type,
                ["stats"] * stats,
                {"max": score_max, "sum_exp": score_sum_exp, "rng_dump": rng_dump},
                score_mod,
                out_dims=out_dims,
                q=q,
                **widened(self, "k", k, descale_k, block_descale_k),
                **widened(self, "v", v, descale_v, block_descale_v),
                generate_stats=stats,
                stats_use_log2=stats_use_log2,
                attn_mask=bias,
                block_mask=block_mask,
                alibi_mask=use_alibi_mask,
                sink_token=sink_token,
                padding_mask=use_padding_mask,
                seq_len_q=seq_len_q,
                seq_len_kv=seq_len_kv,
                cu_seq_len_q=cu_seq_len_q,
                cu_seq_len_kv=cu_seq_len_kv,
                max_total_seq_len_q=max_total_seq_len_q,
                max_total_seq_len_kv=max_total_seq_len_kv,
                page_table_k=paged_attention_k_table,
                page_table_v=paged_attention_v_table,
                max_seq_len_kv=paged_attention_max_seq_len_kv,
                implementation=implementation,
                unfuse_fma=unfuse_fma,
                **scaling(attn_scale, attn_scale_prefolded, softmax_precision),
                **band(use_causal_mask, use_causal_mask_bottom_right, diagonal_alignment, *bounds),
                **dropping(dropout),
            )
        return [outputs["o"], outputs["stats"]]

    def sdpa_backward(
        self,
        q: tensor,
        k: tensor,
        v: tensor,
        o: tensor,
        dO: tensor,
        stats: tensor,
        attn_scale: Scale = None,
        bias: tensor | None = None,
        dBias: tensor | None = None,
        use_alibi_mask: bool = False,
        use_padding_mask: bool = False,
        seq_len_q: tensor | None = None,
        seq_len_kv: tensor | None = None,
        max_total_seq_len_q: int | None = None,
        max_total_seq_len_kv: int | None = None,
        use_causal_mask: bool = False,
        use_causal_mask_bottom_right: bool = False,
        sliding_window_length: int | None = None,
        diagonal_alignment: enums.diagonal_alignment = enums.diagonal_alignment.TOP_LEFT,
        diagonal_band_left_bound: int | None = None,
        diagonal_band_right_bound: int | None = None,
        dropout: Dropout = None,
        rng_dump: tensor | None = None,
        use_deterministic_algorithm: bool = False,
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
        score_mod: ScoreMod | None = None,
        score_mod_bprop: ScoreMod | None = None,
        sink_token: tensor | None = None,
        dSink_token: tensor | None = None,
        *,
        out_dims: OutDims = None,
    ) -> list[tensor]:
        """The gradients [dQ, dK, dV] of `sdpa` with the same options. dBias and dSink_token are filled if given."""
        bounds = diagonal_band_left_bound, diagonal_band_right_bound, sliding_window_length
        outputs = self._attention(
            "sdpa_backward",
            name,
            compute_data_type,
            (),
            {"dbias": dBias, "dsink_token": dSink_token, "rng_dump": rng_dump},
            score_mod,
            score_mod_bprop,
            out_dims=out_dims,
            q=q,
            k=k,
            v=v,
            o=o,
            do=dO,
            stats=stats,
            attn_mask=bias,
            alibi_mask=use_alibi_mask,
            sink_token=sink_token,
            padding_mask=use_padding_mask,
            seq_len_q=seq_len_q,
            seq_len_kv=seq_len_kv,
            max_total_seq_len_q=max_total_seq_len_q,
            max_total_seq_len_kv=max_total_seq_len_kv,
            is_deterministic_algorithm=use_deterministic_algorithm,
            **scaling(attn_scale),
            **band(use_causal_mask, use_causal_mask_bottom_right, diagonal_alignment, *bounds),
            **dropping(dropout, backward=True),
        )
        return [outputs["dq"], outputs["dk"], outputs["dv"]]

    scaled_dot_product_flash_attention = sdpa
    scaled_dot_product_flash_attention_backward = sdpa_backward
