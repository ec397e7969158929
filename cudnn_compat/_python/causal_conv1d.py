"""NVIDIA's two causal conv1d functions, which take raw addresses of contiguous arrays and need no graph."""

from collections.abc import Mapping
from functools import lru_cache

from hipdnn_core import (
    OPS,
    CausalConv1dActivation,
    DataType,
    Device,
    TensorAttributes,
    current_device,
    packed_strides,
)
from hipdnn_core.internal import Executable, GraphModel, Program, scratch_memory

from .errors import InvalidValueError, translated

_TYPES = {0: DataType.FLOAT, 1: DataType.DOUBLE, 2: DataType.HALF, 9: DataType.BFLOAT16}
"""By their numbers in cudnnDataType_t, which differ from those of `cudnn.data_type`."""
_PLANS_KEPT = 256


def causal_conv1d_forward(
    stream: int,
    x_ptr: int,
    weight_ptr: int,
    bias_ptr: int,
    out_ptr: int,
    batch: int,
    dim: int,
    seq_len: int,
    kernel_size: int,
    data_type: int,
    activation: int,
) -> None:
    """x and out are (batch, dim, seq_len), weight (dim, kernel_size) and bias (dim).

    The type is 0 (float), 1 (double), 2 (half) or 9 (bfloat16), and the activation 0 (none) or 1 (SiLU).
    """
    addresses = {"x": x_ptr, "weight": weight_ptr, "bias": bias_ptr, "y": out_ptr}
    _run_numbered(stream, addresses, (batch, dim, seq_len, kernel_size), data_type, data_type, activation)


def causal_conv1d_backward(
    stream: int,
    x_ptr: int,
    weight_ptr: int,
    bias_ptr: int,
    dy_ptr: int,
    dx_ptr: int,
    dweight_ptr: int,
    dbias_ptr: int,
    batch: int,
    dim: int,
    seq_len: int,
    kernel_size: int,
    data_type: int,
    dw_data_type: int,
    activation: int,
) -> None:
    """The gradients of `causal_conv1d_forward`. dweight and dbias have the type `dw_data_type`, and are overwritten.

    It allocates its own workspace, so it waits for the GPU and cannot be captured; `ops.causal_conv1d` does neither.
    """
    addresses = {"x": x_ptr, "weight": weight_ptr, "bias": bias_ptr, "dy": dy_ptr}
    addresses |= {"dx": dx_ptr, "dweight": dweight_ptr, "dbias": dbias_ptr}
    _run_numbered(stream, addresses, (batch, dim, seq_len, kernel_size), data_type, dw_data_type, activation)


@translated
def _run_numbered(
    stream: int, addresses: Mapping[str, int], sizes: tuple[int, ...], data_type: int, dw_type: int, activation: int
) -> None:
    for number in (data_type, dw_type):
        if number not in _TYPES:
            known = ", ".join(f"{key} ({dtype.name})" for key, dtype in _TYPES.items())
            raise InvalidValueError(f"causal conv1d: the data type {number} is not one of {known}")
    if activation not in list(CausalConv1dActivation):
        raise InvalidValueError(f"causal conv1d: the activation {activation} is neither 0 (none) nor 1 (SiLU)")
    device, types = current_device(), (_TYPES[data_type], _TYPES[dw_type])
    executable = plan_for(device, tuple(addresses), sizes, types, CausalConv1dActivation(activation))
    with scratch_memory(device, executable.plan.workspace_size) as workspace:
        executable.run(dict(enumerate(addresses.values())), workspace, device, stream)


@lru_cache(_PLANS_KEPT)
def plan_for(
    device: Device,
    ports: tuple[str, ...],
    sizes: tuple[int, ...],
    types: tuple[DataType, DataType],
    activation: CausalConv1dActivation,
) -> Executable:
    """The pass that has these ports, whose uids are their places.

    The sizes are batch, channels, length and width; the types those of the data and of dweight and dbias.
    """
    batch, channels, length, width = sizes
    op = OPS["causal_conv1d_backward" if "dy" in ports else "causal_conv1d"]
    inputs: dict[str, TensorAttributes] = {}
    outputs: dict[str, TensorAttributes] = {}
    for uid, port in enumerate(ports):
        parameter = {"weight": (channels, width), "bias": (channels,)}.get(port.removeprefix("d"))
        dims = parameter or (batch, channels, length)
        tensor = TensorAttributes().set_name(port).set_uid(uid).set_dim(dims).set_stride(packed_strides(dims))
        tensor.set_data_type(types[port in ("dweight", "dbias")])
        (inputs if port in op.inputs else outputs)[port] = tensor
    program = Program(GraphModel(compute_type=DataType.DOUBLE if types[0] == DataType.DOUBLE else DataType.FLOAT))
    program.model.add(op, {**inputs, "activation": activation}, outputs)
    return program.compile(device)
