"""An engine's settings in cuDNN's vocabulary.

KERNEL_CFG numbers the configurations that the engine offers for the graph, best first, so that any engine's plans can
be recorded and made again.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from operator import index
from typing import Any

from hipdnn_core import Engine, Program

from .enums import knob_type
from .errors import cudnnGraphNotSupportedError

FRONTEND_KNOB_TYPE_BASE = 1000
_WORKSPACE_LIMIT = "global.workspace_size_limit"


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
    return [knob(knob_type.KERNEL_CFG, len(_configurations(engine, program)) - 1, 0, 1)]


def to_face(engine: Engine, program: Program, knobs: Mapping[str, Any]) -> dict[knob_type, int]:
    chosen = {name: value for name, value in knobs.items() if name != _WORKSPACE_LIMIT}
    offered = _configurations(engine, program)
    return {knob_type.KERNEL_CFG: offered.index(chosen)} if chosen in offered else {}


def plan_with(engine: Engine, program: Program, knobs: Mapping[knob_type, int]) -> Any:
    if others := [kind for kind in knobs if kind is not knob_type.KERNEL_CFG]:
        raise cudnnGraphNotSupportedError(f"{engine.name} has no knob {others[0]}; its only one is KERNEL_CFG")
    offered, place = _configurations(engine, program), index(knobs.get(knob_type.KERNEL_CFG, 0))
    if not 0 <= place < len(offered):
        raise cudnnGraphNotSupportedError(f"KERNEL_CFG is {place}, but must be from 0 to {len(offered) - 1}")
    return program.plan_with(engine, offered[place])


def _configurations(engine: Engine, program: Program) -> list[dict[str, Any]]:
    return [dict(offer.knobs) for offer in engine.candidates(program.graph, program.device)]
