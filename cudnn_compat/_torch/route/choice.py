"""The choice of attention's backend. Torch makes it in C++, where on ROCm and on the CPU it is never cuDNN."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor
from torch.backends.cuda import SDPAParams, can_use_efficient_attention, can_use_flash_attention
from torch.nn.attention import SDPBackend

from .. import private
from ..attention import CAUSAL, FULL, Options, attend, four_dims
from .eager import launch_forward
from .support import refusal, score_dims

MATH = int(SDPBackend.MATH)
FLASH = int(SDPBackend.FLASH_ATTENTION)
EFFICIENT = int(SDPBackend.EFFICIENT_ATTENTION)
CUDNN = int(SDPBackend.CUDNN_ATTENTION)
OVERRIDEABLE = int(SDPBackend.OVERRIDEABLE)

Call = tuple[Tensor, Tensor, Tensor, Tensor | None, float, bool, bool]
"""Query, key, value, attn_mask, dropout_p, is_causal and enable_gqa: all that decides who can take a call."""


class Chooser:
    """Replacements for the functions of torch that choose a backend. Make it before they are replaced."""

    def __init__(self, device_keys: tuple[str, ...]) -> None:
        self._is_enabled = private.backend_flags()
        self._torch_sdpa = torch.library.get_kernel(private.aten_op(private.SDPA), "CPU")  # one kernel for all devices
        self._torch_func_sdpa = torch.library.get_kernel(private.aten_op(private.SDPA), private.TRANSFORMS_KEY)
        self._torch_jagged_sdpa = resolve_name(private.JAGGED_SDPA)
        choice = private.aten_op(private.CHOICE)
        self._torch_choices = {key.lower(): torch.library.get_kernel(choice, key) for key in device_keys}
        self._dense_forward = private.aten_op(private.DENSE_FORWARD)
        self._torch_order = private.priority_order()
        self._default_order = self._torch_order

    def rank(self, first: bool) -> None:
        """Put cuDNN first in torch's priority order, or else before math. `sdpa_kernel` may then reorder it."""
        order = [backend for backend in self._torch_order if backend != CUDNN]
        order.insert(0 if first else min(order.index(MATH), self._torch_order.index(CUDNN)), CUDNN)
        private.set_priority_order(order)
        self._default_order = order

    def restore_rank(self) -> None:
        private.set_priority_order(self._torch_order)

    def sdpa(
        self,
        keys: Any,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        *,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Tensor:
        if not self._takes((q, k, v, mask, dropout_p, is_causal, enable_gqa)):
            return self._torch_sdpa.call_boxed(
                keys, q, k, v, mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
            )
        if not dropout_p and private.is_unwatched(keys) and not _needs_gradient(q, k, v, mask):
            return _in_any_rank(_attend_unrecorded, q, k, v, mask, enable_gqa, is_causal, scale)
        return _in_any_rank(self._attend, q, k, v, mask, enable_gqa, dropout_p, is_causal, scale)

    def func_sdpa(
        self,
        keys: Any,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        *,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Tensor:
        """Under `torch.vmap` and `torch.func.grad`, before they or autocast see the call.

        Torch's batching of its cuDNN operator fails on most masks, and drops other entries in the backward pass.
        """
        q, k, v, mask = _autocast(q), _autocast(k), _autocast(v), None if mask is None else _autocast(mask)
        if private.is_functionalizing() or not self._takes((q, k, v, mask, dropout_p, is_causal, enable_gqa)):
            return self._torch_func_sdpa.call_boxed(
                keys, q, k, v, mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
            )
        return _in_any_rank(_attend_on_our_operator, q, k, v, mask, enable_gqa, dropout_p, is_causal, scale)

    def jagged_sdpa(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Tensor:
        """Jagged tensors never reach the dispatcher, and so miss its autocast too."""
        q, k, v = map(_autocast, (query, key, value))
        # Where the heads are ragged and not the positions, torch calls the dense function, and so comes back to us.
        has_ragged_heads = q.is_nested and q.dim() > 3 and private.ragged_axis(q) == 1
        if has_ragged_heads or not self._takes((q, k, v, attn_mask, dropout_p, is_causal, enable_gqa)):
            return self._torch_jagged_sdpa(q, k, v, attn_mask, dropout_p, is_causal, scale, enable_gqa)
        return _attend_jagged(q, k, v, Options(scale, CAUSAL if is_causal else FULL, dropout_p))

    def choice(
        self,
        keys: Any,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        *,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> int:
        call = q, k, v, mask, dropout_p, is_causal, enable_gqa
        return CUDNN if self._takes(call) else self._torch_choice(call)

    def can_use(self, params: SDPAParams, debug: bool = False) -> bool:
        call = params.query, params.key, params.value, params.attn_mask, params.dropout, params.is_causal
        reason = refusal(*call, params.enable_gqa) if self._is_enabled[CUDNN]() else "the cuDNN backend is disabled"
        if reason and debug:
            warnings.warn(f"cudnn-compat cannot take this attention: {reason}", stacklevel=3)
        return reason is None

    def _takes(self, call: Call) -> bool:
        """Whether the call falls to us. If it falls to nobody, the error has our reason."""
        is_enabled = self._is_enabled
        if not is_enabled[CUDNN]():
            return False
        order = private.priority_order()
        if order[0] != CUDNN:
            # No list that users give to `sdpa_kernel` has the overrideable backend, so that is how to tell of one.
            if order == self._default_order and is_enabled[OVERRIDEABLE]() and is_enabled[MATH]():
                return False
            if any(self._torch_takes(backend, call) for backend in order[: order.index(CUDNN)]):
                return False
        reason = refusal(*call)
        if reason is None:
            return True
        is_our_device = call[0].device.type in self._torch_choices
        if is_our_device and not any(self._torch_takes(backend, call) for backend in order):
            raise RuntimeError(f"No available kernel for this attention. cudnn-compat cannot take it: {reason}")
        return False

    def _torch_takes(self, backend: int, call: Call) -> bool:
        if backend not in (MATH, FLASH, EFFICIENT) or not self._is_enabled[backend]():
            return False
        if backend == MATH:
            return True
        if call[0].is_cuda:
            return (can_use_flash_attention if backend == FLASH else can_use_efficient_attention)(SDPAParams(*call))
        if backend != FLASH or not call[0].is_cpu or call[0].is_nested:
            return False
        # There is no `can_use` for the CPU's flash kernel, and torch's choice is quiet only while math is enabled.
        if self._is_enabled[MATH]():
            return self._torch_choice(call) == FLASH
        torch.backends.cuda.enable_math_sdp(True)
        try:
            return self._torch_choice(call) == FLASH
        finally:
            torch.backends.cuda.enable_math_sdp(False)

    def _torch_choice(self, call: Call) -> int:
        *arguments, enable_gqa = call
        kind = call[0].device.type
        keys = torch.DispatchKeySet(getattr(torch.DispatchKey, kind.upper()))
        return self._torch_choices[kind].call_boxed(keys, *arguments, enable_gqa=enable_gqa)

    def _attend(
        self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, p: float, is_causal: bool, scale: float | None
    ) -> Tensor:
        """Through aten's operator where it will do: DTensor, selective checkpointing and profilers know that one."""
        if hasattr(mask, "device_mesh") and hasattr(q, "device_mesh"):
            from .sharded import attend_on_shards  # DTensor is slow to import

            return attend_on_shards(partial(self._attend, p=p, is_causal=is_causal, scale=scale), q, k, v, mask)
        if mask is not None and mask.requires_grad and torch.is_grad_enabled():  # aten's formula has no such gradient
            return _attend_on_our_operator(q, k, v, mask, p, is_causal, scale)
        return self._dense_forward(q, k, v, mask, True, p, is_causal, scale=scale)[0]


def _needs_gradient(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> bool:
    return torch.is_grad_enabled() and (
        q.requires_grad or k.requires_grad or v.requires_grad or (mask is not None and mask.requires_grad)
    )


def _attend_unrecorded(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, is_causal: bool, scale: float | None
) -> Tensor:
    """Past the dispatcher, which would take as long again."""
    return launch_forward(q, k, v, mask, is_causal, scale, keeps_lse=False)[0]


def _attend_on_our_operator(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, p: float, is_causal: bool, scale: float | None
) -> Tensor:
    return attend(q, k, v, Options(scale, CAUSAL if is_causal else FULL, p, mask=mask))[0]


def _in_any_rank(
    attend: Callable[..., Tensor], q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, enable_gqa: bool, *rest: Any
) -> Tensor:
    """Call a function whose operands and mask must have 4 dims."""
    q_dims, k_dims, v_dims = q.shape, k.shape, v.shape
    if len(q_dims) == len(k_dims) == len(v_dims) == 4 and q_dims[0] == k_dims[0] == v_dims[0] and q_dims[1] != 1:
        return attend(q, k, v, four_dims(mask), *rest)
    scores = score_dims(q_dims, k_dims, v_dims, enable_gqa)
    assert scores is not None
    return attend(*_as_bhsd(q, k, v, mask, scores), *rest).reshape(*scores[:-1], v_dims[-1])


def _as_bhsd(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scores: tuple[int, ...]
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """Operands of any rank, and with dims to broadcast, as 4 dims. Keys and values keep their fewer heads."""
    *batch, heads = scores[:-2] or (1,)

    def folded(array: Tensor, head_count: int | None = None) -> Tensor:
        inner = (head_count or (array.shape[-3] if array.dim() > 2 else 1), *array.shape[-2:])
        return array.expand(*batch, *inner).reshape(math.prod(batch), *inner)

    mask = four_dims(mask)
    return folded(q, heads), folded(k), folded(v), mask if mask is None or len(batch) < 2 else folded(mask)


def _autocast(array: Tensor) -> Tensor:
    kind = array.device.type
    is_cast = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    if is_cast and array.is_floating_point() and array.dtype != torch.float64:
        return array.to(torch.get_autocast_dtype(kind))
    return array


def _attend_jagged(q: Tensor, k: Tensor, v: Tensor, options: Options) -> Tensor:
    packed_q, packed_k, packed_v = (array.transpose(1, 2).values() for array in (q, k, v))
    if q.shape[1] == 1:
        packed_q = packed_q.expand(-1, max(k.shape[1], v.shape[1]), -1)
    options = options._replace(
        longest=(_length_bound(q, packed_q), _length_bound(k, packed_k)),
        lengths_q=q.lengths(),
        lengths_kv=k.lengths(),
        starts_q=q.offsets(),
        starts_kv=k.offsets(),
    )
    return private.jagged_like(attend(packed_q, packed_k, packed_v, options)[0], q).transpose(1, 2)


def _length_bound(jagged: Tensor, packed: Tensor) -> int:
    """The longest sequence's length; while torch traces and that is not known, the number of all tokens."""
    longest = private.longest_length(jagged, may_wait=type(packed) is Tensor)
    return packed.shape[0] if longest is None else longest
