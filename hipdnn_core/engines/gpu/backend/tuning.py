"""The knobs that `cudnn-compat tune` found fastest for a class of sizes on a card, kept in the disk cache."""

import json
from collections.abc import Callable, Mapping

from ....graph.model import OpGraph
from ....ops.sizes import Family
from ....runtime import disk_cache
from ....runtime.device import Device
from ....runtime.targets import Target
from ...knobs import KnobValue
from ..fusion.planner import Planner
from ..fusion.steps import Step


def has_winners() -> bool:
    return disk_cache.holds("tuned")


def tuned_knobs(graph: OpGraph, device: Device, planned: Callable[[], Planner]) -> dict[str, KnobValue]:
    """Empty if the graph's class was not tuned, or if the default plan won."""
    if not (has_winners() and (stored := disk_cache.read("tuned", _key(graph, device)))):
        return {}
    steps, knobs = json.loads(stored)
    return dict(knobs) if knobs and steps == _kinds_of_steps(planned()) else {}


def keep_tuned_knobs(planner: Planner, device: Device, knobs: Mapping[str, KnobValue]) -> bool:
    """Whether they were stored."""
    data = json.dumps([_kinds_of_steps(planner), knobs]).encode()
    return disk_cache.write("tuned", _key(planner.graph, device), data)


def refinements(step: Step, target: Target) -> dict[str, tuple[int, ...]]:
    """The launch settings that are worth a search, and their values."""
    options: dict[str, tuple[int, ...]] = {"warps": (2, 4, 8), "stages": (1, 2, 3, 4)}
    if target.is_amd:
        options["waves_per_eu"] = (1, 2, 3, 4)
    if target.family == "cdna" and step.mma_types:
        options["mfma_size"] = (16, 32)
    return options


def _kinds_of_steps(planner: Planner) -> list[str]:
    """Knobs name steps by their places, and another size of the class may be planned as other steps."""
    return [type(planned.step).__name__ for planned in planner.steps]


def _key(graph: OpGraph, device: Device) -> str:
    """It has only what `compile` can know of a card that is not there."""
    assert device.target is not None
    return disk_cache.key_for(device.target.arch, (Family(graph).class_key(), device.target.compute_units))
