"""Runs graphs on torch tensors, on the tensors' device and torch's current stream, through the one plan cache."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hipdnn_core import (
    OPS,
    Device,
    DeviceKind,
    GraphError,
    NumericalNote,
    Plan,
    PointwiseMode,
    TensorAttributes,
    current_device,
    find_device,
)
from hipdnn_core.internal import Executable, GraphModel, Program, data_type_of

from .._python.errors import to_face_error
from .private import current_stream

MAX_PLANS = 512
"""Of each of the cache's two levels. The oldest make room."""

Tensors = Mapping[str, TensorAttributes]
Shapes = Sequence[Sequence[int]]
Declare = Callable[..., object]
"""`declare(graph, tensors, **options)` adds the nodes. Its graph serves other sizes too, so it reads none."""


class Declared(NamedTuple):
    """A tensor that the graph declares with other dims and strides than its own, as it does packed sequences."""

    array: Tensor
    dims: tuple[int, ...]
    strides: tuple[int, ...]


Operands = Mapping[str, Tensor | Declared | None]


class _Key(NamedTuple):
    declare: Declare
    place: int | Device
    """A GPU's ordinal, which is quicker to hash than its device, or the device that serves host tensors."""
    options: tuple[tuple[str, Hashable], ...]
    layouts: tuple[tuple[Any, ...], ...]
    """Name, type, dims and strides of each tensor; or name, type and rank, for a graph of any sizes."""


_graphs: OrderedDict[_Key, tuple[str, Executable]] = OrderedDict()
"""Each graph's plan and that plan's name, built for the sizes that came first."""
_sized: OrderedDict[tuple[Any, ...], Executable] = OrderedDict()
"""Those plans with sizes bound. The keys are plain tuples with the fields of `_Key`, which are quicker to make."""


def run_graph(declare: Declare, tensors: Operands, **options: Hashable) -> None:
    """Run the graph that `declare` makes of the tensors that are not None, inputs and outputs alike.

    Their uids count from 0, and the first gives the device and the compute type. Two options go to the engine and not
    to `declare`: `knobs`, pairs of name and value, and `allow_tf32`, whose default is torch's flag for matmuls.
    """
    try:
        arrays, key, device, stream = _described(declare, tensors, options)
        executable = _sized.get(key) or remember(_sized, key, _bind_sizes(key, device))
        size = executable.plan.workspace_size
        workspace = arrays[0].new_empty(size, dtype=torch.uint8) if size else None
        executable.run(dict(enumerate(arrays)), workspace, device, stream)
    except GraphError as error:
        raise to_face_error(error) from error.__cause__


def plan_graph(declare: Declare, tensors: Operands, **options: Hashable) -> Plan:
    """The plan that `run_graph` would run, for a caller that vouches for aligned buffers which do not overlap."""
    _, key, device, _ = _described(declare, tensors, options)
    any_sizes, dims, strides = _without_sizes(key)
    if known := _graphs.get(any_sizes):
        return known[1].plan_for(dims, strides)
    return _build(any_sizes, dims, strides, device).plan


def locate(array: Tensor) -> tuple[int | Device, Device, int]:
    """Where work on this tensor runs: the place as the cache's keys have it, the device, and torch's stream."""
    if array.is_cuda:
        ordinal = array.get_device()
        return ordinal, gpu_device(ordinal), current_stream(ordinal)
    device = _host_device(array.device)
    return device, device, 0


def allows_tf32() -> bool:
    """Torch's flag for matmuls, whichever of its ways set it."""
    return torch.backends.cuda.matmul.fp32_precision == "tf32"


def run_op(op: str, tensors: Operands, **attributes: Hashable) -> None:
    """Run one op of the core on tensors that are named after its input and output ports."""
    run_graph(_declare_op, tensors, op=op, **attributes)


def add_node(graph: GraphModel, op: str, **arguments: Any) -> dict[str, TensorAttributes]:
    """Add a node and return its outputs by port. An output that is not among the arguments is virtual."""
    outputs = {port: tensor for port in OPS[op].outputs if (tensor := arguments.pop(port, None)) is not None}
    return graph.add(OPS[op], arguments, outputs).outputs


def add_pointwise(graph: GraphModel, mode: str, *operands: TensorAttributes, **arguments: Any) -> TensorAttributes:
    inputs = {f"in_{place}": operand for place, operand in enumerate(operands)}
    return add_node(graph, "pointwise", operation=PointwiseMode[mode], **inputs, **arguments)["out_0"]


def wide_type(dtype: torch.dtype) -> torch.dtype:
    """The type in which to compute with data of this type."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def plan_names(*declares: Declare) -> list[str]:
    """The name of the plan of each cached graph that one of these functions declared."""
    return [name for key, (name, _) in list(_graphs.items()) if key.declare in declares]


class CacheView:
    """The cache's entries for one graph, of which there is one for each set of sizes."""

    def __init__(self, declare: Declare) -> None:
        self._declare = declare

    def __len__(self) -> int:
        return len(self._keys())

    def clear(self) -> None:
        for key in self._keys():
            _sized.pop(key, None)

    def _keys(self) -> list[tuple[Any, ...]]:
        return [key for key in list(_sized) if _Key(*key).declare is self._declare]


def _declare_op(graph: GraphModel, tensors: Tensors, op: str, **attributes: Any) -> None:
    add_node(graph, op, **tensors, **attributes)


@cache
def gpu_device(ordinal: int) -> Device:
    return find_device(f"gpu:{ordinal}")


def _host_device(place: torch.device) -> Device:
    if place.type != "cpu":
        raise ValueError(f"tensors must be on a GPU or on the CPU, not on {place}")
    device = current_device()
    return find_device("cpu") if device.kind is DeviceKind.GPU else device


def remember(entries: OrderedDict[Any, Any], key: Hashable, value: Any) -> Any:
    """Needs no lock: each step is atomic, and two threads that miss at once only build twice."""
    entries[key] = value
    if len(entries) > MAX_PLANS:
        entries.popitem(last=False)
    return value


def _described(
    declare: Declare, tensors: Operands, options: dict[str, Hashable]
) -> tuple[list[Tensor], tuple[Any, ...], Device, int]:
    """The arrays, the key in `_sized`, the device and the stream."""
    arrays, layouts = [], []
    for name, array in tensors.items():
        if isinstance(array, Declared):
            arrays.append(array.array)
            layouts.append((name, array.array.dtype, array.dims, array.strides))
        elif array is not None:
            arrays.append(array)
            layouts.append((name, array.dtype, array.shape, array.stride()))
    if arrays[0].dtype is torch.float32:
        options.setdefault("allow_tf32", allows_tf32())
    place, device, stream = locate(arrays[0])
    return arrays, (declare, place, tuple(options.items()), tuple(layouts)), device, stream


def _without_sizes(key: tuple[Any, ...]) -> tuple[_Key, Shapes, Shapes]:
    """The key in `_graphs`, and each tensor's dims and strides."""
    declare, place, options, layouts = key
    names, dtypes, dims, strides = zip(*layouts)
    any_sizes = _Key(declare, place, options, tuple(zip(names, dtypes, map(len, dims))))
    return any_sizes, [each or (1,) for each in dims], [each or (1,) for each in strides]


def _bind_sizes(key: tuple[Any, ...], device: Device) -> Executable:
    any_sizes, dims, strides = _without_sizes(key)
    if known := _graphs.get(any_sizes):
        return known[1].with_shapes(range(len(dims)), dims, strides, any_workspace=True)
    return _build(any_sizes, dims, strides, device)


def _build(key: _Key, dims: Shapes, strides: Shapes, device: Device) -> Executable:
    wide = data_type_of(wide_type(key.layouts[0][1]))
    graph = GraphModel(intermediate_type=wide, compute_type=wide)
    tensors = {}
    for uid, (name, dtype, _) in enumerate(key.layouts):
        tensor = TensorAttributes().set_name(name).set_uid(uid).set_data_type(data_type_of(dtype))
        tensors[name] = tensor.set_dim(dims[uid]).set_stride(strides[uid])
    options: dict[str, Any] = dict(key.options)
    knobs = dict(options.pop("knobs", ()))
    allow_tf32 = options.pop("allow_tf32", False)
    key.declare(graph, tensors, **options)
    program = Program(graph)
    if not allow_tf32:
        program.filter.barred_numerics.add(NumericalNote.DOWN_CONVERT_INPUTS)  # whatever the core's default is
    elif device.target and device.target.has_tf32:
        knobs["tf32"] = 1
    executable = program.compile(device, knobs)
    name = next(entry.name for entry in program.plans if entry.built is executable)
    remember(_graphs, key, (name, executable))
    return executable
