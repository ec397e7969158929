"""The short way for dense attention without dropout: in decoding, the host's time for a call is what users wait for.

A call with new sizes binds them to the graph's plan, and later ones only allocate and launch.
"""

from collections import OrderedDict
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hipdnn_core import GraphError, Plan
from hipdnn_core.internal import DEFAULT_ALIGNMENT

from ..._python.errors import to_face_error
from ..attention import CAUSAL, FULL, Options, calls, plan_forward, run_forward
from ..graphs import allows_tf32, locate, remember


class _Launch(NamedTuple):
    plan: Plan
    o_dims: torch.Size
    o_strides: tuple[int, ...]
    lse_bytes: int
    """An LSE that is not kept lies in front of the workspace, which saves an allocation."""


_launches: OrderedDict[tuple[Any, ...], _Launch] = OrderedDict()


def launch_forward(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, is_causal: bool, scale: float | None, keeps_lse: bool
) -> tuple[Tensor, Tensor | None]:
    """O and perhaps the LSE. The caller has seen to it that Q, K and V have one type, and all have one device."""
    addresses = {0: q.data_ptr(), 1: k.data_ptr(), 2: v.data_ptr()}
    layouts: tuple[Any, ...] = q.shape, q.stride(), k.shape, k.stride(), v.shape, v.stride()
    if mask is not None:
        addresses[5] = mask.data_ptr()
        layouts += mask.dtype, mask.shape, mask.stride()
    lse: Tensor | None
    if not _are_aligned(addresses):
        o, lse = allocate_results(q, v)
        run_forward(q, k, v, o, lse, _options(mask, is_causal, scale))
        return o, lse
    try:
        place, device, stream = locate(q)
        dtype = q.dtype
        key = place, dtype, layouts, is_causal, scale, dtype is torch.float32 and allows_tf32()
        launch = _launches.get(key)
        if launch is None:
            o, lse = allocate_results(q, v)
            plan = plan_forward(q, k, v, o, lse, _options(mask, is_causal, scale))
            launch = _Launch(plan, o.shape, o.stride(), lse.nbytes + -lse.nbytes % DEFAULT_ALIGNMENT)
            remember(_launches, key, launch)
        else:
            o = q.new_empty_strided(launch.o_dims, launch.o_strides)
            lse = q.new_empty((*launch.o_dims[:-1], 1), dtype=torch.float32) if keeps_lse else None
        plan = launch.plan
        front = launch.lse_bytes if lse is None else 0
        scratch = q.new_empty(size, dtype=torch.uint8) if (size := front + plan.workspace_size) else None
        start = 0 if scratch is None else scratch.data_ptr()
        addresses[3], addresses[4] = o.data_ptr(), start if lse is None else lse.data_ptr()
        plan.execute(addresses, start + front, device, stream)
    except GraphError as error:
        raise to_face_error(error) from error.__cause__
    calls["fwd"] += 1
    return o, lse


def allocate_results(q: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    """O and the LSE, with the strides that torch's meta kernel gives, which compiled code asserts."""
    *rows, width = q.shape
    lse = q.new_empty((*rows, 1), dtype=torch.float32)
    if width == v.shape[-1]:
        return torch.empty_like(q), lse
    order = sorted(range(q.dim()), key=q.stride, reverse=True)
    return torch.empty_permuted((*rows, v.shape[-1]), order, dtype=q.dtype, device=q.device), lse


def _options(mask: Tensor | None, is_causal: bool, scale: float | None) -> Options:
    return Options(scale, CAUSAL if is_causal else FULL, mask=mask)


def _are_aligned(addresses: dict[int, int]) -> bool:
    """A tensor that is empty, or whose storage was freed, has the address 0."""
    for address in addresses.values():  # noqa: SIM110, since a generator takes twice as long
        if not address or address % DEFAULT_ALIGNMENT:
            return False
    return True
