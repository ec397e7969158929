"""What the attention methods share: NVIDIA's several spellings of each option, turned into the core's arguments."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from hipdnn_core import OPS, DataType, TensorAttributes, packed_strides
from hipdnn_core.internal import traced_score_mods

from .. import enums
from ..errors import InvalidValueError
from ..tensors import TypeLike, core_type, tensor
from .base import OpFamily, OutDims

Arguments = dict[str, Any]
Scale = float | tensor | None
Dropout = Sequence[Any] | None
"""(probability, seed, offset), or the caller's own (mask, scale); in backward (mask, scale, 1 / scale)."""
ScoreMod = Callable[[Any, tensor], tensor]
"""Takes the graph and the scores, and returns what its pointwise ops make of them."""

_NAMES = {name.lower(): name for name in "Stats Amax_S Amax_O dQ dK dV Amax_dQ Amax_dK Amax_dV Amax_dP".split()}  # noqa: SIM905
"""NVIDIA's names for the outputs, by which callers of `cudnn.Graph` find them."""


def wants_stats(generate_stats: bool | None, is_inference: bool | None = None) -> bool:
    if generate_stats is not None and is_inference is not None:
        raise RuntimeError("only one of generate_stats and is_inference may be set")
    return bool(generate_stats) if is_inference is None else not is_inference


def scaling(attn_scale: Scale, prefolded: bool = False, softmax_precision: TypeLike = None) -> Arguments:
    """`softmax_precision` is the least that the caller accepts; our softmax is always float32."""
    if core_type(softmax_precision) not in (DataType.NOT_SET, DataType.FLOAT, DataType.HALF):
        raise ValueError(f"softmax_precision must be FLOAT or HALF, not {softmax_precision}")
    if prefolded and attn_scale is not None:
        raise ValueError("attn_scale_prefolded says that Q already holds the scale, so attn_scale must not be set")
    if prefolded:  # Q was multiplied by attn_scale * log2(e)
        return {"attn_scale_value": math.log(2)}
    return {"scale" if isinstance(attn_scale, TensorAttributes) else "attn_scale_value": attn_scale}


def band(
    causal: bool,
    causal_bottom_right: bool,
    alignment: enums.diagonal_alignment,
    left: int | None,
    right: int | None,
    window: int | None = None,
) -> Arguments:
    if causal and causal_bottom_right:
        raise RuntimeError("use_causal_mask and use_causal_mask_bottom_right cannot both be true")
    if left is not None and window not in (None, left):
        raise RuntimeError(f"the sliding window and the left bound are one option, but are {window} and {left}")
    if causal or causal_bottom_right:
        if right:
            raise RuntimeError(f"a causal mask has the right bound 0, not {right}")
        right, alignment = 0, enums.diagonal_alignment.TOP_LEFT if causal else enums.diagonal_alignment.BOTTOM_RIGHT
    left = window if left is None else left
    if -1 in (left, right):  # which is hipDNN's way to say None
        raise InvalidValueError(f"the left bound must be at least 1 and the right at least 0: {left}, {right}")
    return {"left_bound": left, "right_bound": right, "diagonal_alignment": alignment}


def dropping(dropout: Dropout, backward: bool = False) -> Arguments:
    if dropout is None:
        return {}
    own_mask = ("dropout_mask", "dropout_scale", "dropout_scale_inv")[: 3 if backward else 2]
    if isinstance(dropout, tuple | list) and len(dropout) in (2, 3):
        if isinstance(dropout[0], TensorAttributes):
            return dict(zip(own_mask, dropout))
        if len(dropout) == 3:
            return dict(zip(("dropout_probability", "seed", "offset"), dropout))
    raise RuntimeError(f"dropout must be (probability, seed, offset) or ({', '.join(own_mask)})")


class AttentionNodes(OpFamily):
    def _attention(
        self,
        op: str,
        name: str,
        compute_type: TypeLike,
        made: Sequence[str],
        given: Mapping[str, tensor | None],
        score_mod: ScoreMod | None = None,
        score_mod_bprop: ScoreMod | None = None,
        out_dims: OutDims = None,
        **arguments: Any,
    ) -> dict[str, Any]:
        """Add a node with the float outputs `made` and the caller's outputs `given`, after its callbacks' nodes."""
        wanted = {**dict.fromkeys(made), **{port: output for port, output in given.items() if output is not None}}
        arrays: dict[tensor, Any] = {}
        arguments |= {port: self._as_tensor(arguments[port], arrays) for port in arguments.keys() & OPS[op].inputs}
        with traced_score_mods(self._program.model, self, arguments, score_mod, score_mod_bprop, name, tensor) as ports:
            outputs = self._add(op, name, compute_type, wanted, out_dims, **arguments, **ports)
        self._bound |= arrays
        for port, result in outputs.items():
            if result.dims and not (result.strides or given.get(port)):  # from out_dims, which 1.35 makes row-major
                result.strides = packed_strides(result.dims)
        for port in made:
            outputs[port].dtype = DataType.FLOAT
        for port in outputs.keys() & _NAMES:
            outputs[port].name = outputs[port].name.removesuffix(port.upper()) + _NAMES[port]
        return {"stats": None, **outputs}
