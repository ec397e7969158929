"""The 8-bit attention methods of `pygraph`: one scale for each tensor (fp8), or for each 32 elements (MXFP8)."""

from . import enums
from .attention_arguments import AttentionNodes, Dropout, Scale, ScoreMod, band, dropping, scaling, wants_stats
from .declaring import NOT_SET, TypeLike
from .tensors import tensor


class Fp8AttentionOps(AttentionNodes):
    def sdpa_fp8(
        self,
        q: tensor,
        k: tensor,
        v: tensor,
        descale_q: tensor,
        descale_k: tensor,
        descale_v: tensor,
        descale_s: tensor,
        scale_s: tensor,
        scale_o: tensor,
        is_inference: bool | None = None,
        attn_scale: Scale = None,
        bias: tensor | None = None,
        use_alibi_mask: bool = False,
        use_padding_mask: bool = False,
        seq_len_q: tensor | None = None,
        seq_len_kv: tensor | None = None,
        use_causal_mask: bool = False,
        use_causal_mask_bottom_right: bool = False,
        sliding_window: int | None = None,
        diagonal_alignment: enums.diagonal_alignment = enums.diagonal_alignment.TOP_LEFT,
        left_bound: int | None = None,
        right_bound: int | None = None,
        dropout: Dropout = None,
        rng_dump: tensor | None = None,
        paged_attention_k_table: tensor | None = None,
        paged_attention_v_table: tensor | None = None,
        paged_attention_max_seq_len_kv: int | None = None,
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
        fn: ScoreMod | None = None,
        generate_stats: bool | None = None,
        score_max: tensor | None = None,
        score_sum_exp: tensor | None = None,
        sink_token: tensor | None = None,
        unfuse_fma: bool = False,
        implementation: enums.attention_implementation = enums.attention_implementation.AUTO,
        cu_seq_len_q: tensor | None = None,
        cu_seq_len_kv: tensor | None = None,
        stats_use_log2: bool = False,
        max_total_seq_len_q: int | None = None,
        max_total_seq_len_kv: int | None = None,
    ) -> list[tensor]:
        """`sdpa` on scaled fp8 tensors, as [O, stats, amax of the softmax, amax of O before scale_o]."""
        stats = wants_stats(generate_stats, is_inference)
        bounds = left_bound, right_bound, sliding_window
        outputs = self._attention(
            "sdpa", name, compute_data_type,
            ["stats"] * stats + ["amax_s", "amax_o"],
            {"max": score_max, "sum_exp": score_sum_exp, "rng_dump": rng_dump},
            fn,
            q=q, k=k, v=v,
            descale_q=descale_q, descale_k=descale_k, descale_v=descale_v,
            descale_s=descale_s, scale_s=scale_s, scale_o=scale_o,
            generate_stats=stats, stats_use_log2=stats_use_log2,
            attn_mask=bias, alibi_mask=use_alibi_mask, sink_token=sink_token,
            padding_mask=use_padding_mask, seq_len_q=seq_len_q, seq_len_kv=seq_len_kv,
            cu_seq_len_q=cu_seq_len_q, cu_seq_len_kv=cu_seq_len_kv,
            max_total_seq_len_q=max_total_seq_len_q, max_total_seq_len_kv=max_total_seq_len_kv,
            page_table_k=paged_attention_k_table, page_table_v=paged_attention_v_table,
            max_seq_len_kv=paged_attention_max_seq_len_kv,
            mma_core_mode=enums.data_type.FP8_E4M3, implementation=implementation, unfuse_fma=unfuse_fma,
            **scaling(attn_scale),
            **band(use_causal_mask, use_causal_mask_bottom_right, diagonal_alignment, *bounds),
            **dropping(dropout),
        )  # fmt: skip
        return [outputs[port] for port in ("o", "stats", "amax_s", "amax_o")]

    def sdpa_mxfp8(
        self,
        q: tensor,
        k: tensor,
        v: tensor,
        descale_q: tensor,
        descale_k: tensor,
        descale_v: tensor,
        attn_scale: Scale = None,
        use_causal_mask: bool = False,
        use_causal_mask_bottom_right: bool = False,
        diagonal_alignment: enums.diagonal_alignment = enums.diagonal_alignment.TOP_LEFT,
        diagonal_band_left_bound: int | None = None,
        diagonal_band_right_bound: int | None = None,
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
        generate_stats: bool | None = None,
        sink_token: tensor | None = None,
        unfuse_fma: bool = False,
        implementation: enums.attention_implementation = enums.attention_implementation.AUTO,
        use_padding_mask: bool = False,
        seq_len_q: tensor | None = None,
        seq_len_kv: tensor | None = None,
        cu_seq_len_q: tensor | None = None,
        cu_seq_len_kv: tensor | None = None,
    ) -> list[tensor]:
        """`sdpa` with E8M0 scales, along the head size for Q and K and along the keys for V, as [O, stats, amax]."""
        stats = wants_stats(generate_stats)
        bounds = diagonal_band_left_bound, diagonal_band_right_bound
        outputs = self._attention(
            "sdpa", name, compute_data_type, ["stats"] * stats + ["amax_o"], {},
            q=q, k=k, v=v, descale_q=descale_q, descale_k=descale_k, descale_v=descale_v,
            generate_stats=stats, sink_token=sink_token,
            padding_mask=use_padding_mask, seq_len_q=seq_len_q, seq_len_kv=seq_len_kv,
            cu_seq_len_q=cu_seq_len_q, cu_seq_len_kv=cu_seq_len_kv,
            mma_core_mode=enums.data_type.FP8_E4M3, implementation=implementation, unfuse_fma=unfuse_fma,
            **scaling(attn_scale),
            **band(use_causal_mask, use_causal_mask_bottom_right, diagonal_alignment, *bounds),
        )  # fmt: skip
        return [outputs[port] for port in ("o", "stats", "amax_o")]

    def sdpa_fp8_backward(
        self,
        q: tensor,
        k: tensor,
        v: tensor,
        o: tensor,
        dO: tensor,
        stats: tensor,
        descale_q: tensor,
        descale_k: tensor,
        descale_v: tensor,
        descale_o: tensor,
        descale_dO: tensor,
        descale_s: tensor,
        descale_dP: tensor,
        scale_s: tensor,
        scale_dQ: tensor,
        scale_dK: tensor,
        scale_dV: tensor,
        scale_dP: tensor,
        attn_scale: Scale = None,
        use_padding_mask: bool = False,
        seq_len_q: tensor | None = None,
        seq_len_kv: tensor | None = None,
        use_causal_mask: bool = False,
        use_causal_mask_bottom_right: bool = False,
        diagonal_alignment: enums.diagonal_alignment = enums.diagonal_alignment.TOP_LEFT,
        left_bound: int | None = None,
        right_bound: int | None = None,
        use_deterministic_algorithm: bool = False,
        dropout: Dropout = None,
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
        sink_token: tensor | None = None,
        dSink_token: tensor | None = None,
        max_total_seq_len_q: int | None = None,
        max_total_seq_len_kv: int | None = None,
    ) -> list[tensor]:
        """The gradients of `sdpa_fp8`, as [dQ, dK, dV, amax_dQ, amax_dK, amax_dV, amax_dP]."""
        maxima = ["amax_dq", "amax_dk", "amax_dv", "amax_dp"]
        outputs = self._attention(
            "sdpa_backward", name, compute_data_type, maxima, {"dsink_token": dSink_token},
            q=q, k=k, v=v, o=o, do=dO, stats=stats,
            descale_q=descale_q, descale_k=descale_k, descale_v=descale_v, descale_o=descale_o,
            descale_do=descale_dO, descale_s=descale_s, descale_dp=descale_dP,
            scale_s=scale_s, scale_dq=scale_dQ, scale_dk=scale_dK, scale_dv=scale_dV, scale_dp=scale_dP,
            sink_token=sink_token, is_deterministic_algorithm=use_deterministic_algorithm,
            padding_mask=use_padding_mask, seq_len_q=seq_len_q, seq_len_kv=seq_len_kv,
            max_total_seq_len_q=max_total_seq_len_q, max_total_seq_len_kv=max_total_seq_len_kv,
            **scaling(attn_scale),
            **band(use_causal_mask, use_causal_mask_bottom_right, diagonal_alignment, left_bound, right_bound),
            **dropping(dropout, backward=True),
        )  # fmt: skip
        return [outputs[port] for port in ("dq", "dk", "dv", *maxima)]

    def sdpa_mxfp8_backward(
        self,
        q: tensor,
        q_T: tensor,
        k: tensor,
        k_T: tensor,
        v: tensor,
        o_f16: tensor,
        dO_f16: tensor,
        dO: tensor,
        dO_T: tensor,
        stats: tensor,
        descale_q: tensor,
        descale_q_T: tensor,
        descale_k: tensor,
        descale_k_T: tensor,
        descale_v: tensor,
        descale_dO: tensor,
        descale_dO_T: tensor,
        attn_scale: Scale = None,
        use_padding_mask: bool = False,
        seq_len_q: tensor | None = None,
        seq_len_kv: tensor | None = None,
        use_causal_mask: bool = False,
        use_causal_mask_bottom_right: bool = False,
        diagonal_alignment: enums.diagonal_alignment = enums.diagonal_alignment.TOP_LEFT,
        left_bound: int | None = None,
        right_bound: int | None = None,
        use_deterministic_algorithm: bool = False,
        dropout: Dropout = None,
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
        sink_token: tensor | None = None,
        dSink_token: tensor | None = None,
    ) -> list[tensor]:
        """The gradients of `sdpa_mxfp8`, as [dQ, dK, dV, amax_dQ, amax_dK, amax_dV].

        Q, K, V and dO are blocked along the head size; each `_T` is the same tensor blocked along the sequence.
        """
        maxima = ["amax_dq", "amax_dk", "amax_dv"]
        outputs = self._attention(
            "sdpa_backward", name, compute_data_type, maxima, {"dsink_token": dSink_token},
            q=q, q_t=q_T, k=k, k_t=k_T, v=v, o=o_f16, do_f16=dO_f16, do=dO, do_t=dO_T, stats=stats,
            descale_q=descale_q, descale_q_t=descale_q_T, descale_k=descale_k, descale_k_t=descale_k_T,
            descale_v=descale_v, descale_do=descale_dO, descale_do_t=descale_dO_T,
            sink_token=sink_token, is_deterministic_algorithm=use_deterministic_algorithm,
            padding_mask=use_padding_mask, seq_len_q=seq_len_q, seq_len_kv=seq_len_kv,
            **scaling(attn_scale),
            **band(use_causal_mask, use_causal_mask_bottom_right, diagonal_alignment, left_bound, right_bound),
            **dropping(dropout, backward=True),
        )  # fmt: skip
        return [outputs[port] for port in ("dq", "dk", "dv", *maxima)]
