"""The attribute classes that mean something else in cuDNN than in hipDNN, or that only cuDNN has."""

from dataclasses import replace
from typing import Self

import hipdnn_core
from hipdnn_core import DataType, DiagonalAlignment, OpAttributes, PointwiseMode
from hipdnn_core.internal import ATTRIBUTE_CLASSES


class _CausalAsBand(OpAttributes):
    """In cuDNN these two are short for the band's setters, so a later call of those overrides them."""

    def set_causal_mask(self, value: bool | None) -> Self:
        return self._set(diagonal_alignment=DiagonalAlignment.TOP_LEFT, right_bound=0) if value else self

    def set_causal_mask_bottom_right(self, value: bool | None) -> Self:
        return self._set(diagonal_alignment=DiagonalAlignment.BOTTOM_RIGHT, right_bound=0) if value else self

    def has_causal_like_masking(self) -> bool:
        return self._get("right_bound") is not None

    def has_causal_mask_bottom_right(self) -> bool:
        return self.has_causal_like_masking() and self._get("diagonal_alignment") == DiagonalAlignment.BOTTOM_RIGHT

    def has_sliding_window(self) -> bool:
        return self._get("left_bound") is not None

    def has_bias(self) -> bool:
        return self._get("attn_mask") is not None

    def has_sink_token(self) -> bool:
        return self._get("sink_token") is not None


class SDPA_attributes(_CausalAsBand, hipdnn_core.SdpaAttributes):
    def set_is_inference(self, value: bool) -> Self:
        return self._set(generate_stats=not value)

    def _set_mma_core_mode(self, value: DataType) -> Self:
        return self._set(mma_core_mode=value)


class SDPA_backward_attributes(_CausalAsBand, hipdnn_core.SdpaBackwardAttributes):
    pass


class Resample_attributes(hipdnn_core.ResampleFwdAttributes):
    api = replace(hipdnn_core.ResampleFwdAttributes.api, output_types={"index": DataType.INT8})

    def set_is_inference(self, value: bool) -> Self:
        return self._set(generate_index=not value)


class Rmsnorm_backward_attributes(hipdnn_core.RMSNormBackwardAttributes):
    _computes_dbias = True
    has_dbias = hipdnn_core.RMSNormBackwardAttributes.set_compute_dbias


class _PositionTable(OpAttributes):
    """cuDNN's freqs have a row for each position."""

    def __init__(self) -> None:
        super().__init__()
        self._set(position_table=True)


class RoPE_attributes(_PositionTable, hipdnn_core.RopeAttributes):
    pass


class RoPE_backward_attributes(_PositionTable, hipdnn_core.RopeBackwardAttributes):
    pass


class DiagonalBandMask_attributes(hipdnn_core.PointwiseAttributes):
    """The attributes of the comparison among the pointwise ops that the mask consists of."""

    def __init__(self) -> None:
        super().__init__()
        self._set(operation=PointwiseMode.CMP_GT)

    def set_comparison_mode(self, value: PointwiseMode) -> Self:
        return self.set_operation(value)

    def get_comparison_mode(self) -> PointwiseMode:
        return self.get_operation()


def classes_by_name() -> dict[str, type[OpAttributes]]:
    """Each op's class under cuDNN's names for it: this module's class of that name, or else the native one."""
    classes: dict[str, type[OpAttributes]] = {}
    for op, native in ATTRIBUTE_CLASSES.items():
        names = (native.api.cudnn_names or f"{op.capitalize()}_attributes").split()
        classes |= dict.fromkeys(names, globals().get(names[0], native))
    return classes
