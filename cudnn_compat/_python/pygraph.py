"""NVIDIA's `pygraph`: the op families, and the steps from a declared graph to a run."""

from collections.abc import Mapping, Sequence
from typing import Any

from hipdnn_core import GraphModel, Handle, Program

from . import enums
from .attention import AttentionOps
from .convolution import ConvolutionOps
from .declaring import NOT_SET, TypeLike
from .errors import translated
from .handles import core_handle
from .matmul import MatmulOps
from .moe import MoeOps
from .norms import NormOps
from .pointwise import PointwiseOps
from .quantization import QuantizationOps
from .reduction import ReductionOps
from .rope import RopeOps
from .tensors import core_type, tensor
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
):
    """A graph of tensor operations: declare it, build it once, execute it many times."""

    def __init__(
        self,
        name: str = "test_graph",
        io_data_type: TypeLike = NOT_SET,
        intermediate_data_type: TypeLike = NOT_SET,
        compute_data_type: TypeLike = NOT_SET,
        handle: int | None = None,
        is_override_shape_enabled: bool = False,
    ) -> None:
        types = core_type(io_data_type), core_type(intermediate_data_type), core_type(compute_data_type)
        self._program = Program(GraphModel(name, *types, override_shapes=is_override_shape_enabled), first_uid=1)
        self._declared = []
        self._handle = None if handle is None else core_handle(handle)

    def key(self) -> int:
        """A hash that is equal for equal graphs."""
        return self._program.model.key()

    @translated
    def validate(self) -> None:
        self._program.validate()

    @translated
    def build_operation_graph(self) -> None:
        self._handle = self._handle or Handle()
        self._program.lower(self._handle, also=self._declared)

    @translated
    def create_execution_plans(self, modes: Sequence[enums.heur_mode]) -> None:
        self._program.create_plans()

    @translated
    def check_support(self) -> None:
        self._program.check_support()

    @translated
    def build_plans(self, policy: enums.build_plan_policy = enums.build_plan_policy.HEURISTICS_CHOICE) -> None:
        self._program.build_plans(build_all=policy is enums.build_plan_policy.ALL)

    def build(self, modes: Sequence[enums.heur_mode] = ()) -> None:
        self.build_operation_graph()
        self.create_execution_plans(modes)
        self.build_plans()

    def get_execution_plan_count(self) -> int:
        return len(self._program.plans)

    @translated
    def get_workspace_size(self) -> int:
        return self._program.executable().plan.workspace_size

    @translated
    def execute(
        self,
        tensor_to_device_buffer: Mapping[Any, Any],
        workspace: Any = None,
        handle: int | None = None,
        override_uids: Sequence[int] | None = None,
        override_shapes: Sequence[Sequence[int]] | None = None,
        override_strides: Sequence[Sequence[int]] | None = None,
    ) -> None:
        executable = self._program.executable()
        if override_uids or override_shapes or override_strides:
            executable = executable.with_shapes(override_uids, override_shapes, override_strides)
        buffers = {key.uid if type(key) is tensor else key: array for key, array in tensor_to_device_buffer.items()}
        runner = self._handle if handle is None else core_handle(handle)
        assert runner is not None
        executable.run(buffers, workspace, runner.device, runner.stream)


OP_METHODS = frozenset(
    name
    for family in pygraph.__mro__
    if family.__name__.endswith("Ops")
    for name in vars(family)
    if not name.startswith("_")
)
"""The methods that add a node."""
