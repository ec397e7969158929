"""The knobs that `cudnn-compat tune` found fastest for a graph on a card, kept in the disk cache."""

import hashlib
import json
from collections.abc import Mapping

from ....graph.model import OpGraph
from ....runtime import disk_cache
from ....runtime.device import Device
from ....runtime.targets import Target
from ...knobs import KnobValue
from ..fusion.steps import Step


def tuned_knobs(graph: OpGraph, device: Device) -> dict[str, KnobValue]:
    """Empty if the graph was not tuned, or if the default plan won."""
    return dict(json.loads(disk_cache.read("tuned", _key(graph, device)) or "{}"))


def keep_tuned_knobs(graph: OpGraph, device: Device, knobs: Mapping[str, KnobValue]) -> bool:
    """Whether they were stored."""
    return disk_cache.write("tuned", _key(graph, device), json.dumps(knobs).encode())


def refinements(step: Step, target: Target) -> dict[str, tuple[int, ...]]:
    """The launch settings that are worth a search, and their values."""
    options: dict[str, tuple[int, ...]] = {"warps": (2, 4, 8), "stages": (1, 2, 3, 4)}
    if target.is_amd:
        options["waves_per_eu"] = (1, 2, 3, 4)
    if target.family == "cdna" and step.mma_types:
        options["mfma_size"] = (16, 32)
    return options


def _key(graph: OpGraph, device: Device) -> str:
    return hashlib.sha256(repr((graph.key(), device.kind.value, device.target)).encode()).hexdigest()
