"""Attention keywords of 1.35 that are other ops around the attention node, or inside its `score_mod`."""

import math
from operator import index
from typing import Any

from hipdnn_core import DataType
from hipdnn_core.internal import data_type_of

from .. import enums
from ..errors import cudnnGraphNotSupportedError
from ..tensors import tensor
from .attention_arguments import Arguments, ScoreMod

_FLOAT, _INT32, _BOOLEAN = enums.data_type.FLOAT, enums.data_type.INT32, enums.data_type.BOOLEAN
_NVFP4_BLOCK = 16


def with_kv_mask(
    graph: Any, mask: tensor, bias: tensor | None, score_mod: ScoreMod | None
) -> tuple[tensor | None, ScoreMod | None]:
    """The bias and the callback that apply the mask too. A hidden key's score is replaced, so it may be NaN."""
    dtype = mask.dtype if isinstance(mask, tensor) else data_type_of(mask.dtype)
    if dtype == DataType.BOOLEAN:
        return bias, lambda graph, score: _hidden_unless(graph, score_mod(graph, score) if score_mod else score, mask)
    if dtype and dtype.is_integer:
        raise ValueError(f"kv_mask is of type {dtype.name}; it must be BOOLEAN, or a float to add to the scores")
    return mask if bias is None else graph.add(bias, mask, _FLOAT).set_data_type(_FLOAT), score_mod


def hiding_own_block(block: int | None, band: Arguments) -> ScoreMod | None:
    """A callback under which query i sees only the keys below `block * (i // block)`."""
    if not block:
        return None
    if index(block) < 0 or band["right_bound"] != 0:
        raise ValueError(f"causal_exclude_own_block is {block}; it must be positive, and needs a causal mask")
    if band["diagonal_alignment"] is not enums.diagonal_alignment.TOP_LEFT:
        raise cudnnGraphNotSupportedError("causal_exclude_own_block needs the diagonal alignment TOP_LEFT")

    def hide(graph: Any, score: tensor) -> tensor:
        row, column = (graph.gen_index(score, axis, _INT32).set_data_type(_INT32) for axis in (2, 3))
        within = graph.mod(row, tensor(index(block)), _INT32).set_data_type(_INT32)
        start = graph.sub(row, within, _INT32).set_data_type(_INT32)
        return _hidden_unless(graph, score, graph.cmp_lt(column, start, _INT32).set_data_type(_BOOLEAN))

    return hide


def widened(
    graph: Any, port: str, values: tensor, descale: tensor | float | None, block_descale: tensor | None
) -> Arguments:
    """The core's arguments for K or V. It applies a scale for the tensor itself; finer ones are nodes before it."""
    if block_descale is not None:
        values = graph.block_scale_dequantize(values, block_descale, [_NVFP4_BLOCK], compute_data_type=_FLOAT)
        values.set_data_type(enums.data_type.BFLOAT16)  # which holds an FP4 value times an E4M3 scale exactly
    if isinstance(descale, tensor) and math.prod(descale.get_dim()) > 1:
        return {port: graph.mul(values, descale, _FLOAT).set_data_type(_FLOAT)}
    return {port: values, f"descale_{port}": tensor(float(descale)) if isinstance(descale, float | int) else descale}


def _hidden_unless(graph: Any, score: tensor, shown: tensor) -> tensor:
    selected: tensor = graph.binary_select(score, tensor(-math.inf), shown, _FLOAT)
    return selected.set_data_type(_FLOAT)
