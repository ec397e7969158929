"""An engine's settings in cuDNN's vocabulary.

KERNEL_CFG numbers the configurations that the engine offers for the graph, best first, so that any engine's plans can
be recorded and made again. The knobs of _NAMED change one setting of that configuration, where the engine has it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import index
from typing import Any

from hipdnn_core import Engine, IntConstraint
from hipdnn_core.internal import Program

from .enums import knob_type
from .errors import cudnnGraphNotSupportedError

FRONTEND_KNOB_TYPE_BASE = 1000
_WORKSPACE_LIMIT = "global.workspace_size_limit"
_NAMED = {
    "tile_m": knob_type.TILE_M,
    "tile_n": knob_type.TILE_N,
    "tile_k": knob_type.TILEK,
    "stages": knob_type.STAGES,
    "splits": knob_type.SPLIT_K_SLC,
}


@dataclass(init=False)
class knob:
    """A setting that takes the values from `min_value` to `max_value`, both included, in steps of `stride`."""

    type: knob_type
    max_value: int
    min_value: int
    stride: int

    def __init__(
        self, knob_type: knob_type = knob_type.NOT_SET, max_value: int = 0, min_value: int = 0, stride: int = 0
    ) -> None:
        self.type, self.max_value, self.min_value, self.stride = knob_type, max_value, min_value, stride


def is_frontend_knob_type(knob_type: knob_type) -> bool:
    """Whether the knob belongs to NVIDIA's Python engines."""
    return int(knob_type) >= FRONTEND_KNOB_TYPE_BASE


def knobs_of(engine: Engine, program: Program) -> list[knob]:
    named = [knob(_NAMED[name], len(values) - 1, 0, 1) for name, values in _named_values(engine).items()]
    return [knob(knob_type.KERNEL_CFG, len(_configurations(engine, program)) - 1, 0, 1), *named]


def to_face(engine: Engine, program: Program, knobs: Mapping[str, Any]) -> dict[knob_type, int]:
    chosen = {name: value for name, value in knobs.items() if name != _WORKSPACE_LIMIT}
    named = _named_values(engine)
    for place, offer in reversed(list(enumerate(_configurations(engine, program)))):
        changed = {name: value for name, value in chosen.items() if offer.get(name) != value}
        if offer.keys() <= chosen.keys() and changed.keys() <= named.keys():
            return {knob_type.KERNEL_CFG: place} | {_NAMED[name]: named[name].index(changed[name]) for name in changed}
    return {}


def plan_with(engine: Engine, program: Program, knobs: Mapping[knob_type, int]) -> Any:
    known = {each.type: each for each in knobs_of(engine, program)}
    for kind, value in knobs.items():
        if kind not in known:
            names = ", ".join(each.name for each in known)
            raise cudnnGraphNotSupportedError(f"{engine.name} has no knob {kind}; it has {names}")
        if not 0 <= index(value) <= known[kind].max_value:
            raise cudnnGraphNotSupportedError(f"{kind.name} is {value}, but must be from 0 to {known[kind].max_value}")
    named = {
        name: values[place] for name, values in _named_values(engine).items() if (place := knobs.get(_NAMED[name]))
    }
    return program.plan_with(engine, _configurations(engine, program)[knobs.get(knob_type.KERNEL_CFG, 0)] | named)


def _named_values(engine: Engine) -> dict[str, Sequence[int]]:
    """cuDNN's knobs count from 0 in steps of 1, so a value is a place in these lists. The first is the default."""
    limits = {each.knob_id: each.constraint for each in engine.knobs if each.knob_id in _NAMED}
    return {
        name: limit.valid_values or range(limit.min_value, limit.max_value + 1, limit.step)
        for name, limit in limits.items()
        if isinstance(limit, IntConstraint)
    }


def _configurations(engine: Engine, program: Program) -> list[dict[str, Any]]:
    return [dict(offer.knobs) for offer in engine.candidates(program.graph, program.device)]
