"""hipDNN's `Graph`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import IntEnum
from operator import index as as_int
from types import MappingProxyType
from typing import Any, NoReturn, Self

from ..engines.interface import BehaviorNote, parse_engine_id
from ..engines.knobs import Knob, KnobSetting
from ..graph.errors import ErrorCode, GraphError, invalid
from ..graph.tensor import ScalarType, TensorAttributes
from ..graph.types import DataType
from ..program.autotune import AutotuneConfig, AutotuneResult, autotune
from ..program.executable import Executable
from ..program.handle import Handle
from ..program.plans import PlanEntry, PlanFilter, engine_failure
from ..program.program import Program
from ..runtime.logs import log
from .attributes import ResampleBwdAttributes, ResampleFwdAttributes
from .handles import live
from .operations import Operations
from .results import Error, Out, returns_error

Pack = Mapping[Any, Any]
"""Buffers by uid or by tensor. A buffer is an array or an address; a runtime scalar's is on the host, or a number."""
Shapes = Sequence[Sequence[int]]


class HeuristicMode(IntEnum):
    """All give the same ranking."""

    FALLBACK = 0
    A = 1
    B = 2
    OPENSOURCE = 3


class BuildPlanPolicy(IntEnum):
    HEURISTICS_CHOICE = 0
    ALL = 1


class Graph(Operations):
    """Declare it, build it once, execute it many times. A call that fails returns a bad `Error` and raises nothing."""

    _barred_code = ErrorCode.INVALID_VALUE
    _default_options: Mapping[str, Any] = MappingProxyType({"sequence_by_strides": True})

    def __init__(self) -> None:
        self._state = Program()
        self._state.model.default_options = dict(self._default_options)

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TypeError("a Graph cannot be copied or pickled; serialize it instead")

    @property
    def _program(self) -> Program:
        """How the steps reach the state, so that a subclass can make all of them fail."""
        return self._state

    _live = staticmethod(live)

    # Declaring

    def set_name(self, name: str) -> Self:
        self._state.model.name = name
        return self

    def get_name(self) -> str:
        return self._state.model.name

    def set_io_data_type(self, data_type: DataType) -> Self:
        self._state.model.io_type = DataType[data_type.name]
        return self

    def get_io_data_type(self) -> DataType:
        return self._state.model.io_type

    def set_intermediate_data_type(self, data_type: DataType) -> Self:
        self._state.model.intermediate_type = DataType[data_type.name]
        return self

    def get_intermediate_data_type(self) -> DataType:
        return self._state.model.intermediate_type

    def set_compute_data_type(self, data_type: DataType) -> Self:
        self._state.model.compute_type = DataType[data_type.name]
        return self

    def get_compute_data_type(self) -> DataType:
        return self._state.model.compute_type

    def set_preferred_engine_id_ext(self, engine: int | str | None) -> Self:
        """Rank this engine, given by id or name, first if it supports the graph."""
        self._state.model.preferred_engine_id = None if engine in (None, "") else parse_engine_id(str(engine))
        return self

    def get_preferred_engine_id_ext(self) -> int | None:
        return self._state.model.preferred_engine_id

    def set_override_shape_enabled(self, is_enabled: bool) -> Self:
        """Say that `execute` will be given other dims and strides."""
        self._state.model.override_shapes = bool(is_enabled)
        return self

    @staticmethod
    def tensor(source: Any, scalar_type: ScalarType = ScalarType.COMPILE_TIME_CONST) -> TensorAttributes:
        """A copy of a `TensorAttributes`, or a scalar of a number's type."""
        if isinstance(source, TensorAttributes):
            return TensorAttributes().assign(source)
        return TensorAttributes().set_value(source).set_is_pass_by_value(scalar_type == ScalarType.RUNTIME_PARAM)

    @staticmethod
    def tensor_like(tensor: TensorAttributes, name: str = "") -> TensorAttributes:
        """A copy with no uid and a new name."""
        return TensorAttributes().assign(tensor).clear_uid().set_name(name)

    def resample_fwd(self, x: TensorAttributes, attributes: ResampleFwdAttributes, /) -> TensorAttributes:
        """`resample`, with hipDNN's name and without the index."""
        return self.resample(x, attributes)[0]

    def resample_bwd(
        self, dy: TensorAttributes, attributes: ResampleBwdAttributes, index: TensorAttributes | None = None
    ) -> TensorAttributes:
        """`resample_backward`, with hipDNN's name and order of arguments."""
        return self.resample_backward(dy, index, attributes)

    # Looking inside

    def visit(self, visitor: Callable[[Any], object]) -> None:
        """Call `visitor` with the graph, which has no tensors of its own, and then with each node."""
        for node in (self, *self._state.model.nodes):
            visitor(node)

    def get_node_input_tensor_attributes(self) -> list[TensorAttributes]:
        return []

    get_node_output_tensor_attributes = get_node_input_tensor_attributes

    def get_tensors_by_uid(self) -> dict[int, TensorAttributes]:
        return {tensor.uid: tensor for tensor in self._state.model.find_tensors() if tensor.uid is not None}

    def get_tensors_by_name(self) -> dict[str, TensorAttributes]:
        return {tensor.name: tensor for tensor in self._state.model.find_tensors() if tensor.name}

    # Building

    @returns_error
    def validate(self) -> None:
        """Check the graph, and infer the dims, strides and types that were left unset."""
        self._program.validate()

    @returns_error
    def build_operation_graph(self, handle: Handle) -> None:
        """Validate, give uids to the tensors that have none, and fix the graph. Drops any plans."""
        self._program.lower(self._live(handle))

    @returns_error
    def is_supported_ext(self, handle: Handle) -> None:
        """OK if one of the handle's engines can run the graph. Plans that exist stay."""
        trial = Program(self._program.model.copy()[0])
        trial.lower(self._live(handle))
        trial.ranked_engines()

    @returns_error
    def get_ranked_engine_ids(self, ids: list[int], modes: Sequence[HeuristicMode] = ()) -> None:
        ids[:] = [engine.id for engine in self._program.ranked_engines()]

    @returns_error
    def get_knobs_for_engine(self, engine_id: int, knobs: list[Knob]) -> None:
        knobs[:] = self._program.engine(engine_id).knobs

    @returns_error
    def get_knob_lookup_for_engine(self, engine_id: int, knobs: dict[str, Knob]) -> None:
        found = {knob.knob_id: knob for knob in self._program.engine(engine_id).knobs}
        knobs.clear()
        knobs.update(found)

    @returns_error
    def get_behavior_notes_for_engine(self, engine_id: int, notes: list[BehaviorNote]) -> None:
        notes[:] = sorted(self._program.engine(engine_id).behavior_notes)

    @returns_error
    def create_execution_plans(self, modes: Sequence[HeuristicMode] = ()) -> None:
        """List the engines' plans, best first and unbuilt. Clears the filters."""
        self._program.create_plans()
        self._program.filter = PlanFilter()

    @returns_error
    def create_execution_plan_ext(self, engine_id: int, settings: Iterable[KnobSetting] = ()) -> None:
        """Replace all plans with one of this engine. A knob that it lacks is dropped with a warning."""
        program, engine, knobs = self._program, self._program.engine(engine_id), dict(settings)
        for unknown in knobs.keys() - {knob.knob_id for knob in engine.knobs}:
            log.warning("%s has no knob %r, so the setting is dropped", engine.name, unknown)
            del knobs[unknown]
        program.use_only(program.plan_with(engine, knobs))
        program.filter = PlanFilter()

    @returns_error
    def add_engine(self, engine_id: int, settings: Iterable[KnobSetting] = ()) -> None:
        """Append a plan for `autotune` to try. A knob that the engine lacks is an error."""
        self._program.plans.append(self._program.plan_with(self._program.engine(engine_id), dict(settings)))

    def deselect_engines(self, engines: Iterable[int | str]) -> Self:
        """Bar the plans of these engines, given by id or name. Barred plans keep their place in the list."""
        self._state.filter.barred_engine_ids.update(parse_engine_id(str(engine)) for engine in engines)
        return self

    def deselect_workspace_greater_than(self, limit: int) -> Self:
        self._state.filter.workspace_limit = as_int(limit)
        return self

    @returns_error
    def check_support(self) -> None:
        if not self._program.plans:
            raise GraphError(ErrorCode.HIPDNN_BACKEND_ERROR, "the graph has no execution plans to check")

    @returns_error
    def build_plans(self, policy: BuildPlanPolicy = BuildPlanPolicy.HEURISTICS_CHOICE) -> None:
        """Build the best plan that the filters allow, or ALL of them. The best one becomes the active one."""
        build_all = policy.name == "ALL"
        failure = ErrorCode.HIPDNN_BACKEND_ERROR if build_all else ErrorCode.GRAPH_EXECUTION_PLAN_CREATION_FAILED
        self._build(lambda: self._program.build_plans(build_all), self._program.plans, failure)

    @returns_error
    def build_plan_at_index(self, index: int) -> None:
        """Build one plan, and make it the active one."""
        entries, failure = [self._program.entry(index)], ErrorCode.GRAPH_EXECUTION_PLAN_CREATION_FAILED
        self._build(lambda: self._program.build_plan_at(index), entries, failure)

    def build(
        self,
        handle: Handle,
        modes: Sequence[HeuristicMode] = (),
        policy: BuildPlanPolicy = BuildPlanPolicy.HEURISTICS_CHOICE,
    ) -> Error:
        """All the steps from `validate` to `build_plans`. If one fails, earlier plans stay."""
        try:
            with self._state.transaction():
                self.build_operation_graph(handle).raise_if_bad()
                self.create_execution_plans(modes).raise_if_bad()
                self.build_plans(policy).raise_if_bad()
        except GraphError as error:
            return Error(error.code, error.message)
        return Error()

    def _build(self, action: Callable[[], None], entries: Sequence[PlanEntry], failure: ErrorCode) -> None:
        try:
            action()
        except GraphError as error:
            if error.code not in (ErrorCode.GRAPH_NOT_SUPPORTED, ErrorCode.GRAPH_EXECUTION_PLAN_CREATION_FAILED):
                raise
            all_barred = all(map(self._state.filter.objection, entries))
            raise GraphError(self._barred_code if all_barred else failure, error.message) from error.__cause__

    # Plans

    def get_execution_plan_count(self) -> int:
        """Barred and unbuilt plans count too."""
        return len(self._state.plans)

    @returns_error
    def get_plan_name(self, name: Out) -> None:
        """The name of the active plan's engine; before building, the first plan's."""
        name.value = (self._program.active or self._program.entry(0)).engine.name

    @returns_error
    def get_plan_name_at_index(self, index: int, name: Out) -> None:
        name.value = self._program.entry(index).engine.name

    @returns_error
    def get_workspace_size(self, size: Out) -> None:
        """The bytes that the active plan needs. Only a built plan knows them, so one is built now if none is."""
        if self._program.plans and not self._program.active:
            self.build_plans().raise_if_bad()
        size.value = self._program.executable().plan.workspace_size

    def get_workspace_size_plan_at_index(self, index: int) -> int:
        """-1 unless that plan is built."""
        built = self._state.plans[index].built if 0 <= index < len(self._state.plans) else None
        return built.plan.workspace_size if built else -1

    def get_autotune_workspace_size(self) -> int:
        """The bytes that `autotune` needs: the most of any built plan. If none is built, all are built now."""
        if not any(entry.built for entry in self._state.plans):
            self.build_plans(BuildPlanPolicy.ALL)
        return max((entry.built.plan.workspace_size for entry in self._state.plans if entry.built), default=0)

    # Running

    @returns_error
    def execute(
        self,
        handle: Handle,
        variant_pack: Pack,
        workspace: Any = None,
        override_uids: Sequence[int] = (),
        override_shapes: Shapes = (),
        override_strides: Shapes = (),
    ) -> None:
        """Queue the active plan on the handle's stream. The overrides give tensors other dims and strides."""
        overrides = override_uids, override_shapes, override_strides
        self._run(self._program.executable(), handle, variant_pack, workspace, overrides)

    @returns_error
    def execute_plan_at_index(self, handle: Handle, variant_pack: Pack, workspace: Any, index: int) -> None:
        self._run(self._program.executable(index), handle, variant_pack, workspace, ())

    @returns_error
    def autotune(
        self,
        handle: Handle,
        variant_pack: Pack,
        workspace: Any = None,
        config: AutotuneConfig | None = None,
        results: list[AutotuneResult] | None = None,
    ) -> None:
        """Run each built plan many times on these buffers, sort the plans by time, and make the fastest active."""
        program, buffers = self._program, self._buffers(variant_pack)
        measured = autotune(program, self._live(handle), buffers, workspace, config or AutotuneConfig())
        if results is not None:
            results[:] = measured

    def _run(
        self, executable: Executable, handle: Handle, pack: Pack, workspace: Any, overrides: Sequence[Any]
    ) -> None:
        handle, buffers = self._live(handle), self._buffers(pack)
        if any(map(len, overrides)):
            executable = executable.with_shapes(*overrides)
        try:
            executable.run(buffers, workspace, handle.device, handle.stream)
        except Exception as error:  # in hipDNN it is the engine that looks at the buffers
            failure = engine_failure(executable.engine, error)
            code = failure.code if failure.code == ErrorCode.HANDLE_ERROR else ErrorCode.HIPDNN_BACKEND_ERROR
            raise GraphError(code, failure.message) from failure.__cause__

    @staticmethod
    def _buffers(pack: Pack) -> dict[int, Any]:
        if not isinstance(pack, Mapping):
            raise invalid(f"the variant pack must be a dict, not a {type(pack).__name__}")
        buffers = {key.uid if isinstance(key, TensorAttributes) else key: buffer for key, buffer in pack.items()}
        if None in buffers and (strays := [k for k in pack if isinstance(k, TensorAttributes) and k.uid is None]):
            raise invalid(f"the variant pack has the key {strays[0]}, which has no uid")
        return buffers  # type: ignore[return-value]

    # Storing

    @returns_error
    def serialize(self, data: bytearray | list[int]) -> None:
        """Fill `data` with the graph, and with the active plan if there is one and its engine can store it."""
        data[:] = self._program.serialize()

    def to_binary(self) -> tuple[bytes, Error]:
        return _produced(lambda: self._program.serialize(), b"")

    def to_json(self) -> tuple[str, Error]:
        return _produced(lambda: self._program.to_json(), "")

    def to_compiled_plan_binary(self) -> tuple[bytes, Error]:
        return _produced(lambda: self._program.serialize_plan(), b"")

    @returns_error
    def deserialize(self, *handle_and_data: Any) -> None:
        """Takes ([handle,] data), binary or JSON, and replaces the graph. Only with a handle is a stored plan kept."""
        self._load(*handle_and_data[::-1], build=False)

    from_binary = from_json = deserialize

    @returns_error
    def from_compiled_plan_binary(self, handle: Handle, data: bytes) -> None:
        self._state.deserialize_plan(data, self._live(handle))

    def _load(self, data: Any, handle: Handle | None = None, *, build: bool) -> None:
        self._state.deserialize(data, None if handle is None else self._live(handle), build=build)


def _produced(produce: Callable[[], Any], nothing: Any) -> tuple[Any, Error]:
    try:
        return produce(), Error()
    except GraphError as error:
        return nothing, Error(error.code, error.message)
