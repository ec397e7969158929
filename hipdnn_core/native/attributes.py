"""One class for each op, under hipDNN's name where it has one. Only what a declaration cannot tell is written here."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from fractions import Fraction
from operator import index
from typing import Any, ClassVar, Self

from ..graph.model import GraphModel
from ..graph.node import Node
from ..graph.tensor import TensorAttributes
from ..graph.types import DataType
from ..ops import OPS
from ..ops.norms import NormFwdPhase
from ..ops.resample import ResampleMode
from .op_attributes import OpAttributes

Tensor = TensorAttributes
ScoreMod = Callable[[Any, Tensor], Tensor]
"""Takes the graph and the scores, and returns what its pointwise ops make of them."""


class PointwiseAttributes(
    OpAttributes, op="pointwise", mode="operation", input_0="in_0", input_1="in_1", input_2="in_2", output_0="out_0"
):
    pass


class MatmulAttributes(OpAttributes, op="matmul"):
    pass


class ReductionAttributes(OpAttributes, op="reduction", x="in", y="out"):
    pass


class SoftmaxAttributes(OpAttributes, op="softmax"):
    def _wanted(self) -> Iterable[str]:
        return ()


class _Convolution(OpAttributes, convolution_mode="conv_mode"):
    def set_padding(self, padding: Sequence[int]) -> Self:
        return self._set(pre_padding=padding, post_padding=padding)


class ConvolutionFpropAttributes(_Convolution, op="conv_fprop"):
    pass


class ConvolutionDgradAttributes(_Convolution, op="conv_dgrad"):
    pass


class ConvolutionWgradAttributes(_Convolution, op="conv_wgrad"):
    pass


ConvFpropAttributes = ConvolutionFpropAttributes
ConvDgradAttributes = ConvolutionDgradAttributes
ConvWgradAttributes = ConvolutionWgradAttributes


class CausalConv1dAttributes(OpAttributes, op="causal_conv1d"):
    pass


class CausalConv1dBackwardAttributes(OpAttributes, op="causal_conv1d_backward"):
    def _wanted(self) -> Iterable[str]:
        return ["dbias"] * ("bias" in self._values)


class _Resample(OpAttributes, resampling_mode="resample_mode"):
    """The window, the stride and the paddings may hold `fractions.Fraction`s."""

    def _set(self, **values: Any) -> Self:
        for key, lengths in list(values.items()):
            if f"{key}_denominator" in self.op.attrs and lengths is not None:
                parts = [length if isinstance(length, Fraction) else index(length) for length in lengths]
                below = [part.denominator for part in parts]
                values[key] = [part.numerator for part in parts]
                values[f"{key}_denominator"] = below if set(below) - {1} else None
        return super()._set(**values)


class ResampleFwdAttributes(_Resample, op="resample"):
    _output_types: ClassVar = {"index": DataType.INT32}

    def _wanted(self) -> Iterable[str]:
        return ["index"] * bool(self.get_generate_index() and self.get_resample_mode() == ResampleMode.MAXPOOL)


class ResampleBwdAttributes(_Resample, op="resample_backward"):
    pass


class _PhasedNorm(OpAttributes):
    def _wanted(self) -> Iterable[str]:
        return self.op.outputs if self.get_forward_phase() == NormFwdPhase.TRAINING else ()


class _RunningStats(OpAttributes):
    def set_previous_running_stats(self, mean: Tensor, variance: Tensor, momentum: Tensor | float) -> Self:
        return self._set(prev_running_mean=mean, prev_running_variance=variance, momentum=momentum)

    def _wanted(self) -> Iterable[str]:
        return [port for port in self.op.outputs if "running" not in port or "momentum" in self._values]


class _SavedStats(OpAttributes):
    def set_saved_mean_and_inv_variance(self, mean: Tensor, inv_variance: Tensor) -> Self:
        return self._set(mean=mean, inv_variance=inv_variance)


class RMSNormAttributes(_PhasedNorm, op="rmsnorm"):
    pass


class RMSNormBackwardAttributes(OpAttributes, op="rmsnorm_backward"):
    _computes_dbias = False

    def set_compute_dbias(self, value: bool) -> Self:
        self._computes_dbias = bool(value)
        return self

    def _wanted(self) -> Iterable[str]:
        return ["dbias"] * self._computes_dbias


class LayernormAttributes(_PhasedNorm, op="layernorm"):
    pass


class LayernormBackwardAttributes(_SavedStats, op="layernorm_backward"):
    pass


class AdaLayernormAttributes(_PhasedNorm, op="adalayernorm"):
    pass


class AdaLayernormBackwardAttributes(_SavedStats, op="adalayernorm_backward"):
    pass


class InstancenormAttributes(_PhasedNorm, op="instancenorm"):
    pass


class InstancenormBackwardAttributes(_SavedStats, op="instancenorm_backward"):
    pass


class BatchnormAttributes(_RunningStats, op="batchnorm"):
    pass


class BatchnormBackwardAttributes(_SavedStats, op="batchnorm_backward"):
    pass


class BatchnormInferenceAttributes(OpAttributes, op="batchnorm_inference"):
    pass


class BatchnormInferenceAttributesVarianceExt(OpAttributes, op="batchnorm_inference_variance_ext"):
    pass


class GenstatsAttributes(OpAttributes, op="genstats"):
    pass


class BnFinalizeAttributes(_RunningStats, op="bn_finalize"):
    pass


class DbnWeightAttributes(OpAttributes, op="dbn_weight"):
    pass


class _Attention(
    OpAttributes,
    bias="attn_mask",
    diagonal_band_left_bound="left_bound",
    diagonal_band_right_bound="right_bound",
    sliding_window_length="left_bound",
):
    _output_types: ClassVar = {
        port: DataType.FLOAT
        for op in ("sdpa", "sdpa_backward")
        for port in OPS[op].outputs
        if port.startswith(("stats", "amax_"))
    }
    _score_mod: ScoreMod | None = None
    _score_mod_bprop: ScoreMod | None = None

    def set_attn_scale(self, scale: Tensor | float) -> Self:
        is_tensor = isinstance(scale, Tensor)
        return self._set(scale=scale if is_tensor else None, attn_scale_value=None if is_tensor else scale)

    def set_dropout(self, first: float | Tensor, second: Tensor, third: Tensor | None = None) -> Self:
        """Takes (probability, seed, offset), or one's own (mask, scale), which in backward has 1 / scale as well."""
        if not isinstance(first, Tensor):
            return self._set(dropout_probability=first, seed=second, offset=third)
        inverse = {} if third is None else {"dropout_scale_inv": third}
        return self._set(dropout_mask=first, dropout_scale=second, **inverse)

    def set_score_mod(self, callback: ScoreMod | None) -> Self:
        self._score_mod = callback
        return self

    def _add_to(self, model: GraphModel, graph: Any, also: Iterable[str]) -> Node:
        """The callbacks' nodes go first."""
        score_op, before, complete = OPS["attention_score"], len(model.nodes), copy(self)
        sizes = {key: self._values.get(key) for key in (*score_op.inputs, *score_op.attrs)}
        try:
            for port, callback in (("score", self._score_mod), ("dscore", self._score_mod_bprop)):
                if callback is not None:
                    score = model.add(score_op, sizes)["score"]
                    complete._set(**{port: score, f"modified_{port}": callback(graph, score)})
            return OpAttributes._add_to(complete, model, graph, also)
        except BaseException:
            del model.nodes[before:]
            raise


class SdpaAttributes(
    _Attention,
    op="sdpa",
    logit_max="max",
    score_sum_exp="sum_exp",
    paged_attention_k_table="page_table_k",
    paged_attention_v_table="page_table_v",
    paged_attention_max_seq_len_kv="max_seq_len_kv",
):
    def _wanted(self) -> Iterable[str]:
        return ["stats"] * bool(self.get_generate_stats())


class SdpaBackwardAttributes(_Attention, op="sdpa_backward", deterministic_algorithm="is_deterministic_algorithm"):
    def set_score_mod_bprop(self, callback: ScoreMod | None) -> Self:
        self._score_mod_bprop = callback
        return self

    def _wanted(self) -> Iterable[str]:
        return ()


class BlockScaleQuantizeAttributes(OpAttributes, op="block_scale_quantize"):
    pass


class BlockScaleDequantizeAttributes(OpAttributes, op="block_scale_dequantize"):
    def set_block_size(self, value: int | Sequence[int], idx: int = 0) -> Self:
        """Takes all the sizes, or the one at `idx`; those before it that were not given are 1."""
        if isinstance(value, Iterable):
            return self._set(block_size=value)
        sizes = self.get_block_size() or []
        sizes += [1] * (idx + 1 - len(sizes))
        sizes[idx] = value
        return self._set(block_size=sizes)


class MoeGroupedMatmulAttributes(OpAttributes, op="moe_grouped_matmul"):
    pass


class MoeGroupedMatmulBwdAttributes(OpAttributes, op="moe_grouped_matmul_bwd"):
    pass


class RopeAttributes(OpAttributes, op="rope"):
    pass


class RopeBackwardAttributes(OpAttributes, op="rope_backward"):
    pass


class RngAttributes(OpAttributes, op="rng"):
    def set_seed(self, seed: Tensor | int | None) -> Self:
        return self._set(seed=seed) if isinstance(seed, Tensor) else self._set(seed_value=seed)


class ReshapeAttributes(OpAttributes, op="reshape"):
    """`set_dim` and `set_stride` describe the result, as the same calls on it would."""

    _dims: tuple[int, ...] = ()
    _strides: tuple[int, ...] = ()

    def set_dim(self, dim: Iterable[int]) -> Self:
        self._dims = tuple(map(index, dim))
        return self

    def get_dim(self) -> list[int]:
        return list(self._dims)

    def set_stride(self, stride: Iterable[int]) -> Self:
        self._strides = tuple(map(index, stride))
        return self

    def get_stride(self) -> list[int]:
        return list(self._strides)

    def _add_to(self, model: GraphModel, graph: Any, also: Iterable[str]) -> Node:
        node = super()._add_to(model, graph, also)
        node["y"].set_dim(node["y"].dims or self._dims).set_stride(node["y"].strides or self._strides)
        return node


class TransposeAttributes(OpAttributes, op="transpose"):
    pass


class SliceAttributes(OpAttributes, op="slice", strides="steps"):
    def set_slices(self, slices: Sequence[tuple[int, int]]) -> Self:
        """A start and a stop for each axis."""
        return self._set(starts=[start for start, _ in slices], stops=[stop for _, stop in slices])


class ConcatenateAttributes(OpAttributes, op="concatenate"):
    pass
