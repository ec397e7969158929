"""The GPU engine's knobs, and which of them apply to each step of a plan."""

import re
from collections.abc import Mapping

from ....graph.errors import invalid
from ...knobs import WORKSPACE_LIMIT, IntConstraint, Knob, KnobValue, StringConstraint
from ..configs.settings import KNOB_FIELDS, check_variant

_SIDES = IntConstraint(valid_values=(0, 16, 32, 64, 128, 256))
_WARPS = IntConstraint(valid_values=(0, 1, 2, 4, 8, 16))
_LARGEST = 2**63 - 1

KNOBS = (
    Knob("kernel_cfg", "Which of each kernel's configs to take, best first", 0, IntConstraint(0, 63)),
    Knob("tile_m", "M of a tile; 0 leaves it to the engine", 0, _SIDES),
    Knob("tile_n", "N of a tile; 0 leaves it to the engine", 0, _SIDES),
    Knob("tile_k", "K of a tile; 0 leaves it to the engine", 0, _SIDES),
    Knob("warps", "Warps of a program; 0 leaves it to the engine", 0, _WARPS),
    Knob("stages", "Stages of the load pipeline; 0 leaves it to the engine", 0, IntConstraint(0, 8)),
    Knob("splits", "Split-K: the programs that share a long sum; 0 leaves it to the engine", 0, IntConstraint(0, 1024)),
    Knob("variant", "A kernel's form, as `explain` names it, or `plain`", "", StringConstraint(64)),
    Knob("tf32", "1 lets the matrix units round FLOAT operands to TF32", 0, IntConstraint(0, 1)),
    Knob("deterministic", "1 asks for repeatable results, which every plan gives", 0, IntConstraint(0, 1)),
    Knob(
        WORKSPACE_LIMIT, "Bytes; over it, optional copies and split-K are dropped", _LARGEST, IntConstraint(0, _LARGEST)
    ),
    Knob("waves_per_eu", "AMD: the occupancy to compile for; 0 leaves it to the engine", 0, IntConstraint(0, 8)),
    Knob(
        "mfma_size",
        "AMD: the side of the MFMA instruction; 0 leaves it to the engine",
        0,
        IntConstraint(valid_values=(0, 16, 32)),
    ),
    Knob("steps", "Knobs for single steps of the plan, as in `0.tile_m=64 2.warps=8`", "", StringConstraint(4096)),
)
_PER_STEP = {knob.knob_id: knob for knob in KNOBS if knob.knob_id in ("kernel_cfg", *KNOB_FIELDS)}


def knobs_by_step(knobs: Mapping[str, KnobValue], count: int) -> list[dict[str, KnobValue]]:
    """What `steps` says of each step, over what the other knobs say of all."""
    by_step = [dict(knobs) for _ in range(count)]
    for setting in str(knobs.get("steps", "")).split():
        found = re.fullmatch(r"([0-9]+)\.(\w+)=(.+)", setting)
        if not found or found[2] not in _PER_STEP:
            raise invalid(f"the knob 'steps' has {setting!r}, not STEP.KNOB=VALUE with one of {', '.join(_PER_STEP)}")
        step, name, text = int(found[1]), found[2], found[3]
        if step >= count:
            raise invalid(f"the knob 'steps' has {setting!r}, but the plan's steps are 0 to {count - 1}")
        by_step[step][name] = _PER_STEP[name].checked(int(text) if text.isdecimal() else text)
    for variant in filter(None, {each.get("variant") for each in (knobs, *by_step)}):
        check_variant(str(variant))
    return by_step


def with_step_knob(knobs: Mapping[str, KnobValue], step: int, name: str, value: KnobValue) -> dict[str, KnobValue]:
    return {**knobs, "steps": f"{knobs.get('steps', '')} {step}.{name}={value}".strip()}
