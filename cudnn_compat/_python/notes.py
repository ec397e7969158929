"""NVIDIA's notes on plans, and the core's for each."""

from collections.abc import Iterable
from typing import Any

from hipdnn_core import BehaviorNote, Engine, NumericalNote

from .enums import behavior_note, members, numerical_note

_BEHAVIOR = {
    behavior_note.RUNTIME_COMPILATION: BehaviorNote.RUNTIME_COMPILATION,
    behavior_note.SUPPORTS_CUDA_GRAPH_NATIVE_API: BehaviorNote.SUPPORTS_GRAPH_CAPTURE,
    behavior_note.CUBLASLT_DEPENDENCY: BehaviorNote.EXTERNAL_LIBRARY_DEPENDENCY,
}
_NUMERICS = {note: NumericalNote[note.name] for note in numerical_note if note.name in NumericalNote.__members__}


def core_behavior(notes: Iterable[behavior_note]) -> list[Any]:
    """A note that the core does not know stands for itself, so no plan has it."""
    return [_BEHAVIOR.get(note, note) for note in members(behavior_note, notes)]


def core_numerics(notes: Iterable[numerical_note]) -> list[Any]:
    return [_NUMERICS.get(note, note) for note in members(numerical_note, notes)]


def behavior_of(engine: Engine) -> list[behavior_note]:
    return [note for note, core in _BEHAVIOR.items() if core in engine.behavior_notes]
