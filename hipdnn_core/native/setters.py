"""The setters of hipDNN and cuDNN that do more than set one port or option. An op that has none needs nothing here."""

from collections.abc import Iterable, Sequence
from copy import copy
from fractions import Fraction
from operator import index
from typing import Any, Self

from ..graph.model import GraphModel
from ..graph.node import Node
from ..graph.tensor import TensorAttributes as Tensor
from ..ops.score_mod import ScoreMod, traced_score_mods
from .op_attributes import OpAttributes


class Convolution(OpAttributes):
    def set_padding(self, padding: Sequence[int]) -> Self:
        return self._set(pre_padding=padding, post_padding=padding)


class Resample(OpAttributes):
    """The window, the stride and the paddings may hold `fractions.Fraction`s."""

    def _set(self, **values: Any) -> Self:
        for key, lengths in list(values.items()):
            if f"{key}_denominator" in self.op.attrs and lengths is not None:
                parts = [length if isinstance(length, Fraction) else index(length) for length in lengths]
                below = [part.denominator for part in parts]
                values[key] = [part.numerator for part in parts]
                values[f"{key}_denominator"] = below if set(below) - {1} else None
        return super()._set(**values)


class RunningStats(OpAttributes):
    def set_previous_running_stats(self, mean: Tensor, variance: Tensor, momentum: Tensor | float) -> Self:
        return self._set(prev_running_mean=mean, prev_running_variance=variance, momentum=momentum)


class SavedStats(OpAttributes):
    def set_saved_mean_and_inv_variance(self, mean: Tensor, inv_variance: Tensor) -> Self:
        return self._set(mean=mean, inv_variance=inv_variance)


class RmsnormBackward(OpAttributes):
    _computes_dbias = False

    def set_compute_dbias(self, value: bool) -> Self:
        self._computes_dbias = bool(value)
        return self

    def _default_outputs(self) -> Iterable[str]:
        return ["dbias"] * self._computes_dbias


class Attention(OpAttributes):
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
        with traced_score_mods(model, graph, self._values, self._score_mod, self._score_mod_bprop) as ports:
            return OpAttributes._add_to(copy(self)._set(**ports), model, graph, also)


class AttentionBackward(Attention):
    def set_score_mod_bprop(self, callback: ScoreMod | None) -> Self:
        self._score_mod_bprop = callback
        return self


class Dequantize(OpAttributes):
    def set_block_size(self, value: int | Sequence[int], idx: int = 0) -> Self:
        """Takes all the sizes, or the one at `idx`; those before it that were not given are 1."""
        if isinstance(value, Iterable):
            return self._set(block_size=value)
        sizes = self._get("block_size") or []
        sizes += [1] * (idx + 1 - len(sizes))
        sizes[idx] = value
        return self._set(block_size=sizes)


class Rng(OpAttributes):
    def set_seed(self, seed: Tensor | int | None) -> Self:
        return self._set(seed=seed) if isinstance(seed, Tensor) else self._set(seed_value=seed)


class Reshape(OpAttributes):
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


class Slice(OpAttributes):
    def set_slices(self, slices: Sequence[tuple[int, int]]) -> Self:
        """A start and a stop for each axis."""
        return self._set(starts=[start for start, _ in slices], stops=[stop for _, stop in slices])


BASES: dict[str, type[OpAttributes]] = {
    "conv_fprop": Convolution,
    "conv_dgrad": Convolution,
    "conv_wgrad": Convolution,
    "resample": Resample,
    "resample_backward": Resample,
    "batchnorm": RunningStats,
    "bn_finalize": RunningStats,
    "layernorm_backward": SavedStats,
    "adalayernorm_backward": SavedStats,
    "instancenorm_backward": SavedStats,
    "batchnorm_backward": SavedStats,
    "rmsnorm_backward": RmsnormBackward,
    "sdpa": Attention,
    "sdpa_backward": AttentionBackward,
    "block_scale_dequantize": Dequantize,
    "rng": Rng,
    "reshape": Reshape,
    "slice": Slice,
}
"""The base of each op's attributes class."""
