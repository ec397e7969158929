"""Running a built graph."""

import sys
from collections.abc import Mapping, Sequence
from operator import index as as_int
from typing import Any

from hipdnn_core import Device, DeviceKind, GraphError, TensorAttributes, current_device
from hipdnn_core.internal import Executable, record_gpu_graph

from .building import Building
from .errors import to_face_error, translated
from .handles import core_handle
from .tensors import tensor

Pack = Mapping[Any, Any] | Sequence[Any]
"""Buffers by graph tensor, uid or name; or a list of them, which `tensor_uids` labels."""
Shapes = Sequence[Sequence[int]]


class Executing(Building):
    @translated
    def get_workspace_size(
        self,
        handle: int | None = None,
        override_uids: Sequence[int] | None = None,
        override_shapes: Shapes | None = None,
        override_strides: Shapes | None = None,
    ) -> int:
        """The bytes of scratch memory that `execute` needs, with these overrides if any are given."""
        executable = self._program.executable()
        if override_uids is not None or override_shapes is not None or override_strides is not None:
            executable = executable.with_shapes(override_uids, override_shapes, override_strides)
        return executable.plan.workspace_size

    @translated
    def get_workspace_size_plan_at_index(
        self,
        index: int,
        handle: int | None = None,
        override_uids: Sequence[int] | None = None,
        override_shapes: Shapes | None = None,
        override_strides: Shapes | None = None,
    ) -> int:
        """`get_workspace_size` for one plan of the list, which is compiled now if it has not been."""
        executable = self._program.executable(as_int(index))
        return executable.with_shapes(override_uids, override_shapes, override_strides).plan.workspace_size

    def get_context_size(self) -> int:
        """0: only NVIDIA's linear-attention plans keep a context between calls."""
        return 0

    def execute(
        self,
        tensor_to_device_buffer: Pack | None = None,
        workspace: Any = None,
        handle: int | None = None,
        override_uids: Sequence[int] | None = None,
        override_shapes: Shapes | None = None,
        override_strides: Shapes | None = None,
        tensor_uids: Sequence[int] | None = None,
        context: None = None,
        *,
        tensor_dict: Pack | None = None,
    ) -> None:
        """Queue the built plan on the handle's stream; with no handle here or on the graph, on torch's current one.

        A buffer is a torch, CuPy, NumPy or DLPack array, or an address, and is read through the declared dims and
        strides. The overrides give tensors other dims and strides for this call. `tensor_dict` is 1.35's name for the
        first argument.
        """
        if context is not None:
            raise ValueError("`context` must be None: no plan has one")
        try:
            executable = self._program.executable()
            if override_uids is not None or override_shapes is not None or override_strides is not None:
                executable = executable.with_shapes(override_uids, override_shapes, override_strides)
            pack = tensor_dict if tensor_to_device_buffer is None else tensor_to_device_buffer
            executable.run(self._by_uid(pack, tensor_uids), workspace, *self._place(executable, handle))
        except GraphError as error:  # `translated` would cost a microsecond
            raise to_face_error(error) from error.__cause__

    @translated
    def execute_plan_at_index(
        self,
        tensor_to_device_buffer: Pack | None = None,
        workspace: Any = None,
        index: int = 0,
        handle: int | None = None,
        override_uids: Sequence[int] | None = None,
        override_shapes: Shapes | None = None,
        override_strides: Shapes | None = None,
        tensor_uids: Sequence[int] | None = None,
        *,
        tensor_dict: Pack | None = None,
    ) -> None:
        """`execute` with one plan of the list, which is compiled now if it has not been."""
        executable = self._program.executable(as_int(index))
        if override_uids is not None or override_shapes is not None or override_strides is not None:
            executable = executable.with_shapes(override_uids, override_shapes, override_strides)
        pack = tensor_dict if tensor_to_device_buffer is None else tensor_to_device_buffer
        executable.run(self._by_uid(pack, tensor_uids), workspace, *self._place(executable, handle))

    def populate_cuda_graph(self, handle: int, variant_pack: Pack, workspace: Any, cuda_graph: int) -> None:
        """Record what `execute` would queue into an empty CUDA or HIP graph, given by its address."""
        self._record(handle, variant_pack, workspace, cuda_graph, replace=False)

    def update_cuda_graph(self, handle: int, variant_pack: Pack, workspace: Any, cuda_graph: int) -> None:
        """Give other buffers and scalars to a graph that `populate_cuda_graph` filled."""
        self._record(handle, variant_pack, workspace, cuda_graph, replace=True)

    @translated
    def _record(self, handle: int, pack: Pack, workspace: Any, gpu_graph: int, replace: bool) -> None:
        executable, buffers = self._program.executable(), self._by_uid(pack, None)
        device = self._place(executable, handle)[0]
        record_gpu_graph(
            device, int(gpu_graph), lambda stream: executable.run(buffers, workspace, device, stream), replace
        )

    def _place(self, executable: Executable, handle: int | None) -> tuple[Device, int]:
        """The device and the stream of one call."""
        if handle is not None:
            core = core_handle(handle)
            return core.device, core.stream
        if self._handle is not None:
            self._handle.check_alive()
            return self._handle.device, self._handle.stream
        device = current_device() if self._described else executable.device
        torch = sys.modules.get("torch")
        if device.kind is DeviceKind.GPU and torch and torch.cuda.is_initialized():
            return device, torch._C._cuda_getCurrentRawStream(device.ordinal)
        return device, 0

    def _by_uid(self, pack: Any, uids: Sequence[int] | None) -> dict[Any, Any]:
        if uids is not None:
            if isinstance(pack, Mapping) or not len(pack) == len(uids) == len(set(uids)):
                raise ValueError(f"tensor_uids needs a list of {len(uids)} buffers, and no uid twice: got {list(uids)}")
            return dict(zip(map(as_int, uids), pack))
        try:
            entries = pack.items()
        except AttributeError:
            raise TypeError(
                f"the variant pack must be a dict, or come with tensor_uids; got {type(pack).__name__}"
            ) from None
        return {
            key.uid if type(key) is tensor else key if type(key) is int else self._uid_of(key): buffer
            for key, buffer in entries
        }

    def _uid_of(self, key: Any) -> int | None:
        if isinstance(key, str):
            found = self._find_named(key)
            if found is None:
                raise ValueError(f"the variant pack has the key {key!r}, but no tensor has that name")
            return found.uid
        return None if key is None else key.uid if isinstance(key, TensorAttributes) else as_int(key)
