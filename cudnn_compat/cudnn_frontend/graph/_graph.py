"""cuDNN's `Graph`: the native one, with the tensors that it owns, deferred errors and the rules for an empty graph."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import hipdnn_core
from hipdnn_core import (
    BuildPlanPolicy,
    Error,
    ErrorCode,
    GraphError,
    Handle,
    HeuristicMode,
    NumericalNote,
    Out,
    ScalarType,
    TensorAttributes,
)
from hipdnn_core.internal import Executable, Program, record_gpu_graph, returns_error

from ..._python import knobs as knob_names
from ..._python.errors import cudnnGraphNotSupportedError
from ..._python.handles import core_handle
from .._types import BehaviorNote_t, KernelCache, Knob, KnobType_t
from ._operations import Operations

log = logging.getLogger("hipdnn_core")


class Graph(Operations):
    """A setter that cannot be honoured still chains: the first such error is what every later step returns.

    The handle that cuDNN's deprecated overloads take first, as in `build_plans(handle)`, is accepted and not needed.
    """

    _barred_code = ErrorCode.GRAPH_NOT_SUPPORTED

    def __init__(self) -> None:
        super().__init__()
        self._owned: list[TensorAttributes] = []
        self._deferred: Error = Error()
        self._built_empty = False

    @property
    def _program(self) -> Program:
        self._deferred.raise_if_bad()
        return self._state

    @property
    def _is_empty(self) -> bool:
        return not self._program.model.nodes

    @property
    def _with_nodes(self) -> Program:
        if self._is_empty:
            raise GraphError(ErrorCode.INVALID_VALUE, "the graph is empty, so it has no compiled execution plan")
        return self._state

    @staticmethod
    def _live(handle: Any) -> Handle:
        """A handle of the Python API serves too."""
        try:
            return hipdnn_core.Graph._live(core_handle(handle) if isinstance(handle, int) else handle)
        except RuntimeError as error:
            raise GraphError(ErrorCode.HANDLE_ERROR, str(error)) from None

    # Declaring

    def _defer(self, message: str, code: ErrorCode = ErrorCode.INVALID_VALUE) -> Self:
        if self._deferred.is_good():
            self._deferred = Error(code, message)
        return self

    def set_sm_count(self, count: int) -> Self:
        return self._defer("SM count cannot be set: plans are made for all of the handle's device")

    def set_sm_version(self, version: int) -> Self:
        return self._defer("SM version cannot be set: plans are made for the handle's device")

    def set_device_properties(self, properties: object) -> Self:
        return self._defer("Device properties cannot be set: plans are made for the handle's device")

    def set_dynamic_shape_enabled(self, is_enabled: bool) -> Self:
        log.info("set_dynamic_shape_enabled changes nothing: sizes are always kernel arguments")
        return self

    def set_kernel_cache(self, cache: KernelCache | None) -> Self:
        self._state.kernel_cache = cache._core if isinstance(cache, KernelCache) else None
        return self

    def tensor(  # type: ignore[override]
        self, source: Any, scalar_type: ScalarType = ScalarType.COMPILE_TIME_CONST
    ) -> TensorAttributes:
        """A copy of a `Tensor_attributes`, or a scalar of a number's type. It is checked even if no node uses it."""
        self._owned.append(super().tensor(source, scalar_type))
        return self._owned[-1]

    def tensor_like(self, tensor: TensorAttributes, name: str = "") -> TensorAttributes:  # type: ignore[override]
        self._owned.append(super().tensor_like(tensor, name))
        return self._owned[-1]

    @returns_error
    def query_tensor_attributes_of_uid(self, uid: int, tensor: TensorAttributes) -> None:
        """Fill `tensor` with a copy of the one that has this uid."""
        found = next((each for each in (*self._owned, *self._state.model.find_tensors()) if each.uid == uid), None)
        if found is None:
            raise GraphError(ErrorCode.INVALID_VALUE, f"no tensor has the uid {uid}")
        tensor.assign(found)

    def key(self) -> int:
        """A hash that is equal for equal graphs."""
        return self._state.model.key()

    def print(self) -> str:
        """The graph as hipDNN's JSON; `{}` until the operation graph is built."""
        return self._state.to_json() if self._state.is_lowered else "{}"

    # Building

    @returns_error
    def validate(self) -> None:
        self._program.check_declared(self._owned)
        self._program.validate()

    @returns_error
    def build_operation_graph(self, handle: Any = None) -> None:
        self._program.check_declared(self._owned)
        if self._is_empty:
            self._built_empty = True
        else:
            self._program.lower(self._live(handle), also=self._owned)

    @returns_error
    def create_execution_plans(self, modes: Sequence[HeuristicMode] = ()) -> None:
        """List the engines' plans, best first. The filters stay."""
        if not self._is_empty:
            self._program.create_plans()

    @returns_error
    def check_support(self, handle: Any = None) -> None:
        if not self._is_empty:
            self._program.check_support()

    def build_plans(self, *arguments: Any) -> Error:
        """Takes ([handle,] policy = HEURISTICS_CHOICE, do_multithreaded_builds = False)."""
        if self._deferred.is_bad() or self._is_empty:
            return self._deferred
        return super().build_plans(_policy(arguments))

    def build(self, *arguments: Any) -> Error:
        """Takes (handle, modes, policy = HEURISTICS_CHOICE, do_multithreaded_builds = False)."""
        handle = None if not arguments or isinstance(arguments[0], Sequence) else arguments[0]
        return super().build(handle, (), _policy(arguments))  # type: ignore[arg-type]

    @returns_error
    def build_plan_at_index(self, *handle_and_index: Any) -> None:
        """Takes ([handle,] index), and lists the plans first if that has not been done."""
        if not self._with_nodes.plans:
            self._program.create_plans()
        super().build_plan_at_index(handle_and_index[-1]).raise_if_bad()

    @returns_error
    def get_engine_count(self, count: Out) -> None:
        """How many engines can run the graph. They are numbered from 0, best first."""
        count.value = 0 if self._is_empty else len(self._program.ranked_engines())

    @returns_error
    def get_knobs_for_engine(self, engine: int, knobs: list[Knob]) -> None:  # type: ignore[override]
        found = knob_names.knobs_of(self._engine(engine), self._program)
        knobs[:] = [Knob(each.type, each.max_value, each.min_value, each.stride) for each in found]

    @returns_error
    def get_engine_and_knobs_at_index(self, index: int, engine: Out, knobs: dict[KnobType_t, int]) -> None:
        """The arguments with which `create_execution_plan` makes this plan again."""
        program = self._with_nodes
        entry = program.entry(index)
        engine.value = program.ranked_engines().index(entry.engine)
        knobs.clear()
        knobs.update(knob_names.to_face(entry.engine, program, entry.knobs))

    @returns_error
    def create_execution_plan(self, engine: int, knobs: Mapping[KnobType_t, int]) -> None:
        """Replace all plans with one of one's own choosing."""
        try:
            entry = knob_names.plan_with(self._engine(engine), self._program, knobs)
        except cudnnGraphNotSupportedError as error:
            raise GraphError(ErrorCode.INVALID_VALUE, str(error)) from None
        self._program.use_only(entry)

    def _engine(self, index: int) -> hipdnn_core.Engine:
        return self._with_nodes.ranked_engine(index)

    # Filters. They may be set before or after the plans are listed, and barred plans keep their place.

    def deselect_engines(self, engines: Iterable[int | str]) -> Self:
        """Bar the plans whose name contains one of the strings, and those of the engines with one of the numbers."""
        for engine in engines:
            try:
                if isinstance(engine, str):
                    self._state.filter.barred_names.add(engine)
                else:
                    self._state.filter.barred_engine_ids.add(self._engine(engine).id)
            except GraphError as error:
                self._defer(error.message, error.code)
        return self

    def deselect_shared_mem_greater_than(self, limit: int) -> Self:
        return (
            self._defer("plans cannot be chosen by their shared memory", ErrorCode.GRAPH_NOT_SUPPORTED)
            if limit
            else self
        )

    def select_behavior_notes(self, notes: Iterable[BehaviorNote_t]) -> Self:
        return self._note(self._state.filter.needed_behavior, BehaviorNote_t, notes)

    def deselect_behavior_notes(self, notes: Iterable[BehaviorNote_t]) -> Self:
        return self._note(self._state.filter.barred_behavior, BehaviorNote_t, notes)

    def select_numeric_notes(self, notes: Iterable[NumericalNote]) -> Self:
        return self._note(self._state.filter.needed_numerics, NumericalNote, notes)

    def deselect_numeric_notes(self, notes: Iterable[NumericalNote]) -> Self:
        return self._note(self._state.filter.barred_numerics, NumericalNote, notes)

    def _note(self, chosen: set[Any], kind: Any, notes: Iterable[Any]) -> Self:
        for note in notes:
            if note not in list(kind):
                self._defer(f"{note!r} is no {kind.__name__}")
            elif note != kind.NOT_SET:
                chosen.add(kind(note))
        return self

    # Plans

    @returns_error
    def get_plan_name(self, name: Out) -> None:
        program = self._with_nodes
        name.value = next((each for each in program.plans if each.built is program.active), program.entry(0)).name

    @returns_error
    def get_plan_name_at_index(self, index: int, name: Out) -> None:
        name.value = self._with_nodes.entry(index).name

    @returns_error
    def get_behavior_notes(self, notes: list[BehaviorNote_t]) -> None:
        notes[:] = sorted(map(BehaviorNote_t, self._program.executable().engine.behavior_notes))

    @returns_error
    def get_behavior_notes_for_plan_at_index(self, index: int, notes: list[BehaviorNote_t]) -> None:
        notes[:] = sorted(map(BehaviorNote_t, self._with_nodes.entry(index).engine.behavior_notes))

    def get_workspace_size(self, size: Out | None = None) -> Any:
        """Fills `size` and returns an error. With no argument it returns the number, or 0 on failure."""
        out = size or Out(0)
        if self._built_empty and self._deferred.is_good() and self._is_empty:
            out.value, error = 0, Error()
        else:
            error = super().get_workspace_size(out)
        return error if size else out.value

    def get_workspace_size_plan_at_index(self, index: int, size: Out | None = None) -> Any:
        """As `get_workspace_size`, for one plan of the list, which is built now if it has not been."""
        out = size or Out(0)
        error = self._size_at(index, out)
        return error if size else out.value

    @returns_error
    def _size_at(self, index: int, size: Out) -> None:
        size.value = self._with_nodes.executable(index).plan.workspace_size

    def get_variant_pack_uids_sorted(self) -> list[int]:
        """The order in which a flat list of buffers is read. Scalars that have a value are not in it."""
        built = next((entry.built for entry in self._state.plans if entry.built), None)
        return _flat_uids(built) if built else []

    # Running

    @returns_error
    def execute(self, handle: Any, variant_pack: Any, *arguments: Any) -> None:
        """Takes (handle, buffers by tensor or uid, workspace[, override_uids, override_shapes, override_strides]), or
        (handle, list of buffers in the order of `get_variant_pack_uids_sorted`, their count, workspace).
        """
        executable = self._program.executable()
        pack, (workspace, *overrides) = _keyed(executable, variant_pack, arguments)
        self._run(executable, handle, pack, workspace, overrides)

    @returns_error
    def execute_plan_at_index(self, handle: Any, variant_pack: Any, *arguments: Any) -> None:
        """As `execute`, with the plan's index after the workspace."""
        executable = self._with_nodes.executable(arguments[1 if isinstance(variant_pack, Mapping) else 2])
        pack, (workspace, _, *overrides) = _keyed(executable, variant_pack, arguments)
        self._run(executable, handle, pack, workspace, overrides)

    @returns_error
    def warmup(self, handle: Any) -> None:
        """Checks that there is a built plan. Building has loaded its kernels, so nothing is left to warm up."""
        self._live(handle)
        self._program.executable()

    def populate_cuda_graph(self, handle: Any, variant_pack: Any, workspace: Any, cuda_graph: int) -> Error:
        """Record what `execute` would queue into an empty CUDA or HIP graph, given by its address."""
        return self._record(handle, variant_pack, workspace, cuda_graph, False)

    def update_cuda_graph(self, handle: Any, variant_pack: Any, workspace: Any, cuda_graph: int) -> Error:
        """Give other buffers and scalars to a graph that `populate_cuda_graph` filled."""
        return self._record(handle, variant_pack, workspace, cuda_graph, True)

    @returns_error
    def _record(self, handle: Any, pack: Any, workspace: Any, gpu_graph: int, replace: bool) -> None:
        executable, buffers, device = self._program.executable(), self._buffers(pack), self._live(handle).device
        record_gpu_graph(device, gpu_graph, lambda stream: executable.run(buffers, workspace, device, stream), replace)

    # Storing

    @returns_error
    def serialize(self, data: bytearray | list[int]) -> None:
        if self._is_empty:
            message = "Serializing a graph without a compiled operation graph is unsupported"
            raise GraphError(ErrorCode.INVALID_VALUE, message)
        data[:] = self._program.serialize()

    @returns_error
    def deserialize(self, *handle_and_data: Any) -> None:
        """Takes ([handle,] data), binary or JSON. With a handle the graph is ready to execute. Clears any error."""
        self._load(*handle_and_data[::-1], build=True)
        self._owned, self._deferred = [], Error()

    from_binary = from_json = deserialize


def _policy(arguments: Iterable[Any]) -> BuildPlanPolicy:
    builds_all = any(getattr(argument, "name", None) == "ALL" for argument in arguments)
    return BuildPlanPolicy.ALL if builds_all else BuildPlanPolicy.HEURISTICS_CHOICE


def _flat_uids(executable: Executable) -> list[int]:
    return [uid for uid in executable.uids if executable.graph.tensors[uid].value is None]


def _keyed(executable: Executable, pack: Any, arguments: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
    """The pack as a dict, and the arguments from the workspace on."""
    if isinstance(pack, Mapping):
        return pack, arguments or [None]
    uids, buffers = _flat_uids(executable), list(pack or ())
    if len(arguments) < 2 or not len(uids) == arguments[0] <= len(buffers):
        raise GraphError(
            ErrorCode.INVALID_VALUE, f"a flat pack needs the {len(uids)} buffers of the uids {uids}, then that count"
        )
    return dict(zip(uids, buffers)), arguments[1:]
