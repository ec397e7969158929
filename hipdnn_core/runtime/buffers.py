"""What a caller's array says about itself: its address and, where it tells, its place, size and layout."""

import ctypes
import sys
from typing import Any, NamedTuple

import numpy as np

from ..graph.layout import Shape, packed_strides, reach
from ..graph.types import TYPES_BY_NUMPY_NAME, DataType

HOST = -1


class Buffer(NamedTuple):
    address: int
    size: int | None = None
    """Bytes from the address to the end of the allocation."""
    ordinal: int | None = None
    """The GPU that holds it, HOST, or None for memory that either side may reach."""
    writable: bool = True
    owner: Any = None
    """Keeps the memory alive."""


class ArrayLayout(NamedTuple):
    dims: Shape
    strides: Shape
    dtype: DataType
    on_host: bool


def torch_tensor_class() -> Any:
    """`torch.Tensor` if the program has imported torch, else None."""
    return getattr(sys.modules.get("torch"), "Tensor", None)


def data_type_of(dtype: Any) -> DataType:
    """The element type that a torch or NumPy dtype stands for."""
    is_torch = type(dtype).__module__ == "torch"
    name = str(dtype).removeprefix("torch.").removesuffix("_x2") if is_torch else np.dtype(dtype).name
    if name not in TYPES_BY_NUMPY_NAME:
        raise TypeError(f"no tensor data type stands for {dtype}")
    return TYPES_BY_NUMPY_NAME[name]


def element_name(array: Any) -> str | None:
    """What NumPy or ml_dtypes calls an array's elements; None for memory without a type."""
    if isinstance(array, torch_tensor_class() or ()):
        return str(array.dtype).removeprefix("torch.").removesuffix("_x2")
    if isinstance(array, np.ndarray) or _is_cupy(array):
        name = array.dtype.name
        return None if name.startswith(("void", "bytes")) else name if array.dtype.isnative else f"big-endian {name}"
    tensor, _capsule = _dlpack(array)
    return _DLPACK_KINDS.get(tensor.code, "").format(tensor.bits) or None


def locate(array: Any) -> Buffer:
    """Find the memory of a torch, NumPy, CuPy or DLPack array, or of a raw address."""
    if isinstance(array, int):
        return Buffer(array)
    if isinstance(array, torch_tensor_class() or ()):
        size = array.untyped_storage().nbytes() - array.storage_offset() * array.element_size()
        return Buffer(array.data_ptr(), size, array.get_device())
    if isinstance(array, np.ndarray):
        address, root = array.ctypes.data, array
        while isinstance(root.base, np.ndarray):
            root = root.base
        end = max(np.lib.array_utils.byte_bounds(part)[1] for part in (root, array))
        return Buffer(address, end - address, HOST, array.flags.writeable, array)
    if _is_cupy(array):
        memory = array.data.mem
        size = memory.ptr + memory.size - array.data.ptr if memory.size else None  # foreign memory may give no size
        return Buffer(array.data.ptr, size, array.data.device_id)
    tensor, capsule = _dlpack(array)
    dims, strides = tensor.layout()
    size = -(-reach(dims, strides)[1] * tensor.bits * tensor.lanes // 8)
    return Buffer((tensor.data or 0) + tensor.byte_offset, size, tensor.ordinal(), owner=capsule)


def own_size(array: Any) -> int | None:
    """The bytes from an array's address to its own last element, where `locate` counts the whole allocation."""
    if isinstance(array, torch_tensor_class() or ()):
        return reach(array.shape, array.stride())[1] * int(array.element_size())
    if isinstance(array, np.ndarray) or _is_cupy(array):
        return reach((*array.shape, array.itemsize), (*array.strides, 1))[1]
    return locate(array).size


def layout_of(array: Any) -> ArrayLayout:
    """Dims, strides in elements, and type. An array of rank 0 counts as one of dims [1]."""
    if isinstance(array, torch_tensor_class() or ()):
        dims, strides, dtype, on_host = tuple(array.shape), array.stride(), data_type_of(array.dtype), array.is_cpu
    elif isinstance(array, np.ndarray) or _is_cupy(array):
        if any(step % array.itemsize for step in array.strides):
            raise TypeError(f"the byte strides {array.strides} are not whole elements of {array.dtype}")
        dims, strides = array.shape, tuple(step // array.itemsize for step in array.strides)
        dtype, on_host = data_type_of(array.dtype), isinstance(array, np.ndarray)
    else:
        tensor, _capsule = _dlpack(array)
        (dims, strides), dtype, on_host = tensor.layout(), tensor.data_type(), tensor.ordinal() == HOST
    return ArrayLayout(dims or (1,), strides or (1,), dtype, on_host)


def _is_cupy(array: Any) -> bool:
    return isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ()))


_DLPACK_CPU, _DLPACK_CUDA, _DLPACK_ROCM = 1, 2, 10
_DLPACK_KINDS = {0: "int{}", 1: "uint{}", 2: "float{}", 4: "bfloat{}", 6: "bool", 10: "float8_e4m3fn"} | {
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
    14: "float8_e8m0fnu",
    17: "float4_e2m1fn",
}
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("dims", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )

    def layout(self) -> tuple[Shape, Shape]:
        dims = tuple(self.dims[: self.rank])
        return dims, tuple(self.strides[: self.rank]) if self.strides else packed_strides(dims)

    def ordinal(self) -> int | None:
        return {_DLPACK_CPU: HOST, _DLPACK_CUDA: self.device_id, _DLPACK_ROCM: self.device_id}.get(self.device_type)

    def data_type(self) -> DataType:
        name = _DLPACK_KINDS.get(self.code, "").format(self.bits)
        if name not in TYPES_BY_NUMPY_NAME:
            raise TypeError(f"no tensor data type stands for DLPack's type code {self.code} with {self.bits} bits")
        return TYPES_BY_NUMPY_NAME[name]


def _dlpack(array: Any) -> tuple[_DLTensor, Any]:
    if not hasattr(array, "__dlpack__"):
        raise TypeError(f"a {type(array).__name__} is neither an array with __dlpack__ nor an address")
    capsule = array.__dlpack__()
    return _DLTensor.from_address(_capsule_pointer(capsule, b"dltensor")), capsule
