"""A built plan, with the checks that stand between a caller's buffers and the engine."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..engines.interface import Engine, Plan
from ..engines.knobs import WORKSPACE_LIMIT, KnobValue
from ..graph.errors import ErrorCode, GraphError, bad_buffer, invalid
from ..graph.model import OpGraph
from ..graph.node import ints
from ..graph.shared import Shared
from ..graph.tensor import DEFAULT_ALIGNMENT, TensorAttributes
from ..graph.types import DataType
from ..graph.validation import revise
from ..runtime.buffers import HOST, Buffer, locate, torch_tensor_class
from ..runtime.device import Device

Changes = tuple[tuple[int, str, Any], ...]
"""Triples of uid, tensor field and new value."""

_VARIANTS_KEPT = 256


class _Slot(NamedTuple):
    uid: int
    size: int
    alignment: int
    on_host: bool
    tensor: TensorAttributes


class Executable(Shared):
    def __init__(
        self, graph: OpGraph, engine: Engine, knobs: Mapping[str, KnobValue], device: Device, plan: Plan
    ) -> None:
        self.graph, self.engine, self.knobs, self.device, self.plan = graph, engine, knobs, device, plan
        self._slots = [
            _Slot(
                uid,
                0 if tensor.ragged_offset else tensor.nbytes,  # offsets on the device say where ragged data lies
                min(tensor.alignment & -tensor.alignment, DEFAULT_ALIGNMENT)
                if plan.assumes_alignment and not tensor.is_scalar
                else 1,
                tensor.is_scalar,
                tensor,
            )
            for uid, tensor in graph.tensors.items()
            if not (tensor.is_virtual or tensor.get_has_compile_time_constant())
        ]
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
        for uid, size, alignment, on_host, tensor in self._slots:
            array = buffers.get(uid)
            if (  # the common case, decided without the cost of `locate`
                type(array) is torch_tensor
                and array is not None
                and (array.nbytes == size if on_host else array.nbytes >= size > 0)
                and array.get_device() == (HOST if on_host else ordinal)
                and (array.is_contiguous() or (array.stride() == tensor.strides and array.shape == tensor.dims))
            ):
                address = array.data_ptr()
            elif array is None and tensor.value is not None:
                continue
            else:
                owners.append(buffer := self._locate(tensor, array, HOST if on_host else ordinal))
                address = buffer.address
                if buffer.size is not None and buffer.size < size:
                    changes += (_narrowed(tensor, buffer.size),)
            if address % alignment:
                changes += (_realigned(tensor, address),)
            addresses[uid] = address
        plan = self._variant(changes).plan if changes else self.plan
        plan.execute(addresses, _workspace_address(workspace, plan.workspace_size, ordinal), device, stream)

    def _check_device(self, device: Device) -> None:
        arch, built_arch = (d.target and d.target.arch for d in (device, self.device))
        if device.kind is not self.device.kind or arch != built_arch:
            raise GraphError(
                ErrorCode.HANDLE_ERROR, f"the plan was built for {self.device}, but the handle is on {device}"
            )

    def _locate(self, tensor: TensorAttributes, array: Any, ordinal: int) -> Buffer:
        if array is None:
            raise bad_buffer(f"the variant pack has no buffer for {tensor}")
        if tensor.is_scalar and isinstance(array, float | np.generic):
            array = np.array(array).astype(tensor.dtype.numpy)
        elif tensor.is_scalar and _is_wider_float(array, tensor.dtype):
            array = np.array(array.item()).astype(tensor.dtype.numpy)
        buffer = _located(tensor, array, ordinal, written=tensor in self.graph.producers)
        if not buffer.address and tensor.volume and not (tensor.ragged_offset and buffer.size == 0):
            raise bad_buffer(f"the buffer for {tensor} is empty or null")
        return buffer


def _located(what: object, array: Any, ordinal: int, written: bool) -> Buffer:
    try:
        buffer = locate(array)
    except TypeError as error:
        raise bad_buffer(f"the buffer for {what} cannot be used: {error}") from error
    if buffer.ordinal not in (None, ordinal) and buffer.size != 0:
        found, needed = ("the host" if place == HOST else f"GPU {place}" for place in (buffer.ordinal, ordinal))
        raise bad_buffer(f"the buffer for {what} is on {found}, but must be on {needed}")
    if written and not buffer.writable:
        raise bad_buffer(f"the buffer for {what} is read-only, but the graph writes it")
    if not 0 <= buffer.address < 2**64:
        raise bad_buffer(f"the buffer for {what} is {buffer.address}, which is no address")
    return buffer


def _is_wider_float(array: Any, dtype: DataType) -> bool:
    """Callers bind a float32 epsilon that took the graph's 16-bit io type. Its value is meant, not its first bytes."""
    if dtype.is_integer or not isinstance(array, (np.ndarray, torch_tensor_class() or ())):
        return False
    is_float = str(array.dtype).endswith(("float32", "float64"))
    return is_float and array.nbytes == array.itemsize > dtype.bits // 8 and locate(array).ordinal == HOST


def _narrowed(tensor: TensorAttributes, size: int) -> tuple[int, str, Any]:
    """Callers bind one int32 to a dropout seed that they declare INT64; any other short buffer is refused."""
    if tensor.dtype == DataType.INT64 and tensor.volume == 1 and size == 4:
        return tensor.get_uid(), "dtype", DataType.INT32
    raise bad_buffer(
        f"the buffer for {tensor} has {size} bytes, but strides {list(tensor.strides)} "
        f"and type {tensor.dtype.name} reach {tensor.nbytes}"
    )


def _realigned(tensor: TensorAttributes, address: int) -> tuple[int, str, Any]:
    element = max(tensor.dtype.bits // 8, 1)
    if address % element:
        raise bad_buffer(
            f"the buffer for {tensor} is at {address:#x}, which is no multiple of its {element}-byte elements"
        )
    return tensor.get_uid(), "alignment", element


def _workspace_address(workspace: Any, size: int, ordinal: int) -> int:
    if not size:
        return 0
    if (
        type(workspace) is torch_tensor_class()
        and workspace.nbytes >= size
        and workspace.get_device() == ordinal
        and workspace.is_contiguous()
    ):
        return int(workspace.data_ptr())
    buffer = Buffer(0) if workspace is None else _located("the workspace", workspace, ordinal, written=True)
    if not buffer.address or (buffer.size is not None and buffer.size < size):
        raise bad_buffer(f"the workspace has {buffer.size or 0} bytes, but the plan needs {size}")
    return buffer.address
