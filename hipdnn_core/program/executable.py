"""A built plan, with the checks that stand between a caller's buffers and the engine."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from ..engines.interface import Engine, Plan
from ..engines.knobs import WORKSPACE_LIMIT, KnobValue
from ..graph.errors import ErrorCode, GraphError, invalid
from ..graph.model import OpGraph
from ..graph.node import ints
from ..graph.shared import Shared
from ..graph.validation import revise
from ..runtime.buffers import HOST, Buffer, torch_tensor_class
from ..runtime.device import Device
from .binding import Change, Slot, bind, narrowed, realigned, workspace_address
from .overlaps import Overlaps, copying

Changes = tuple[Change, ...]

_VARIANTS_KEPT = 256


class Executable(Shared):
    def __init__(
        self, graph: OpGraph, engine: Engine, knobs: Mapping[str, KnobValue], device: Device, plan: Plan
    ) -> None:
        self.graph, self.engine, self.knobs, self.device, self.plan = graph, engine, knobs, device, plan
        self._slots = [
            Slot.of(tensor, tensor in graph.producers, plan.assumes_alignment)
            for tensor in graph.tensors.values()
            if not (tensor.is_virtual or tensor.get_has_compile_time_constant())
        ]
        self._overlaps = Overlaps(self._slots, graph, plan)
        room = plan.workspace_size

        @lru_cache(_VARIANTS_KEPT)
        def variant(changes: Changes) -> Executable:
            fields: dict[int, dict[str, Any]] = {}
            for uid, name, value in changes:
                fields.setdefault(uid, {})[name] = value
            revised = revise(graph, fields)
            revised.override_shapes = False
            # Callers size the workspace by this plan, so the variant should make do with as much.
            plan = engine.build(revised, device, {**knobs, WORKSPACE_LIMIT: room})
            return Executable(revised, engine, knobs, device, plan)

        self._variant = variant

    @property
    def uids(self) -> list[int]:
        """The uids that a variant pack holds, in rising order."""
        return sorted(slot.uid for slot in self._slots)

    def with_shapes(
        self,
        uids: Sequence[int] | None,
        shapes: Sequence[Sequence[int]] | None,
        strides: Sequence[Sequence[int]] | None,
    ) -> "Executable":
        """The same plan for other dims and strides. Sizes are kernel arguments, so this seldom compiles."""
        uids, shapes, strides = uids or (), shapes or (), strides or ()
        if not len(uids) == len(shapes) == len(strides):
            raise invalid(
                f"overrides need a shape and strides for each uid: "
                f"got {len(uids)} uids, {len(shapes)} shapes and {len(strides)} strides"
            )
        changes = tuple(
            change
            for uid, dims, steps in zip(ints(uids), shapes, strides)
            if uid in self.graph.tensors
            for change in ((uid, "dims", ints(dims)), (uid, "strides", ints(steps)))
            # Callers pass the strides of a ragged tensor's (tokens, heads, size) buffer; the declared ones then stand.
            if len(change[2]) == len(dims) or not self.graph.tensors[uid].ragged_offset
        )
        return self._variant(changes) if changes else self

    def run(self, buffers: Mapping[int, Any], workspace: Any, device: Device, stream: int) -> None:
        """Check every buffer, then queue the work."""
        if device is not self.device:
            self._check_device(device)
        torch_tensor, ordinal = torch_tensor_class(), device.ordinal
        addresses: dict[int, int] = {}
        owners: list[Buffer] = []
        changes: Changes = ()
        for slot in self._slots:
            uid, _, size, alignment, on_host, _, checked_types, tensor = slot
            array = buffers.get(uid)
            if (  # the common case, decided without the cost of `bind`
                type(array) is torch_tensor
                and array is not None
                and (array.nbytes == size if on_host else array.nbytes >= size > 0)
                and array.dtype in checked_types
                and array.get_device() == (HOST if on_host else ordinal)
                and (array.is_contiguous() or (array.stride() == tensor.strides and array.shape == tensor.dims))
            ):
                address = array.data_ptr()
            elif array is None and tensor.value is not None:
                continue
            else:
                owners.append(buffer := bind(slot, array, ordinal))
                address = buffer.address
                if buffer.size is not None and buffer.size < size:
                    changes += (narrowed(tensor, buffer.size),)
            if address % alignment:
                changes += (realigned(tensor, address),)
            addresses[uid] = address
        chosen = self._variant(changes) if changes else self
        plan = chosen.plan
        workspace = workspace_address(workspace, plan.workspace_size, ordinal)
        if clashes := chosen._overlaps.find(addresses):
            with copying(clashes, buffers, addresses, device, stream) as moved:
                plan.execute(moved, workspace, device, stream)
        else:
            plan.execute(addresses, workspace, device, stream)

    def _check_device(self, device: Device) -> None:
        arch, built_arch = (d.target and d.target.arch for d in (device, self.device))
        if device.kind is not self.device.kind or arch != built_arch:
            raise GraphError(
                ErrorCode.HANDLE_ERROR, f"the plan was built for {self.device}, but the handle is on {device}"
            )
