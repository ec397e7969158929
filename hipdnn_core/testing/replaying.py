"""Runs a call that HIPDNN_CHECK saved once more, on its own bytes."""

from pathlib import Path

from ..checking.calls import ALIGNMENT, Call, Memory, is_saved_call
from ..checking.comparison import Mismatch
from ..checking.verdicts import judge, part_to_check
from ..engines.gpu.engine import GpuEngine
from ..runtime.device import Device, DeviceKind
from .execution import build_for
from .memory import Arena

__all__ = ["is_saved_call", "replay_call"]


def replay_call(path: Path, device: Device) -> str:
    """Says what was found if this device's results are right, and raises Mismatch if not.

    The CPU has no kernels to run, so there the results that were saved are judged.
    """
    call = Call.load(path)
    part, knobs = part_to_check(call.graph), dict(call.origin.get("knobs", {}))
    saved, uses_tf32 = f"the result saved on {call.origin.get('device')}", bool(knobs.get("tf32"))
    try:
        judge(call, part, call.after, uses_tf32)
        verdict = f"{saved} is right"
    except Mismatch as error:
        verdict = f"{saved} is wrong: {error}"
        if device.kind is DeviceKind.CPU:
            raise Mismatch(verdict) from None
    if device.kind is DeviceKind.CPU:
        return verdict
    judge(call, part, _run(call, device, knobs if call.origin.get("engine") == GpuEngine.name else {}), uses_tf32)
    return f"right on {device} now, and {verdict}"


def _run(call: Call, device: Device, knobs: dict) -> Memory:
    """Each region keeps its alignment, and tensors that overlapped do so again."""
    executable = build_for(call.graph, device, knobs)
    arenas = [Arena(region.size, skew=region.start % ALIGNMENT) for region in call.regions]
    for arena, data in zip(arenas, call.before):
        arena.memory[arena.start : arena.start + data.size] = data
    starts = [arena.place(-1 if region.on_host else device.ordinal) for arena, region in zip(arenas, call.regions)]
    addresses = {uid: starts[region] + offset for uid, (region, offset) in call.places.items()}
    workspace = Arena(executable.plan.workspace_size)
    executable.plan.execute(addresses, workspace.place(device.ordinal), device, 0)
    for arena in arenas:
        arena.fetch()
    return [arena.memory[arena.start : arena.start + region.size] for arena, region in zip(arenas, call.regions)]
