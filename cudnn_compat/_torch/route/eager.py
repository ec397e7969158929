"""The short way for attention that nothing records: in decoding, the host's time for a call is what users wait for.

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
from .kernels import allocate_results


class _Launch(NamedTuple):
    plan: Plan
    o_dims: torch.Size
    o_strides: tuple[int, ...]
    lse_bytes: int
    """Nobody reads the LSE, so it lies in front of the workspace, which saves an allocation."""


_launches: OrderedDict[tuple[Any, ...], _Launch] = OrderedDict()


def attend_eagerly(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, is_causal: bool, scale: float | None
) -> Tensor:
    """Of operands that `refusal` has passed, so that they have one type and one device."""
    addresses = {0: q.data_ptr(), 1: k.data_ptr(), 2: v.data_ptr()}
    layouts: tuple[Any, ...] = q.shape, q.stride(), k.shape, k.stride(), v.shape, v.stride()
    if mask is not None:
        addresses[5] = mask.data_ptr()
        layouts += mask.dtype, mask.shape, mask.stride()
    if not _are_aligned(addresses):
        o, lse = allocate_results(q, v)
        run_forward(q, k, v, o, lse, _options(mask, is_causal, scale))
        return o
    try:
        place, device, stream = locate(q)
        dtype = q.dtype
        key = place, dtype, layouts, is_causal, scale, dtype is torch.float32 and allows_tf32()
        if launch := _launches.get(key):
            o = q.new_empty_strided(launch.o_dims, launch.o_strides)
        else:
            o, lse = allocate_results(q, v)
            plan = plan_forward(q, k, v, o, lse, _options(mask, is_causal, scale))
            launch = _Launch(plan, o.shape, o.stride(), lse.nbytes + -lse.nbytes % DEFAULT_ALIGNMENT)
            remember(_launches, key, launch)
        plan, _, _, lse_bytes = launch
        scratch = q.new_empty(lse_bytes + plan.workspace_size, dtype=torch.uint8)
        addresses[3], addresses[4] = o.data_ptr(), scratch.data_ptr()
        plan.execute(addresses, addresses[4] + lse_bytes, device, stream)
    except GraphError as error:
        raise to_face_error(error) from error.__cause__
    calls["fwd"] += 1
    return o


def _options(mask: Tensor | None, is_causal: bool, scale: float | None) -> Options:
    return Options(scale, CAUSAL if is_causal else FULL, mask=mask)


def _are_aligned(addresses: dict[int, int]) -> bool:
    """A tensor that is empty, or whose storage was freed, has the address 0."""
    for address in addresses.values():  # noqa: SIM110, since a generator takes twice as long
        if not address or address % DEFAULT_ALIGNMENT:
            return False
    return True
