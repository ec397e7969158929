"""The life of a `pygraph`: validate, list plans, build, execute, store."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from operator import index as as_int
from typing import Any, Literal, NamedTuple, Self, cast, overload

from hipdnn_core import Device, DeviceKind, GraphError, Handle, TensorAttributes, current_device
from hipdnn_core.internal import Executable, PlanEntry, Program, UnsetTypeError, not_traced, record_gpu_graph

from . import knobs as knob_names
from .devices import with_compute_units
from .enums import behavior_note, build_plan_policy, heur_mode, knob_type, members, numerical_note
from .errors import cudnnGraphNotSupportedError, to_face_error, translated
from .handles import core_handle
from .notes import behavior_of, core_behavior, core_numerics
from .tensors import names_of, tensor

Pack = Mapping[Any, Any] | Sequence[Any]
"""Buffers by graph tensor, uid or name; or a list of them, which `tensor_uids` labels."""
Shapes = Sequence[Sequence[int]]
Stored = bytes | bytearray | memoryview | str | Sequence[int]


class PlanConfig(NamedTuple):
    """What `create_execution_plan` needs to make a plan again."""

    engine_id: int
    knobs: dict[knob_type, int]


class Lifecycle:
    """Each step first takes those before it that were left out. One that fails leaves the graph as it was."""

    _program: Program
    _declared: list[tensor]
    _bound: dict[tensor, Any]
    """The arrays that were given to ops in place of tensors."""
    _handle: Handle | None
    """The caller's."""
    _described: Device | None
    _sm_count: int | None
    _pinned: PlanEntry | None = None
    """From `select_plan`. It counts for as long as it is in the list."""

    def key(self) -> int:
        """A hash that is equal for equal graphs, in every process. Names do not count; dims that were inferred do."""
        return self._program.model.key()

    @translated
    def validate(self) -> None:
        """Check the graph, and infer the dims, strides and types that were left unset.

        While a tensor has no type, the checks wait for the next step.
        """
        self._refuse_vectors()
        with suppress(UnsetTypeError):
            self._program.validate()

    @translated
    def build_operation_graph(self) -> None:
        """Validate, give uids to the tensors that have none, and fix the graph. Drops any plans."""
        self._lower()

    @translated
    def create_execution_plans(self, heuristics: Sequence[heur_mode] | None = None) -> None:
        """List the plans on offer, best first. Every heuristic mode gives the same list."""
        members(heur_mode, heuristics or ())
        with self._lowered() as program:
            program.create_plans()

    @translated
    def check_support(self) -> None:
        """Raise `cudnnGraphNotSupportedError` if the filters bar every plan."""
        with self._listed() as program:
            program.check_support()

    @translated
    def build_plans(self, policy: build_plan_policy = build_plan_policy.HEURISTICS_CHOICE) -> None:
        """Compile the best plan that the filters allow, or ALL of them. `execute` runs the best one."""
        members(build_plan_policy, [policy])
        with self._listed():
            self._build(build_all=policy is build_plan_policy.ALL)

    @translated
    def build(self, heuristics: Sequence[heur_mode] | None = None) -> None:
        """All the steps from `validate` to `build_plans`. Plans that were listed or selected for this graph stay."""
        members(heur_mode, heuristics or ())
        with self._program.transaction():
            self._refuse_vectors()
            handle = self._planning_handle()
            self._program.lower_again(handle, self._planned_device(handle), also=self._declared)
            with self._listed():
                self._build()

    @translated
    def build_plan_at_index(self, index: int) -> Self:
        """Compile one plan of the list, and make it the one that `execute` runs."""
        with self._listed() as program:
            program.build_plan_at(as_int(index))
        return self

    @translated
    def select_plan(self, index: int) -> Self:
        """Make `build_plans` build this plan or fail."""
        self._pinned = self._program.entry(as_int(index))
        self._program.active = self._pinned.built
        return self

    def get_execution_plan_count(self) -> int:
        """How many plans are listed, barred and unbuilt ones included; 0 before `create_execution_plans`."""
        return len(self._program.plans)

    @translated
    def get_plan_name_at_index(self, index: int) -> str:
        return self._program.entry(as_int(index)).name

    @translated
    def get_behavior_notes(self) -> list[behavior_note]:
        """The notes of the plan that `execute` runs."""
        return behavior_of(self._program.executable().engine)

    @translated
    def get_behavior_notes_for_plan_at_index(self, index: int) -> list[behavior_note]:
        return behavior_of(self._program.entry(as_int(index)).engine)

    def deselect_engines(self, engine_names: Sequence[str]) -> Self:
        """Bar the plans whose name contains one of these. Barred plans keep their place in the list."""
        self._program.filter.barred_names.update(members(str, engine_names))
        return self

    def deselect_workspace_greater_than(self, workspace_limit: int) -> Self:
        """Bar the plans that need more bytes than this."""
        self._program.filter.workspace_limit = as_int(workspace_limit)
        return self

    def select_behavior_notes(self, notes: Sequence[behavior_note]) -> Self:
        """Bar the plans that lack one of these notes."""
        self._program.filter.needed_behavior.update(core_behavior(notes))
        return self

    def deselect_behavior_notes(self, notes: Sequence[behavior_note]) -> Self:
        """Bar the plans that have one of these notes."""
        self._program.filter.barred_behavior.update(core_behavior(notes))
        return self

    def select_numeric_notes(self, notes: Sequence[numerical_note]) -> Self:
        """Bar the plans that lack one of these notes."""
        self._program.filter.needed_numerics.update(core_numerics(notes))
        return self

    def deselect_numeric_notes(self, notes: Sequence[numerical_note]) -> Self:
        """Bar the plans that have one of these notes."""
        self._program.filter.barred_numerics.update(core_numerics(notes))
        return self

    @translated
    def get_engine_count(self) -> int:
        """How many engines can run the graph. Their ids count from 0, best first."""
        with self._lowered() as program:
            return len(program.ranked_engines())

    @translated
    def get_knobs_for_engine(self, engine_id: int) -> list[knob_names.knob]:
        with self._lowered() as program:
            return knob_names.knobs_of(program.ranked_engine(as_int(engine_id)), program)

    @translated
    def get_engine_and_knobs_at_index(self, index: int) -> PlanConfig:
        """The arguments with which `create_execution_plan` makes this plan again, for an equal graph and device."""
        entry = self._program.entry(as_int(index))
        settings = knob_names.to_face(entry.engine, self._program, entry.knobs)
        return PlanConfig(self._program.ranked_engines().index(entry.engine), settings)

    @translated
    def create_execution_plan(self, engine_id: int, knobs: Mapping[knob_type, int] | None = None) -> Self:
        """Append a plan of one's own choosing to the list."""
        with self._lowered() as program:
            engine = program.ranked_engine(as_int(engine_id))
            program.plans.append(knob_names.plan_with(engine, program, knobs or {}))
        return self

    @property
    def plans(self) -> list[PlanConfig]:
        return [self.get_engine_and_knobs_at_index(place) for place in range(self.get_execution_plan_count())]

    @translated
    def backend_plan_entries(self) -> list[PlanConfig]:
        """`plans`, listed now if they have not been: there are no Python engines beside the backend's."""
        with self._listed():
            return self.plans

    @property
    def selected_engine(self) -> None:
        """None, which in cudnn-frontend means that the backend runs the plan, not a Python engine."""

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

    @not_traced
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
        first argument. A graph that has not been built is built now.
        """
        if context is not None:
            raise ValueError("`context` must be None: no plan has one")
        try:
            executable = self._program.active or self._built_for(handle)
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

    @overload
    def serialize(self, *, as_bytes: Literal[False] = False, include_kernels: bool = True) -> list[int]: ...
    @overload
    def serialize(self, *, as_bytes: Literal[True], include_kernels: bool = True) -> bytes: ...
    @translated
    def serialize(self, *, as_bytes: bool = False, include_kernels: bool = True) -> list[int] | bytes:
        """The graph in hipDNN's binary format, with its built plan if it has one, whose kernels are always included."""
        self._refuse_vectors()
        data = self._program.serialize()
        return data if as_bytes else list(data)

    @translated
    def deserialize(
        self,
        handle_: int | Stored | None = None,
        pyobj: Any = None,
        enforce_precompiled: bool = False,
        run_warmup: bool = True,
    ) -> None:
        """Become a stored graph, ready to execute. The handle may be left out.

        Takes what `serialize` gave, or a hipDNN graph, binary or JSON. If no stored plan can run here, one is built,
        unless `enforce_precompiled` is set. Nothing is run, whatever `run_warmup` says. A stored plan holds GPU code:
        load only what you would run.
        """
        handle, data = handle_, pyobj
        if not (handle is None or isinstance(handle, int)):  # the other overload, with all one place earlier
            handle, data, enforce_precompiled = None, handle_, enforce_precompiled if pyobj is None else pyobj
        if data is None:
            raise TypeError("deserialize needs the stored graph")
        core = self._planning_handle() if handle is None else core_handle(handle)
        program, filters = self._program, self._program.filter
        program.deserialize(data, core, self._planned_device(core), stored_plan_only=enforce_precompiled)
        program.filter = filters
        self._declared = []
        self._bound = {}
        for each in program.model.find_tensors():
            each.__class__ = tensor

    def _lower(self, handle: Handle | None = None) -> None:
        self._refuse_vectors()
        handle = handle or self._planning_handle()
        self._program.lower(handle, self._planned_device(handle), also=self._declared)

    @contextmanager
    def _lowered(self, handle: Handle | None = None) -> Iterator[Program]:
        with self._program.transaction():
            if not self._program.is_lowered:
                self._lower(handle)
            yield self._program

    @contextmanager
    def _listed(self, handle: Handle | None = None) -> Iterator[Program]:
        with self._lowered(handle) as program:
            if not program.plans:
                program.create_plans()
            yield program

    def _build(self, build_all: bool = False) -> None:
        program = self._program
        pinned = [index for index, entry in enumerate(program.plans) if entry is self._pinned]
        if build_all or not pinned:
            program.build_plans(build_all)
        if pinned:
            program.build_plan_at(pinned[0])

    def _built_for(self, handle: int | None) -> Executable:
        """For the device of an `execute` call's handle, unless the graph is already fixed for one."""
        with self._listed(None if handle is None or self._described else core_handle(handle)) as program:
            self._build()
        return program.executable()

    def _planning_handle(self) -> Handle:
        return Handle(self._described) if self._described or self._handle is None else self._handle

    def _planned_device(self, handle: Handle) -> Device:
        return with_compute_units(handle.device, self._sm_count)

    def _refuse_vectors(self) -> None:
        for each in self._program.model.find_tensors():
            if (count := getattr(each, "_vectors", (1,))[0]) != 1:
                raise cudnnGraphNotSupportedError(f"{each} has vector count {count}; only plain layouts are supported")

    @translated
    def _record(self, handle: int, pack: Pack, workspace: Any, gpu_graph: int, replace: bool) -> None:
        executable = self._program.active or self._built_for(handle)
        buffers = self._by_uid(pack, None)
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
        if not self._bound:
            return self._keyed(pack, uids)
        given = {} if pack is None else self._keyed(pack, uids)
        return {each.uid: array for each, array in self._bound.items()} | given

    def _keyed(self, pack: Any, uids: Sequence[int] | None) -> dict[Any, Any]:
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

    def _all_tensors(self) -> list[tensor]:
        """The declared tensors in order, then the others that nodes use."""
        return cast(list[tensor], list(dict.fromkeys([*self._declared, *self._program.model.find_tensors()])))

    def _find_named(self, name: str) -> tensor | None:
        found = [each for each in self._all_tensors() if name in names_of(each)]
        if len(found) > 1:
            raise ValueError(f"{len(found)} tensors are called {name!r}: use the tensor itself or its uid")
        return found[0] if found else None
