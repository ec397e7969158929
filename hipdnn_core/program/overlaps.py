"""Buffers of one call that share memory. The results are those of separate buffers, or the call is refused."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ..engines.interface import Plan, Sharing
from ..graph.errors import GraphError, bad_buffer
from ..graph.model import OpGraph
from ..graph.tensor import DEFAULT_ALIGNMENT, TensorAttributes
from ..ops.views import concatenate, concatenation_axis
from ..runtime.buffers import locate
from ..runtime.device import Device
from ..runtime.logs import log
from ..runtime.scratch import copy_memory, is_capturing, stream_memory
from .binding import Slot

_PACKS_KEPT = 1024
_MOST_WORK = 10**6
"""Whether two strided layouts meet is NP-complete. Where this many steps do not tell, they are taken to."""


class Clash(NamedTuple):
    """An output that would be written over an input which the plan still has to read."""

    output: Slot
    input: Slot


class Overlaps:
    """Making one costs nothing, so a plan that is given new sizes makes a new one from its new slots."""

    def __init__(self, slots: Sequence[Slot], graph: Callable[[], OpGraph], plan: Plan) -> None:
        self._slots, self._graph, self._plan = slots, graph, plan
        self._by_addresses: dict[tuple[int, ...], Sequence[Clash]] = {}
        self._by_distance: dict[tuple[int, int, int], bool] = {}

    def find(self, addresses: Mapping[int, int], workspace: int) -> Sequence[Clash]:
        """A clash for each input that must be copied. Raises for outputs that overlap each other or the workspace."""
        key = workspace, *addresses.values()
        found = self._by_addresses.get(key)
        if found is None:
            if workspace:
                self._check_workspace(addresses, workspace)
            found = () if self._lie_apart(addresses) else self._sweep(addresses)
            if len(self._by_addresses) >= _PACKS_KEPT:
                self._by_addresses, self._by_distance = {}, {}
            self._by_addresses[key] = found
        return found

    @cached_property
    def _extents(self) -> list[tuple[int, int, int]]:
        """The uid, the first byte and the end of each tensor that is not a scalar."""
        return [(slot.uid, slot.start, slot.size or 1) for slot in self._slots if not slot.on_host]

    def _check_workspace(self, addresses: Mapping[int, int], workspace: int) -> None:
        """Only where a tensor starts is certain: callers declare more of a cache than they have."""
        size = self._plan.workspace_size
        for slot in self._slots:
            if not slot.on_host and 0 <= (offset := addresses[slot.uid] - workspace) < size and slot.tensor.volume:
                raise bad_buffer(
                    f"{slot.tensor} starts {offset} bytes into the workspace, of which the plan needs {size}"
                )

    def _lie_apart(self, addresses: Mapping[int, int]) -> bool:
        """The usual answer for new buffers, in half the time of `_sweep`."""
        spans, reached = [], 0
        for uid, start, end in self._extents:
            address = addresses[uid]
            spans.append((address + start, address + end))
        spans.sort()
        for start, end in spans:
            if start < reached:
                return False
            reached = end
        return True

    def _sweep(self, addresses: Mapping[int, int]) -> Sequence[Clash]:
        spans = [
            (address + slot.start, address + (slot.size or 1), slot)
            for slot in self._slots
            if not slot.on_host and (address := addresses[slot.uid])
        ]
        spans.sort()
        clashes: dict[int, Clash] = {}
        reached = 0
        for index, (start, end, slot) in enumerate(spans):
            if start < reached:
                for _, earlier_end, earlier in spans[:index]:
                    if start < earlier_end and (slot.is_output or earlier.is_output):
                        clash = Clash(slot, earlier) if slot.is_output else Clash(earlier, slot)
                        if self._is_harmful(clash, addresses[clash.input.uid] - addresses[clash.output.uid]):
                            clashes[clash.input.uid] = clash
            if end > reached:
                reached = end
        return tuple(clashes.values())

    def _is_harmful(self, clash: Clash, distance: int) -> bool:
        key = clash.output.uid, clash.input.uid, distance
        harmful = self._by_distance.get(key)
        if harmful is None:
            harmful = self._by_distance[key] = self._judge(*clash, distance)
        return harmful

    def _judge(self, output: Slot, other: Slot, distance: int) -> bool:
        if other.is_output:
            # Ragged tensors with offsets of their own may take turns in one buffer.
            offsets = {slot.tensor.ragged_offset for slot in (output, other)}
            if (len(offsets) == 1 or None in offsets) and _meet(output.tensor, other.tensor, distance):
                raise bad_buffer(f"the outputs {output.tensor} and {other.tensor} are bound to the same memory")
            return False
        sharing = self._plan.sharing(output.uid, other.uid)
        if sharing is Sharing.ANYHOW or (sharing is Sharing.IN_PLACE and not distance):
            return False
        if self._is_own_part(output, other, distance) or not _meet(output.tensor, other.tensor, distance):
            return False
        log.info("%s is bound over %s, which each execute therefore copies first", output.tensor, other.tensor)
        return True

    def _is_own_part(self, output: Slot, input: Slot, distance: int) -> bool:
        """Whether the input lies just where a concatenation puts it, so that it is replaced by itself."""
        graph = self._graph()
        node = graph.producers[graph.tensors[output.uid]]
        whole, part = output.tensor, input.tensor
        if node.op is not concatenate or whole.dtype != part.dtype:
            return False
        if any(size != 1 and a != b for size, a, b in zip(part.dims, part.strides, whole.strides)):
            return False
        axis, before = concatenation_axis(node), 0
        for each in node.many("x"):
            if each.uid == input.uid and 8 * distance == before * whole.strides[axis] * whole.bits:
                return True
            before += each.dims[axis]
        return False


def _meet(a: TensorAttributes, b: TensorAttributes, distance: int) -> bool:
    """Whether they have a byte in common, with b that far past a. Slices of one array may interleave without one."""
    if a.bits < 8 and a.bits == b.bits:  # elements may share a byte, so count in elements instead
        first, second = _phantom(a, 0, 1), _phantom(b, distance * 8 // a.bits, 1)
    else:
        first, second = _phantom(a, 0, a.bits // 8), _phantom(b, distance, b.bits // 8)
    try:
        return bool(np.shares_memory(first, second, _MOST_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _phantom(tensor: TensorAttributes, offset: int, width: int) -> np.ndarray:
    """An array with the tensor's layout, over memory that is never touched. Of ragged data, only the start is known."""
    dims, strides = tensor.dims, tuple(stride * width for stride in tensor.strides)
    if tensor.ragged_offset:
        dims, strides = (min(tensor.volume, 1),), (0,)
    elif not width:
        dims, strides = (tensor.nbytes,), (1,)
    layout = {"shape": dims, "strides": strides, "typestr": f"|V{width or 1}", "data": (2**62 + offset, True)}
    return np.asarray(SimpleNamespace(__array_interface__={"version": 3, **layout}))


@contextmanager
def copying(
    clashes: Sequence[Clash], buffers: Mapping[int, Any], addresses: Mapping[int, int], device: Device, stream: int
) -> Iterator[dict[int, int]]:
    """The addresses, with those of copies for these inputs. They serve the work that the block queues."""
    if is_capturing(device, stream):
        raise _refusal(clashes[0], "a captured graph has no memory to copy it to")
    sizes = [_bytes_to_copy(clash, buffers[clash.input.uid]) for clash in clashes]
    with stream_memory(device, stream, sum(sizes) + DEFAULT_ALIGNMENT * len(sizes)) as free:
        moved = dict(addresses)
        for (_, input), size in zip(clashes, sizes):
            source = addresses[input.uid] + input.start
            free += (source - free) % DEFAULT_ALIGNMENT
            copy_memory(device, stream, free, source, size)
            moved[input.uid] = free - input.start
            free += size
        yield moved


def _bytes_to_copy(clash: Clash, array: Any) -> int:
    if not clash.input.tensor.ragged_offset:
        return clash.input.size - clash.input.start
    if (size := locate(array).size) is None:
        raise _refusal(clash, "a bare address does not say how much ragged data there is to copy")
    return size


def _refusal(clash: Clash, reason: str) -> GraphError:
    return bad_buffer(
        f"the output {clash.output.tensor} is bound over the input {clash.input.tensor}, which the plan has still to "
        f"read by then, and {reason}: give the output a buffer of its own"
    )
