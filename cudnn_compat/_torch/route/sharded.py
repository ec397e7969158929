"""Masked attention on DTensors. Torch's sharding rule for its cuDNN operator fails on a mask, so we shard by hand."""

import math
from collections.abc import Callable

from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Replicate

_BATCH_AND_HEADS = (0, 1)


def attend_on_shards(attend: Callable[..., Tensor], q: DTensor, k: DTensor, v: DTensor, mask: DTensor) -> DTensor:
    """Keeps the query's shards of the batch and the heads where all operands divide evenly, and gathers all else."""
    mesh = q.device_mesh

    def is_even(axis: int) -> bool:
        shards = math.prod(size for size, placement in zip(mesh.shape, q.placements) if placement.is_shard(axis))
        return all(array.shape[axis] % shards == 0 for array in (q, k, v))

    kept = [axis for axis in _BATCH_AND_HEADS if is_even(axis)]
    placements = [each if any(map(each.is_shard, kept)) else Replicate() for each in q.placements]
    is_shared = [each.is_shard() and mask.shape[each.dim] == 1 for each in placements]
    of_mask = [Replicate() if shared else each for each, shared in zip(placements, is_shared)]
    of_dmask = [Partial() if shared else each for each, shared in zip(placements, is_shared)]
    local_mask = mask.redistribute(mesh, of_mask).to_local(grad_placements=of_dmask)
    o = attend(*(array.redistribute(mesh, placements).to_local() for array in (q, k, v)), local_mask)
    return DTensor.from_local(o, mesh, placements)
