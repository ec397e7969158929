"""Ready-made parts of `set_score_mod` callbacks. Each takes the graph and the scores, and returns new scores."""

import math
from typing import Any

from hipdnn_core import DataType, DiagonalAlignment, PointwiseAttributes, PointwiseMode, TensorAttributes

from .._attributes import DiagonalBandMask_attributes

Tensor = TensorAttributes


def get_negative_inf_value() -> float:
    return -math.inf


def bias(graph: Any, attention_score: Tensor, bias: Tensor) -> Tensor:
    return _apply(graph, "ADD", attention_score, bias)


def causal_mask(graph: Any, attention_score: Tensor) -> Tensor:
    return sliding_window_mask(graph, attention_score, DiagonalAlignment.TOP_LEFT, None, 0, 0, 0, None, None)


def causal_mask_bottom_right(
    graph: Any, attention_score: Tensor, s_q: int, s_kv: int, seq_len_q: Tensor | None, seq_len_kv: Tensor | None
) -> Tensor:
    alignment = DiagonalAlignment.BOTTOM_RIGHT
    return sliding_window_mask(graph, attention_score, alignment, None, 0, s_q, s_kv, seq_len_q, seq_len_kv)


def padding_mask(graph: Any, attention_score: Tensor, seq_len_kv: Tensor, seq_len_q: Tensor) -> Tensor:
    pairs = zip(_indices(graph, attention_score), (seq_len_q, seq_len_kv))
    inside = [_apply(graph, "CMP_LT", *pair, dtype=DataType.BOOLEAN) for pair in pairs]
    kept = _apply(graph, "LOGICAL_AND", *inside, dtype=DataType.BOOLEAN)
    return _apply(graph, "BINARY_SELECT", attention_score, Tensor(-math.inf), kept)


def sliding_window_mask(
    graph: Any,
    attention_score: Tensor,
    diagonal_alignment: DiagonalAlignment,
    left_bound: int | None,
    right_bound: int | None,
    s_q: int,
    s_kv: int,
    s_q_ptr: Tensor | None,
    s_kv_ptr: Tensor | None,
) -> Tensor:
    """The band of `SDPA_attributes`. The lengths matter only at BOTTOM_RIGHT; a tensor overrides its number."""
    at_bottom = diagonal_alignment == DiagonalAlignment.BOTTOM_RIGHT
    lengths = (s_q_ptr or Tensor(s_q), s_kv_ptr or Tensor(s_kv)) if at_bottom else (None, None)
    hidden, attributes = Tensor(-math.inf), DiagonalBandMask_attributes()
    if left_bound is not None:
        bounds: tuple[Tensor | None, ...] = Tensor(left_bound), None
        attention_score = graph.diagonal_band_mask(attention_score, hidden, *lengths, *bounds, attributes)
    if right_bound is not None:
        bounds, attributes = (None, Tensor(right_bound)), attributes.set_comparison_mode(PointwiseMode.CMP_GE)
        attention_score = graph.diagonal_band_mask(attention_score, hidden, *lengths, *bounds, attributes)
    return attention_score


class Softcap:
    """cap * tanh(score / cap). In a backward graph, give `forward` as score_mod and `backward` as score_mod_bprop."""

    def forward(self, graph: Any, attention_score: Tensor, soft_cap_scalar: Tensor) -> Tensor:
        self._scaled = _apply(graph, "DIV", attention_score, soft_cap_scalar)
        return _apply(graph, "MUL", _apply(graph, "TANH_FWD", self._scaled), soft_cap_scalar)

    def backward(self, graph: Any, attention_score: Tensor, soft_cap_scalar: Tensor) -> Tensor:
        """The cap's two factors cancel."""
        return _apply(graph, "TANH_BWD", attention_score, self._scaled)


def _apply(
    graph: Any, mode: str, *operands: Tensor, dtype: DataType = DataType.NOT_SET, axis: int | None = None
) -> Tensor:
    attributes = PointwiseAttributes().set_mode(PointwiseMode[mode]).set_axis(axis).set_compute_data_type(dtype)
    return graph.pointwise(*operands, attributes).set_data_type(dtype)


def _indices(graph: Any, scores: Tensor) -> list[Tensor]:
    """Each score's row and column."""
    return [_apply(graph, "GEN_INDEX", scores, dtype=DataType.INT32, axis=axis) for axis in (2, 3)]
