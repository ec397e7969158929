"""NVIDIA's `pygraph`: its settings and tensors, and reading it back. The ops and the lifecycle are its two bases."""

from __future__ import annotations

import json
from collections.abc import Sequence
from enum import Enum
from operator import index as as_int
from typing import Any, Literal

from hipdnn_core import KernelCache, ScalarType, TensorAttributes, packed_strides
from hipdnn_core.internal import GraphModel, Program, layout_of

from . import enums, explaining
from .devices import device_properties
from .errors import InvalidValueError, translated
from .handles import core_handle
from .inspecting import GraphContext, Node, described
from .lifecycle import Lifecycle
from .ops import Ops
from .tensors import NOT_SET, TypeLike, core_type, face_type
from .tensors import tensor as Tensor

FIRST_UID = 1


class pygraph(Ops, Lifecycle):
    """A graph of tensor operations: declare it, build it once, execute it many times.

    Plans are made for `device_property` if it is given, else for the handle's device, else for the current one.
    `sm_count` sizes them for that many compute units. `sm_version`, `is_dynamic_shape_enabled` and
    `is_cuda_graph_replay_expected` are hints that no engine needs: the device is asked, and sizes are always kernel
    arguments.
    """

    def __init__(
        self,
        name: str = "test_graph",
        io_data_type: TypeLike = NOT_SET,
        intermediate_data_type: TypeLike = NOT_SET,
        compute_data_type: TypeLike = NOT_SET,
        handle: int | None = None,
        sm_count: int | None = None,
        sm_version: int | None = None,
        kernel_cache: KernelCache | None = None,
        device_property: device_properties | None = None,
        is_dynamic_shape_enabled: bool = False,
        is_override_shape_enabled: bool = False,
        cuda_graph_retention: enums.cuda_graph_retention | None = None,
        *,
        is_cuda_graph_replay_expected: bool = False,
    ) -> None:
        types = core_type(io_data_type), core_type(intermediate_data_type), core_type(compute_data_type)
        model = GraphModel(name, *types, override_shapes=bool(is_override_shape_enabled), infers_types=True)
        self._program = Program(model, FIRST_UID)
        if not (kernel_cache is None or isinstance(kernel_cache, KernelCache)):
            raise TypeError(f"kernel_cache must come from create_kernel_cache, not be {kernel_cache!r}")
        self._program.kernel_cache = kernel_cache
        self._declared = []
        self._bound = {}
        self._handle = None if handle is None else core_handle(handle)
        self._sm_count = None if sm_count is None else as_int(sm_count)
        if self._sm_count is not None and self._sm_count < 0:
            raise ValueError(f"sm_count is {sm_count}; it must be positive, or 0 for the whole device")
        if not (device_property is None or isinstance(device_property, device_properties)):
            raise TypeError(f"device_property must come from create_device_properties, not be {device_property!r}")
        self._described = device_property._device if device_property else None
        self._retention = cuda_graph_retention or enums.cuda_graph_retention.PER_GRAPH
        self.is_cuda_graph_replay_expected = is_cuda_graph_replay_expected

    def get_cuda_graph_retention(self) -> enums.cuda_graph_retention:
        return self._retention

    def tensor(
        self,
        dim: Sequence[int],
        stride: Sequence[int] | None = None,
        data_type: TypeLike = NOT_SET,
        is_virtual: bool = False,
        is_pass_by_value: bool = False,
        ragged_offset: Tensor | None = None,
        reordering_type: enums.tensor_reordering | None = enums.tensor_reordering.NONE,
        name: str = "",
        uid: int | None = -1,
        ragged_offset_multiplier: int = 1,
        alignment_value: int = 1,
    ) -> Tensor:
        """Declare a tensor. Strides count elements, and are row-major if left out.

        An unset type becomes the graph's intermediate type for a virtual tensor, and its io type otherwise.
        """
        made = Tensor().set_dim(dim)
        made.set_stride(packed_strides(made.dims) if stride is None else stride)
        made.set_name(name).set_data_type(data_type)
        made.is_virtual, made.is_runtime = bool(is_virtual), bool(is_pass_by_value)
        if ragged_offset is not None:
            made.set_ragged_offset(ragged_offset)
        if reordering_type is not None and reordering_type is not enums.tensor_reordering.NONE:
            made.set_reordering_type(reordering_type)
        if uid is not None and uid != -1:
            made.set_uid(uid)
        if ragged_offset_multiplier != 1 or alignment_value != 1:
            made.set_ragged_offset_multiplier(ragged_offset_multiplier).set_alignment_value(alignment_value)
        return self._declare(made)

    def tensor_like(
        self, input: Any = None, name: str = "", is_virtual: bool | None = None, *, template: Any = None
    ) -> Tensor:
        """Declare a tensor like an array or like another graph tensor. A host array is marked pass-by-value.

        `template` is 1.35's name for `input`.
        """
        source = template if input is None else input
        if isinstance(source, TensorAttributes):
            made = self._declare(Tensor().assign(source).clear_uid().set_name(name))
            made.set_dim(source.get_dim()).set_stride(source.get_stride())
        else:
            dims, strides, dtype, on_host = layout_of(source)
            made = self.tensor(dims, strides, dtype, is_pass_by_value=on_host and not is_virtual, name=name)
        return made if is_virtual is None else made.set_is_virtual(is_virtual)

    @translated
    def tensor_scalar(self, value: Any, scalar_type: enums.scalar_type, name: str = "") -> Tensor:
        """A scalar that needs no buffer. A RUNTIME_PARAM takes another value from the variant pack, if that has one.

        A float is FLOAT, an int INT32 where it fits, and a NumPy number keeps its type.
        """
        return self._declare(Tensor(value, ScalarType[scalar_type.name]).set_name(name))

    @property
    def context(self) -> GraphContext:
        model = self._program.model
        return GraphContext(*map(face_type, (model.io_type, model.intermediate_type, model.compute_type)))

    @property
    def nodes(self) -> list[Node]:
        return [described(node) for node in self._program.model.nodes]

    @property
    def tensors(self) -> dict[str, Tensor]:
        """Every tensor by name. One whose name is empty or taken is listed as `tensor_N`."""
        found: dict[str, Tensor] = {}
        for place, each in enumerate(self._all_tensors()):
            name = each.name
            while not name or name in found:
                name, place = f"tensor_{place}", place + 1
            found[name] = each
        return found

    def find_tensor(self, name_or_uid: str | int) -> Tensor | None:
        """The tensor with a name or uid, if there is one. A name that several share is a ValueError."""
        if isinstance(name_or_uid, str):
            return self._find_named(name_or_uid)
        return next((each for each in self._all_tensors() if each.uid == as_int(name_or_uid)), None)

    def query_tensor_attributes_of_uid(self, uid: int) -> Tensor:
        """A copy of the tensor with this uid."""
        found = self.find_tensor(as_int(uid))
        if found is None:
            raise InvalidValueError(f"no tensor of the graph has uid {uid}")
        return Tensor().assign(found)

    def get_node(self, name: str) -> Node | None:
        return next((described(node) for node in self._program.model.nodes if node.name == name), None)

    def get_inputs(self) -> list[Tensor]:
        """The tensors that are not virtual and that no node writes."""
        written = self._written()
        return [each for each in self._all_tensors() if not each.is_virtual and each not in written]

    def get_outputs(self) -> list[Tensor]:
        """The tensors that are not virtual and that a node writes."""
        written = self._written()
        return [each for each in self._all_tensors() if not each.is_virtual and each in written]

    def inspect(self) -> dict[str, Any]:
        """The context, nodes and tensors as plain dicts and lists."""
        names = {each: name for name, each in self.tensors.items()}
        return {
            "context": {field: str(value) for field, value in vars(self.context).items()},
            "nodes": [
                {
                    "name": node.name,
                    "type": node.node_type.name,
                    "inputs": {port: names[each] for port, each in node.inputs.items()},
                    "outputs": {port: names[each] for port, each in node.outputs.items()},
                    "params": {key: v.name if isinstance(v, Enum) else v for key, v in node.params.items()},
                }
                for node in self.nodes
            ],
            "tensors": {
                name: {"dim": t.dim, "stride": t.stride, "dtype": str(t.data_type), "is_virtual": t.is_virtual}
                | {"uid": t.get_uid()}
                for t, name in names.items()
            },
        }

    @translated
    def explain(self, index: int | None = None, format: Literal["text", "svg"] = "text") -> str:
        """Which nodes went into which kernel, with tiles and workspace: for the built plan, or for one of the list."""
        if format not in ("text", "svg"):
            raise ValueError(f"the format must be 'text' or 'svg', not {format!r}")
        executable = self._program.executable(None if index is None else as_int(index))
        name = next(entry.name for entry in self._program.plans if entry.built is executable)
        return (explaining.as_svg if format == "svg" else explaining.as_text)(executable, name)

    def _declare(self, made: Tensor) -> Tensor:
        self._declared.append(made)
        return made

    def _written(self) -> set[TensorAttributes]:
        return {each for node in self._program.model.nodes for each in node.outputs.values()}

    def __repr__(self) -> str:
        return json.dumps(self.inspect(), indent=2, default=str)
