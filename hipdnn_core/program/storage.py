"""Between a built plan and its stored form."""

from ..engines.interface import BehaviorNote, Candidate, Engine, NumericalNote
from ..graph.errors import ErrorCode, GraphError
from ..graph.model import OpGraph
from ..runtime.device import Device
from ..runtime.logs import log
from ..wire.engine_config import EngineConfig
from ..wire.files import StoredPlan
from .executable import Executable
from .plans import PlanEntry, blaming

RISKY_NUMERICS = frozenset(NumericalNote) - {NumericalNote.TENSOR_CORE, NumericalNote.STRICT_NAN_PROP}
"""The notes that a rebuilt plan may have only if the stored one had them."""


def stored_form(entry: PlanEntry) -> StoredPlan | None:
    """None unless the plan is built, by an engine that can store it."""
    built = entry.built
    if built is None or BehaviorNote.SUPPORTS_EXECUTION_PLAN_SERIALIZATION not in entry.engine.behavior_notes:
        return None
    config, notes = EngineConfig(entry.engine.id, entry.knobs), tuple(sorted(entry.candidate.numerical_notes))
    with blaming(entry.engine):
        payload = bytes(built.plan.payload())
    device, size = _device_name(built.device), built.plan.workspace_size
    return StoredPlan(config, device, entry.candidate.label, notes, size, payload)


def restored(stored: StoredPlan, graph: OpGraph, device: Device, engines: tuple[Engine, ...]) -> PlanEntry | None:
    """The plan, built, or None if it cannot run here."""
    engine = next((engine for engine in engines if engine.id == stored.config.engine_id), None)
    if engine is None or stored.device != _device_name(device):
        log.warning("the stored plan is for another engine or device (%s), so it is not used", stored.device)
        return None
    try:
        with blaming(engine):
            plan = engine.load(graph, device, stored.payload)
    except GraphError as error:
        if error.code not in (ErrorCode.GRAPH_NOT_SUPPORTED, ErrorCode.UNSUPPORTED_GRAPH_FORMAT):
            raise
        log.warning("the stored plan is not used: %s", error)
        return None
    knobs, notes = stored.config.knobs, frozenset(note for note in NumericalNote if note in stored.numerical_notes)
    return PlanEntry(engine, Candidate(stored.label, knobs, notes), Executable(graph, engine, knobs, device, plan))


def _device_name(device: Device) -> str:
    return f"{device.kind.value}:{device.target.arch}" if device.target else device.kind.value
