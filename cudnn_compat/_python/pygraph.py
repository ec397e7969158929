"""NVIDIA's `pygraph`: the op families, and the steps from a declared graph to a run."""

import json
from operator import index

from hipdnn_core import KernelCache
from hipdnn_core.internal import GraphModel, Program

from . import enums
from .attention import AttentionOps
from .convolution import ConvolutionOps
from .declaring import FIRST_UID, NOT_SET, TypeLike
from .devices import device_properties
from .executing import Executing
from .handles import core_handle
from .inspecting import Inspecting
from .matmul import MatmulOps
from .moe import MoeOps
from .norms import NormOps
from .pointwise import PointwiseOps
from .quantization import QuantizationOps
from .reduction import ReductionOps
from .rope import RopeOps
from .storing import Storing
from .tensors import core_type
from .views import ViewOps


class pygraph(
    AttentionOps,
    ConvolutionOps,
    MatmulOps,
    MoeOps,
    NormOps,
    PointwiseOps,
    QuantizationOps,
    ReductionOps,
    RopeOps,
    ViewOps,
    Executing,
    Inspecting,
    Storing,
):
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
        self._program = Program(GraphModel(name, *types, override_shapes=bool(is_override_shape_enabled)), FIRST_UID)
        if not (kernel_cache is None or isinstance(kernel_cache, KernelCache)):
            raise TypeError(f"kernel_cache must come from create_kernel_cache, not be {kernel_cache!r}")
        self._program.kernel_cache = kernel_cache
        self._declared = []
        self._handle = None if handle is None else core_handle(handle)
        self._sm_count = None if sm_count is None else index(sm_count)
        if self._sm_count is not None and self._sm_count < 0:
            raise ValueError(f"sm_count is {sm_count}; it must be positive, or 0 for the whole device")
        if not (device_property is None or isinstance(device_property, device_properties)):
            raise TypeError(f"device_property must come from create_device_properties, not be {device_property!r}")
        self._described = device_property._device if device_property else None
        self._retention = cuda_graph_retention or enums.cuda_graph_retention.PER_GRAPH
        self.is_cuda_graph_replay_expected = is_cuda_graph_replay_expected

    def get_cuda_graph_retention(self) -> enums.cuda_graph_retention:
        return self._retention

    def __repr__(self) -> str:
        return json.dumps(self.inspect(), indent=2, default=str)


OP_METHODS = frozenset(
    name
    for family in pygraph.__mro__
    if family.__name__.endswith("Ops")
    for name in vars(family)
    if not name.startswith("_")
)
"""The methods that add a node."""
