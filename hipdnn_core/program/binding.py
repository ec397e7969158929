"""From what a caller binds to a tensor to its address, with the checks of one buffer on its own."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from ..graph.errors import bad_buffer
from ..graph.layout import Shape, packed_strides, reach
from ..graph.model import OpGraph
from ..graph.tensor import DEFAULT_ALIGNMENT, TensorAttributes
from ..graph.types import NUMPY_TYPES, DataType
from ..ops.quantization import TILE_ROWS
from ..runtime.addresses import is_reachable
from ..runtime.buffers import HOST, Buffer, element_name, layout_of, locate, own_size, torch_tensor_class

Change = tuple[int, str, Any]
"""A uid, a field of its tensor and a new value."""

_UNTYPED = (None, "uint8", "int8")


class Slot(NamedTuple):
    """A place in the variant pack."""

    uid: int
    start: int
    """The lowest byte that the tensor reaches, from its address. Only negative strides make it negative."""
    size: int
    """One past the highest. 0 for ragged data, since offsets on the device say where that lies."""
    alignment: int
    on_host: bool
    is_output: bool
    checked_types: set[Any]
    """The `dtype` of each array that has passed `check_type`."""
    tensor: TensorAttributes
    takes_strides: bool
    """See `Op.strides_from_arrays`."""

    def resized(self, extent: "Extent") -> "Slot":
        uid, _, _, alignment, _, is_output, checked_types, declared, takes_strides = self
        tensor = object.__new__(TensorAttributes).assign(declared)
        tensor.dims, tensor.strides, start, size, on_host = extent
        return Slot(uid, start, size, alignment, on_host, is_output, checked_types, tensor, takes_strides)


Extent = tuple[Shape, Shape, int, int, bool]
"""All of a slot that follows from sizes: its tensor's dims and strides, and its `start`, `size` and `on_host`."""


def slots_of(graph: OpGraph, assumes_alignment: bool) -> list[Slot]:
    nodes = [node for node in graph.live_nodes if node.op.strides_from_arrays]
    free = {tensor for node in nodes for tensor in (*node.inputs.values(), *node.outputs.values())}
    slots = []
    for tensor in graph.tensors.values():
        if not (tensor.is_virtual or tensor.get_has_compile_time_constant()):
            start = reach(tensor.dims, tensor.strides)[0] * tensor.bits // 8
            span = (0, 0) if tensor.ragged_offset else (start, tensor.nbytes)
            alignment = min(tensor.alignment & -tensor.alignment, DEFAULT_ALIGNMENT)
            alignment = alignment if assumes_alignment and not tensor.is_scalar else 1
            is_output = tensor in graph.producers
            slots.append(
                Slot(tensor.get_uid(), *span, alignment, tensor.is_scalar, is_output, set(), tensor, tensor in free)
            )
    return slots


def extents_of(graph: OpGraph) -> dict[int, Extent]:
    return {s.uid: (s.tensor.dims, s.tensor.strides, s.start, s.size, s.on_host) for s in slots_of(graph, False)}


def bind(slot: Slot, array: Any, ordinal: int) -> Buffer:
    """The memory of what the caller gave for a slot, on the GPU with this ordinal or on the HOST."""
    tensor = slot.tensor
    if array is None:
        raise bad_buffer(f"the variant pack has no buffer for {tensor}")
    if slot.on_host and isinstance(array, float | np.generic):
        array = np.array(array).astype(tensor.dtype.numpy)
    elif slot.on_host and _is_wider_float(array, tensor.dtype):
        array = np.array(array.item()).astype(tensor.dtype.numpy)
    elif isinstance(array, int) and not tensor.volume:
        return Buffer(array)
    buffer = _located(tensor, array, HOST if slot.on_host else ordinal, slot.is_output)
    if not buffer.address and tensor.volume and not (tensor.ragged_offset and buffer.size == 0):
        raise bad_buffer(f"the buffer for {tensor} is empty or null")
    is_long_enough = buffer.size is None or buffer.size >= slot.size  # or else the caller has more to say
    if is_long_enough and not isinstance(array, int):
        dtype = getattr(array, "dtype", None) or element_name(array)
        if dtype not in slot.checked_types:
            check_type(tensor, element_name(array))
            slot.checked_types.add(dtype)
    if slot.is_output and tensor.ragged_offset and ordinal == HOST and buffer.size:
        is_layout = getattr(array, "shape", None) == tensor.dims  # such a view says nothing of where the data ends
        return buffer if is_layout else buffer._replace(size=own_size(array))
    return buffer


def check_type(tensor: TensorAttributes, found: str | None) -> None:
    """A buffer's bytes are read as the tensor's type, as in cuDNN. Callers rely on that, so most clashes only warn."""
    declared = NUMPY_TYPES[tensor.dtype]
    if found in _UNTYPED or found == declared or _carries(str(found), tensor):
        return
    clash = f"the buffer for {tensor} holds {found}, but the tensor is declared {tensor.dtype.name} ({declared})"
    if str(found).removesuffix("uz").removesuffix("fn") == declared.removesuffix("uz").removesuffix("fn"):
        raise bad_buffer(
            f"{clash}. The same bits stand for half as much in FNUZ as in OCP fp8: "
            "declare the type that the data has, or convert the data"
        )
    warnings.warn(f"{clash}, and its bytes are taken as that", RuntimeWarning, stacklevel=2)


def _carries(found: str, tensor: TensorAttributes) -> bool:
    """Whether it is usual to keep the tensor's bits in integers of this type."""
    if not found.startswith(("int", "uint")):
        return False
    is_foreign_to_numpy = not hasattr(np, NUMPY_TYPES[tensor.dtype])
    is_as_wide = found.endswith(f"int{tensor.bits}")
    return tensor.bits < 8 or (is_as_wide and (tensor.dtype.is_integer or is_foreign_to_numpy))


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
    if buffer.ordinal is None and buffer.address and buffer.size != 0 and not is_reachable(buffer.address, ordinal):
        needed = "the host" if ordinal == HOST else f"GPU {ordinal}"
        raise bad_buffer(f"the buffer for {what} is at {buffer.address:#x}, which is not memory of {needed}")
    return buffer


def _is_wider_float(array: Any, dtype: DataType) -> bool:
    """Callers bind a float32 epsilon that took the graph's 16-bit io type. Its value is meant, not its first bytes."""
    if dtype.is_integer or not isinstance(array, (np.ndarray, torch_tensor_class() or ())):
        return False
    is_float = str(array.dtype).endswith(("float32", "float64"))
    return is_float and array.nbytes == array.itemsize > dtype.bits // 8 and locate(array).ordinal == HOST


def narrowed(tensor: TensorAttributes, size: int) -> Change:
    """Callers bind one int32 to a dropout seed that they declare INT64; any other short buffer is refused."""
    if tensor.dtype == DataType.INT64 and tensor.volume == 1 and size == 4:
        return tensor.get_uid(), "dtype", DataType.INT32
    raise bad_buffer(
        f"the buffer for {tensor} has {size} bytes, but strides {list(tensor.strides)} "
        f"and type {tensor.dtype.name} reach {tensor.nbytes}"
    )


def restrided(slot: Slot, array: Any) -> Change | None:
    """For an array of the tensor's dims that lies otherwise. A contiguous one that is long enough is just memory."""
    tensor = slot.tensor
    if getattr(array, "shape", None) != tensor.dims or not tensor.volume:
        return None
    try:
        _, strides, dtype, _ = layout_of(array)
    except TypeError:
        return None
    steps = [each for each in zip(tensor.dims, strides, tensor.strides, packed_strides(tensor.dims)) if each[0] > 1]
    is_memory = all(found == packed for _, found, _, packed in steps) and tensor.volume * tensor.bits >= 8 * slot.size
    if dtype.bits != tensor.bits or is_memory or all(found == declared for _, found, declared, _ in steps):
        return None
    return tensor.get_uid(), "strides", strides


def lengthened(scales: TensorAttributes, array: Any) -> tuple[Change, ...]:
    """Callers bind more tiles than they declare to the scales of a grouped matmul's tokens."""
    _, declared, columns = scales.dims
    tiles = (own_size(array) or 0) * 8 // (scales.bits * columns * TILE_ROWS)
    is_longer = tiles * TILE_ROWS > declared and declared % TILE_ROWS == 0
    return ((scales.get_uid(), "dims", (1, tiles * TILE_ROWS, columns)),) if is_longer else ()


def realigned(tensor: TensorAttributes, address: int) -> Change:
    element = max(tensor.dtype.bits // 8, 1)
    if address % element:
        raise bad_buffer(
            f"the buffer for {tensor} is at {address:#x}, which is no multiple of its {element}-byte elements"
        )
    return tensor.get_uid(), "alignment", element


def workspace_address(workspace: Any, size: int, ordinal: int) -> int:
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
