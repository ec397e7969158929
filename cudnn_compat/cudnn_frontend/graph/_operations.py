"""The node methods that cuDNN has beyond the native ones."""

from collections.abc import Callable
from copy import copy
from types import MappingProxyType
from typing import Any

import numpy as np

import hipdnn_core
from hipdnn_core import DataType, PointwiseMode, SdpaAttributes, SdpaBackwardAttributes, TensorAttributes
from hipdnn_core.internal import operation

from ._attributes import DiagonalBandMask_attributes
from .attn.score_modifiers import _apply, _indices

Tensor = TensorAttributes
Operand = Tensor | float | np.generic

_fp8 = operation(
    SdpaAttributes,
    "q k v descale_q descale_k descale_v descale_s scale_s scale_o",
    "o stats amax_s amax_o",
    also="amax_s amax_o",
)
_mxfp8 = operation(SdpaAttributes, "q k v descale_q descale_k descale_v", "o stats amax_o", also="amax_o")
_fp8_backward = operation(
    SdpaBackwardAttributes,
    """q k v o do stats descale_q descale_k descale_v descale_o descale_do descale_s descale_dp
    scale_s scale_dq scale_dk scale_dv scale_dp""",
    "dq dk dv amax_dq amax_dk amax_dv amax_dp",
    also="amax_dq amax_dk amax_dv amax_dp",
)
_mxfp8_backward = operation(
    SdpaBackwardAttributes,
    """q q_t k k_t v o do_f16 do do_t stats
    descale_q descale_q_t descale_k descale_k_t descale_v descale_do descale_do_t""",
    "dq dk dv amax_dq amax_dk amax_dv",
    also="amax_dq amax_dk amax_dv",
)
_MXFP8_ARGUMENTS, _MXFP8_BACKWARD_ARGUMENTS = 7, 18


class Operations(hipdnn_core.Graph):
    _default_options = MappingProxyType({"relu_excludes_upper_clip": True})

    def sdpa(self, q: Operand, k: Operand, v: Operand, attributes: SdpaAttributes, /) -> tuple[Tensor, Tensor | Any]:
        """Returns (O, stats)."""
        return self._attention(hipdnn_core.Graph.sdpa, DataType.HALF, (q, k, v, attributes))

    def sdpa_fp8(self, *arguments: Any) -> Any:
        """Takes q, k, v, their three descales, then descale_s, scale_s and scale_o, and the attributes.

        Returns (O, stats, amax_S, amax_O). MXFP8 goes without the last three scales, and has no amax_S.
        """
        return self._attention(_mxfp8 if len(arguments) == _MXFP8_ARGUMENTS else _fp8, DataType.FP8_E4M3, arguments)

    def sdpa_fp8_backward(self, *arguments: Any) -> Any:
        """Takes cuDNN's 18 tensors for fp8 or its 17 for MXFP8, and the attributes. Returns dQ, dK, dV and amaxes."""
        return (_mxfp8_backward if len(arguments) == _MXFP8_BACKWARD_ARGUMENTS else _fp8_backward)(self, *arguments)

    scaled_dot_product_flash_attention = sdpa
    scaled_dot_product_flash_attention_backward = hipdnn_core.Graph.sdpa_backward

    def rope(self, x: Operand, freqs: Operand, attributes: hipdnn_core.RopeAttributes, /) -> Tensor:
        """The result is an output unless it is then made virtual."""
        return super().rope(x, freqs, attributes).set_output(True)

    def rope_backward(self, dy: Operand, freqs: Operand, attributes: hipdnn_core.RopeBackwardAttributes, /) -> Tensor:
        """The result is an output unless it is then made virtual."""
        return super().rope_backward(dy, freqs, attributes).set_output(True)

    def diagonal_band_mask(
        self,
        x: Tensor,
        b: Tensor,
        seq_len_q: Tensor | None,
        seq_len_kv: Tensor | None,
        left_bound: Tensor | None,
        shift_right_bound: Tensor | None,
        attributes: DiagonalBandMask_attributes,
    ) -> Tensor:
        """x where a comparison holds, else b. With d = row + seq_len_kv - seq_len_q, and 0 for what is None, it
        compares column + left_bound to d or, without a left bound, d + shift_right_bound to column.
        """
        if left_bound and shift_right_bound:
            raise ValueError("diagonal_band_mask takes a left_bound or a shift_right_bound, not both")
        diagonal, column = _indices(self, x)
        for mode, term in (("ADD", seq_len_kv), ("SUB", seq_len_q), ("ADD", shift_right_bound)):
            diagonal = _apply(self, mode, diagonal, term, dtype=DataType.INT32) if term else diagonal
        if left_bound:
            sides = _apply(self, "ADD", column, left_bound, dtype=DataType.INT32), diagonal
        else:
            sides = diagonal, column
        kept = _apply(self, attributes.get_comparison_mode().name, *sides, dtype=DataType.BOOLEAN)
        return self.pointwise(x, b, kept, copy(attributes).set_mode(PointwiseMode.BINARY_SELECT))

    def _attention(self, add: Callable[..., Any], mma_core_mode: DataType, arguments: tuple[Any, ...]) -> Any:
        if arguments and isinstance(arguments[-1], SdpaAttributes) and not arguments[-1].get_mma_core_mode():
            arguments = *arguments[:-1], copy(arguments[-1]).set_mma_core_mode(mma_core_mode)
        return add(self, *arguments)
