"""The short way for attention that nothing records: in decoding, the host's time for a call is what users wait for.

The first call with some sizes takes the usual way and its checks. Later ones only allocate and launch.
"""

from collections import OrderedDict
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hipdnn_core import GraphError
from hipdnn_core.internal import DEFAULT_ALIGNMENT, Executable

from ..._python.errors import to_face_error
from ..attention import CAUSAL, FULL, Options, calls, run_forward
from ..graphs import allows_tf32, locate, remember
from .kernels import allocate_results


class _Launch(NamedTuple):
    executable: Executable
    o_dims: torch.Size
    o_strides: tuple[int, ...]
    lse_bytes: int
    """Nobody reads the LSE, so it lies in front of the workspace, which saves an allocation."""


_launches: OrderedDict[tuple[Any, ...], _Launch] = OrderedDict()


def attend_eagerly(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, is_causal: bool, scale: float | None
) -> Tensor:
    """Of operands that `refusal` has passed, so that they have one type and one device."""
    try:
        place, device, stream = locate(q)
        dtype = q.dtype
        layouts: tuple[Any, ...] = q.shape, q.stride(), k.shape, k.stride(), v.shape, v.stride()
        addresses = {0: q.data_ptr(), 1: k.data_ptr(), 2: v.data_ptr()}  # by the order of `run_forward`'s tensors
        if mask is not None:
            layouts += mask.dtype, mask.shape, mask.stride()
            addresses[5] = mask.data_ptr()
        key = place, dtype, layouts, is_causal, scale, dtype is torch.float32 and allows_tf32()
        launch = _launches.get(key)
        if launch is None or not _are_aligned(addresses):
            o, lse = allocate_results(q, v)
            executable = run_forward(q, k, v, o, lse, Options(scale, CAUSAL if is_causal else FULL, mask=mask))
            lse_bytes = lse.nbytes + -lse.nbytes % DEFAULT_ALIGNMENT
            remember(_launches, key, _Launch(executable, o.shape, o.stride(), lse_bytes))
            return o
        executable, o_dims, o_strides, lse_bytes = launch
        plan = executable.plan
        o = q.new_empty_strided(o_dims, o_strides)
        scratch = q.new_empty(lse_bytes + plan.workspace_size, dtype=torch.uint8)
        addresses[3], addresses[4] = o.data_ptr(), scratch.data_ptr()
        plan.execute(addresses, addresses[4] + lse_bytes, device, stream)
    except GraphError as error:
        raise to_face_error(error) from error.__cause__
    calls["fwd"] += 1
    return o


def _are_aligned(addresses: dict[int, int]) -> bool:
    """A tensor that is empty, or whose storage was freed, has the address 0."""
    for address in addresses.values():  # noqa: SIM110, since a generator takes twice as long
        if not address or address % DEFAULT_ALIGNMENT:
            return False
    return True
