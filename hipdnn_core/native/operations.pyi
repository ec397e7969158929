# Generated from the op declarations by `python -m tests.regenerate`. Do not edit.
from typing import Any, overload
from collections.abc import Iterable
import numpy as np
from hipdnn_core import TensorAttributes
from hipdnn_core.internal import Program
from . import attributes as ops
_Operand = TensorAttributes | float | np.generic

class Operations:
    _state: Program
    @overload
    def reduction(self, x: _Operand, attributes: ops.ReductionAttributes, /) -> TensorAttributes:
        """Returns out. Reduces the axes on which the output is declared to have size 1. Every reduction of ours is deterministic."""
    @overload
    def reduction(self, x: _Operand, out: TensorAttributes | None, attributes: ops.ReductionAttributes, /) -> TensorAttributes:
        """Returns out. Reduces the axes on which the output is declared to have size 1. Every reduction of ours is deterministic."""
    def softmax(self, p: _Operand, attributes: ops.SoftmaxAttributes, /) -> TensorAttributes:
        """Returns s. Over the last axis. `sink` is one more score for each row, which has no output; `stats` is the log-sum-exp."""
    def block_scale_dequantize(self, x: _Operand, scale: _Operand, attributes: ops.BlockScaleDequantizeAttributes, /) -> TensorAttributes:
        """Returns y. y = x * scale. `block_size` covers the last axes. A scale always counts with its sign."""
    def block_scale_quantize(self, x: _Operand, attributes: ops.BlockScaleQuantizeAttributes, /) -> tuple[TensorAttributes, TensorAttributes]:
        """Returns y, scale. scale = amax(block) / largest y, rounded up, and y = x / scale. `transpose` makes `axis` the innermost."""
    def sdpa(self, q: _Operand, k: _Operand, v: _Operand, attributes: ops.SdpaAttributes, /) -> tuple[TensorAttributes, TensorAttributes | Any]:
        """Returns o, stats. dropout(softmax(masks(score_mod(scale * Q K^T) + bias + ALiBi))) V. A row that sees no key is zero."""
    def sdpa_backward(self, q: _Operand, k: _Operand, v: _Operand, o: _Operand, do: _Operand, stats: _Operand, attributes: ops.SdpaBackwardAttributes, /) -> tuple[TensorAttributes, TensorAttributes, TensorAttributes]:
        """Returns dq, dk, dv. The gradients of `sdpa`, from its output and its natural-log stats."""
    @overload
    def pointwise(self, in_0: _Operand, attributes: ops.PointwiseAttributes, /) -> TensorAttributes:
        """Returns out_0."""
    @overload
    def pointwise(self, in_0: _Operand, in_1: _Operand | None, attributes: ops.PointwiseAttributes, /) -> TensorAttributes:
        """Returns out_0."""
    @overload
    def pointwise(self, in_0: _Operand, in_1: _Operand | None, in_2: _Operand | None, attributes: ops.PointwiseAttributes, /) -> TensorAttributes:
        """Returns out_0."""
    @overload
    def causal_conv1d(self, x: _Operand, weight: _Operand, attributes: ops.CausalConv1dAttributes, /) -> TensorAttributes:
        """Returns y."""
    @overload
    def causal_conv1d(self, x: _Operand, weight: _Operand, bias: _Operand | None, attributes: ops.CausalConv1dAttributes, /) -> TensorAttributes:
        """Returns y."""
    @overload
    def causal_conv1d_backward(self, dy: _Operand, x: _Operand, weight: _Operand, attributes: ops.CausalConv1dBackwardAttributes, /) -> tuple[TensorAttributes, TensorAttributes, TensorAttributes | Any]:
        """Returns dx, dweight, dbias."""
    @overload
    def causal_conv1d_backward(self, dy: _Operand, x: _Operand, weight: _Operand, bias: _Operand | None, attributes: ops.CausalConv1dBackwardAttributes, /) -> tuple[TensorAttributes, TensorAttributes, TensorAttributes | Any]:
        """Returns dx, dweight, dbias."""
    def conv_fprop(self, x: _Operand, w: _Operand, attributes: ops.ConvolutionFpropAttributes, /) -> TensorAttributes:
        """Returns y."""
    def conv_dgrad(self, dy: _Operand, w: _Operand, attributes: ops.ConvolutionDgradAttributes, /) -> TensorAttributes:
        """Returns dx."""
    def conv_wgrad(self, dy: _Operand, x: _Operand, attributes: ops.ConvolutionWgradAttributes, /) -> TensorAttributes:
        """Returns dw."""
    def gdn(self, q: _Operand, k: _Operand, v: _Operand, g: _Operand, beta: _Operand, cu_seqlens: _Operand, attributes: ops.GdnAttributes, /) -> tuple[TensorAttributes, TensorAttributes | Any, TensorAttributes | Any]:
        """Returns o, final_state, state_checkpoints. Gated DeltaNet on packed tokens."""
    def gdn_bwd(self, q: _Operand, k: _Operand, v: _Operand, g: _Operand, beta: _Operand, cu_seqlens: _Operand, do: _Operand, attributes: ops.GdnBwdAttributes, /) -> tuple[TensorAttributes, TensorAttributes, TensorAttributes, TensorAttributes, TensorAttributes, TensorAttributes | Any, TensorAttributes | Any, TensorAttributes | Any]:
        """Returns dq, dk, dv, dg, dbeta, d_initial_state, d_a_log, d_dt_bias. Gated DeltaNet on packed tokens: the gradient of each input."""
    def gdn_summary(self, k: _Operand, v: _Operand, g: _Operand, beta: _Operand, cu_seqlens: _Operand, attributes: ops.GdnSummaryAttributes, /) -> tuple[TensorAttributes, TensorAttributes | Any]:
        """Returns final_state, transition. Gated DeltaNet on packed tokens: each sequence's final state and transition, for context parallelism."""
    def gdn_summary_bwd(self, q: _Operand, k: _Operand, g: _Operand, beta: _Operand, cu_seqlens: _Operand, do: _Operand, attributes: ops.GdnSummaryBwdAttributes, /) -> tuple[TensorAttributes, TensorAttributes | Any]:
        """Returns d_initial_state, transition. Gated DeltaNet on packed tokens: the gradient of each sequence's initial state, and its transposed transition."""
    def kda(self, q: _Operand, k: _Operand, v: _Operand, g: _Operand, beta: _Operand, cu_seqlens: _Operand, attributes: ops.KdaAttributes, /) -> tuple[TensorAttributes, TensorAttributes | Any, TensorAttributes | Any]:
        """Returns o, final_state, state_checkpoints. Kimi delta attention on packed tokens."""
    def kda_bwd(self, q: _Operand, k: _Operand, v: _Operand, g: _Operand, beta: _Operand, cu_seqlens: _Operand, do: _Operand, attributes: ops.KdaBwdAttributes, /) -> tuple[TensorAttributes, TensorAttributes, TensorAttributes, TensorAttributes, TensorAttributes, TensorAttributes | Any, TensorAttributes | Any, TensorAttributes | Any]:
        """Returns dq, dk, dv, dg, dbeta, d_initial_state, d_a_log, d_dt_bias. Kimi delta attention on packed tokens: the gradient of each input."""
    def kda_summary(self, k: _Operand, v: _Operand, g: _Operand, beta: _Operand, cu_seqlens: _Operand, attributes: ops.KdaSummaryAttributes, /) -> tuple[TensorAttributes, TensorAttributes | Any]:
        """Returns final_state, transition. Kimi delta attention on packed tokens: each sequence's final state and transition, for context parallelism."""
    def kda_summary_bwd(self, q: _Operand, k: _Operand, g: _Operand, beta: _Operand, cu_seqlens: _Operand, do: _Operand, attributes: ops.KdaSummaryBwdAttributes, /) -> tuple[TensorAttributes, TensorAttributes | Any]:
        """Returns d_initial_state, transition. Kimi delta attention on packed tokens: the gradient of each sequence's initial state, and its transposed transition."""
    def gdn2(self, q: _Operand, k: _Operand, v: _Operand, g: _Operand, beta: _Operand, w: _Operand, cu_seqlens: _Operand, attributes: ops.Gdn2Attributes, /) -> tuple[TensorAttributes, TensorAttributes | Any, TensorAttributes | Any, TensorAttributes | Any]:
        """Returns o, final_state, state_checkpoints, composed_initial_state. Gated DeltaNet 2 on packed tokens."""
    def gdn2_bwd(self, q: _Operand, k: _Operand, v: _Operand, g: _Operand, beta: _Operand, w: _Operand, cu_seqlens: _Operand, do: _Operand, attributes: ops.Gdn2BwdAttributes, /) -> tuple[TensorAttributes, TensorAttributes, TensorAttributes, TensorAttributes, TensorAttributes, TensorAttributes, TensorAttributes | Any, TensorAttributes | Any, TensorAttributes | Any]:
        """Returns dq, dk, dv, dg, dbeta, dw, d_initial_state, d_a_log, d_dt_bias. Gated DeltaNet 2 on packed tokens: the gradient of each input."""
    def gdn2_summary(self, k: _Operand, v: _Operand, g: _Operand, beta: _Operand, w: _Operand, cu_seqlens: _Operand, attributes: ops.Gdn2SummaryAttributes, /) -> tuple[TensorAttributes, TensorAttributes | Any]:
        """Returns final_state, transition. Gated DeltaNet 2 on packed tokens: each sequence's final state and transition, for context parallelism."""
    def gdn2_summary_bwd(self, q: _Operand, k: _Operand, g: _Operand, beta: _Operand, cu_seqlens: _Operand, do: _Operand, attributes: ops.Gdn2SummaryBwdAttributes, /) -> tuple[TensorAttributes, TensorAttributes | Any]:
        """Returns d_initial_state, transition. Gated DeltaNet 2 on packed tokens: the gradient of each sequence's initial state, and its transposed transition."""
    def gdp(self, q: _Operand, k: _Operand, v: _Operand, g: _Operand, beta: _Operand, cu_seqlens: _Operand, attributes: ops.GdpAttributes, /) -> tuple[TensorAttributes, TensorAttributes | Any, TensorAttributes | Any, TensorAttributes | Any]:
        """Returns o, final_state, state_checkpoints, composed_initial_state. Gated DeltaProduct on packed tokens."""
    def gdp_bwd(self, q: _Operand, k: _Operand, v: _Operand, g: _Operand, beta: _Operand, cu_seqlens: _Operand, do: _Operand, attributes: ops.GdpBwdAttributes, /) -> tuple[TensorAttributes, TensorAttributes, TensorAttributes, TensorAttributes, TensorAttributes, TensorAttributes | Any, TensorAttributes | Any, TensorAttributes | Any]:
        """Returns dq, dk, dv, dg, dbeta, d_initial_state, d_a_log, d_dt_bias. Gated DeltaProduct on packed tokens: the gradient of each input."""
    def gdp_summary(self, k: _Operand, v: _Operand, g: _Operand, beta: _Operand, cu_seqlens: _Operand, attributes: ops.GdpSummaryAttributes, /) -> tuple[TensorAttributes, TensorAttributes | Any]:
        """Returns final_state, transition. Gated DeltaProduct on packed tokens: each sequence's final state and transition, for context parallelism."""
    def gdp_summary_bwd(self, q: _Operand, k: _Operand, g: _Operand, beta: _Operand, cu_seqlens: _Operand, do: _Operand, attributes: ops.GdpSummaryBwdAttributes, /) -> tuple[TensorAttributes, TensorAttributes | Any]:
        """Returns d_initial_state, transition. Gated DeltaProduct on packed tokens: the gradient of each sequence's initial state, and its transposed transition."""
    def mamba2(self, q: _Operand, k: _Operand, v: _Operand, g: _Operand, a: _Operand, cu_seqlens: _Operand, attributes: ops.Mamba2Attributes, /) -> tuple[TensorAttributes, TensorAttributes | Any, TensorAttributes | Any, TensorAttributes | Any, TensorAttributes | Any]:
        """Returns o, final_state, state_checkpoints, o_pre, composed_initial_state. Mamba-2 on packed tokens."""
    def mamba2_bwd(self, q: _Operand, k: _Operand, v: _Operand, g: _Operand, a: _Operand, cu_seqlens: _Operand, do: _Operand, attributes: ops.Mamba2BwdAttributes, /) -> tuple[TensorAttributes, TensorAttributes, TensorAttributes, TensorAttributes, TensorAttributes, TensorAttributes | Any, TensorAttributes | Any, TensorAttributes | Any, TensorAttributes | Any]:
        """Returns dq, dk, dv, dg, da, d_initial_state, d_dt_bias, dd, dz. Mamba-2 on packed tokens: the gradient of each input."""
    def mamba2_summary(self, k: _Operand, v: _Operand, g: _Operand, a: _Operand, cu_seqlens: _Operand, attributes: ops.Mamba2SummaryAttributes, /) -> tuple[TensorAttributes, TensorAttributes | Any]:
        """Returns final_state, transition. Mamba-2 on packed tokens: each sequence's final state and transition, for context parallelism."""
    def mamba2_summary_bwd(self, q: _Operand, k: _Operand, g: _Operand, a: _Operand, cu_seqlens: _Operand, do: _Operand, attributes: ops.Mamba2SummaryBwdAttributes, /) -> tuple[TensorAttributes, TensorAttributes | Any]:
        """Returns d_initial_state, transition. Mamba-2 on packed tokens: the gradient of each sequence's initial state, and its transposed transition."""
    def matmul(self, a: _Operand, b: _Operand, attributes: ops.MatmulAttributes, /) -> TensorAttributes:
        """Returns c. An override gives each batch its own M, N or K; what lies outside its M x N is set to `padding`."""
    @overload
    def moe_grouped_matmul(self, token: _Operand, weight: _Operand, first_token_offset: _Operand, attributes: ops.MoeGroupedMatmulAttributes, /) -> TensorAttributes:
        """Returns output. GATHER reads row r from token_index[r]. SCATTER writes it to token_index[r] * top_k + token_ks[r]."""
    @overload
    def moe_grouped_matmul(self, token: _Operand, weight: _Operand, first_token_offset: _Operand, token_index: _Operand | None, attributes: ops.MoeGroupedMatmulAttributes, /) -> TensorAttributes:
        """Returns output. GATHER reads row r from token_index[r]. SCATTER writes it to token_index[r] * top_k + token_ks[r]."""
    @overload
    def moe_grouped_matmul(self, token: _Operand, weight: _Operand, first_token_offset: _Operand, token_index: _Operand | None, token_ks: _Operand | None, attributes: ops.MoeGroupedMatmulAttributes, /) -> TensorAttributes:
        """Returns output. GATHER reads row r from token_index[r]. SCATTER writes it to token_index[r] * top_k + token_ks[r]."""
    def moe_grouped_matmul_bwd(self, doutput: _Operand, token: _Operand, first_token_offset: _Operand, attributes: ops.MoeGroupedMatmulBwdAttributes, /) -> TensorAttributes:
        """Returns dweight. The weights' gradient. There is an expert for each offset, unless dweight's dims say otherwise."""
    def rmsnorm(self, x: _Operand, scale: _Operand, attributes: ops.RMSNormAttributes, /) -> tuple[TensorAttributes, TensorAttributes | Any]:
        """Returns y, inv_rms. Over the same axes as `layernorm`."""
    def rmsnorm_backward(self, dy: _Operand, x: _Operand, scale: _Operand, inv_rms: _Operand, attributes: ops.RMSNormBackwardAttributes, /) -> tuple[TensorAttributes, TensorAttributes, TensorAttributes | Any]:
        """Returns dx, dscale, dbias."""
    def layernorm(self, x: _Operand, scale: _Operand, bias: _Operand | None, attributes: ops.LayernormAttributes, /) -> tuple[TensorAttributes, TensorAttributes | Any, TensorAttributes | Any]:
        """Returns y, mean, inv_variance. Over the last `normalized_dim_count` axes or, if that is 0, the axes on which scale is not 1."""
    def layernorm_backward(self, dy: _Operand, x: _Operand, scale: _Operand, attributes: ops.LayernormBackwardAttributes, /) -> tuple[TensorAttributes, TensorAttributes, TensorAttributes]:
        """Returns dx, dscale, dbias."""
    def adalayernorm(self, x: _Operand, scale: _Operand, bias: _Operand | None, attributes: ops.AdaLayernormAttributes, /) -> tuple[TensorAttributes, TensorAttributes | Any, TensorAttributes | Any]:
        """Returns y, mean, inv_variance. A layer norm in which each batch entry may have a scale and a bias of its own."""
    def adalayernorm_backward(self, dy: _Operand, x: _Operand, scale: _Operand, attributes: ops.AdaLayernormBackwardAttributes, /) -> tuple[TensorAttributes, TensorAttributes, TensorAttributes]:
        """Returns dx, dscale, dbias."""
    def instancenorm(self, x: _Operand, scale: _Operand, bias: _Operand | None, attributes: ops.InstancenormAttributes, /) -> tuple[TensorAttributes, TensorAttributes | Any, TensorAttributes | Any]:
        """Returns y, mean, inv_variance. Over all axes but the batch and the channels."""
    def instancenorm_backward(self, dy: _Operand, x: _Operand, scale: _Operand, attributes: ops.InstancenormBackwardAttributes, /) -> tuple[TensorAttributes, TensorAttributes, TensorAttributes]:
        """Returns dx, dscale, dbias."""
    def batchnorm(self, x: _Operand, scale: _Operand, bias: _Operand, attributes: ops.BatchnormAttributes, /) -> tuple[TensorAttributes, TensorAttributes | Any, TensorAttributes | Any, TensorAttributes | Any, TensorAttributes | Any]:
        """Returns y, mean, inv_variance, next_running_mean, next_running_variance. Over all axes but the channels. The running variance is the unbiased one."""
    def batchnorm_backward(self, dy: _Operand, x: _Operand, scale: _Operand, attributes: ops.BatchnormBackwardAttributes, /) -> tuple[TensorAttributes, TensorAttributes, TensorAttributes]:
        """Returns dx, dscale, dbias."""
    def batchnorm_inference(self, x: _Operand, mean: _Operand, inv_variance: _Operand, scale: _Operand, bias: _Operand, attributes: ops.BatchnormInferenceAttributes, /) -> TensorAttributes:
        """Returns y."""
    def batchnorm_inference_variance_ext(self, x: _Operand, mean: _Operand, variance: _Operand, scale: _Operand, bias: _Operand, epsilon: _Operand, attributes: ops.BatchnormInferenceAttributesVarianceExt, /) -> TensorAttributes:
        """Returns y."""
    def genstats(self, x: _Operand, attributes: ops.GenstatsAttributes, /) -> tuple[TensorAttributes, TensorAttributes]:
        """Returns sum, sq_sum. Each channel's sum, and its sum of squares."""
    def bn_finalize(self, sum: _Operand, sq_sum: _Operand, scale: _Operand, bias: _Operand, epsilon: _Operand, accum_count: _Operand, attributes: ops.BnFinalizeAttributes, /) -> tuple[TensorAttributes, TensorAttributes, TensorAttributes, TensorAttributes, TensorAttributes | Any, TensorAttributes | Any]:
        """Returns eq_scale, eq_bias, mean, inv_variance, next_running_mean, next_running_variance. From the sums over `accum_count` elements to the batch norm y = eq_scale * x + eq_bias."""
    def dbn_weight(self, dy: _Operand, x: _Operand, mean: _Operand, inv_variance: _Operand, scale: _Operand, attributes: ops.DbnWeightAttributes, /) -> tuple[TensorAttributes, TensorAttributes, TensorAttributes, TensorAttributes, TensorAttributes]:
        """Returns dscale, dbias, eq_scale_dy, eq_scale_x, eq_bias. A batch norm's backward, short of its last step: dx = eq_scale_dy * dy + eq_scale_x * x + eq_bias."""
    def resample(self, x: _Operand, attributes: ops.ResampleFwdAttributes, /) -> tuple[TensorAttributes, TensorAttributes | Any]:
        """Returns y, index. `generate_index` asks a MAXPOOL for its index, and means nothing to the other modes."""
    @overload
    def resample_backward(self, dy: _Operand, attributes: ops.ResampleBwdAttributes, /) -> TensorAttributes:
        """Returns dx."""
    @overload
    def resample_backward(self, dy: _Operand, index: _Operand | None, attributes: ops.ResampleBwdAttributes, /) -> TensorAttributes:
        """Returns dx."""
    @overload
    def rng(self, attributes: ops.RngAttributes, /) -> TensorAttributes:
        """Returns y. An element depends on the seed, the offset and its row-major index. The tensor `seed` overrides `seed_value`."""
    @overload
    def rng(self, seed: _Operand | None, attributes: ops.RngAttributes, /) -> TensorAttributes:
        """Returns y. An element depends on the seed, the offset and its row-major index. The tensor `seed` overrides `seed_value`."""
    @overload
    def rng(self, seed: _Operand | None, offset: _Operand | None, attributes: ops.RngAttributes, /) -> TensorAttributes:
        """Returns y. An element depends on the seed, the offset and its row-major index. The tensor `seed` overrides `seed_value`."""
    def rope(self, x: _Operand, freqs: _Operand, attributes: ops.RopeAttributes, /) -> TensorAttributes:
        """Returns y. Rotates a segment of the last axis by the angles in freqs, and multiplies the whole by output_scale."""
    def rope_backward(self, dy: _Operand, freqs: _Operand, attributes: ops.RopeBackwardAttributes, /) -> TensorAttributes:
        """Returns dx."""
    def reshape(self, x: _Operand, attributes: ops.ReshapeAttributes, /) -> TensorAttributes:
        """Returns y. y's dims must be set. Its strides default to channels-last, as in cuDNN, which matters in VIEW_ONLY mode."""
    def transpose(self, x: _Operand, attributes: ops.TransposeAttributes, /) -> TensorAttributes:
        """Returns y. Axis i of y is axis `permutation[i]` of x."""
    def slice(self, x: _Operand, attributes: ops.SliceAttributes, /) -> TensorAttributes:
        """Returns y. x[start:stop:step] on the leading axes; the others are taken whole. A step that is left out is 1."""
    def concatenate(self, x: Iterable[TensorAttributes], attributes: ops.ConcatenateAttributes, /) -> TensorAttributes:
        """Returns y. The input at `in_place_index` may be bound to the very memory that it has within y."""
