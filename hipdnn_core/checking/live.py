"""HIPDNN_CHECK: compares the calls of a running program with the reference engine."""

import math
import os
import shlex
import sys
from collections import Counter
from collections.abc import Callable, Mapping
from copy import copy
from pathlib import Path
from uuid import uuid4

from ..engines.interface import Engine, Plan
from ..engines.knobs import KnobValue
from ..engines.reference.engine import ReferenceEngine
from ..graph.errors import ErrorCode, GraphError, invalid
from ..graph.model import OpGraph
from ..graph.naming import describe_graph, short_name
from ..runtime.device import Device
from ..runtime.gpu_graphs import is_capturing
from .calls import Call
from .comparison import Mismatch
from .sampling import cost
from .verdicts import judge, part_to_check


class LiveCheck:
    """For one plan and its variants. A variant for other sizes is checked again only if it has other kernels."""

    def __init__(self, engine: Engine, knobs: Mapping[str, KnobValue], calls: float) -> None:
        self._engine, self._knobs, self._calls = engine, knobs, calls
        self._checked: Counter[tuple[str, ...]] = Counter()

    @classmethod
    def if_wanted(cls, engine: Engine, knobs: Mapping[str, KnobValue]) -> "LiveCheck | None":
        setting = os.environ.get("HIPDNN_CHECK") or "0"
        if setting != "all" and not setting.isdecimal():
            raise invalid(f"HIPDNN_CHECK is {setting!r}, but must be the number of calls to check of each plan, or all")
        calls = math.inf if setting == "all" else int(setting)
        return cls(engine, knobs, calls) if calls and type(engine) is not ReferenceEngine else None

    def around(self, graph: Callable[[], OpGraph], plan: Plan) -> Plan:
        """A copy of the plan that checks its calls."""
        execute, kernels = plan.execute, tuple(step.kernel for step in plan.explain())

        def checked(addresses: Mapping[int, int], workspace: int, device: Device, stream: int) -> None:
            if self._checked[kernels] >= self._calls or is_capturing(device, stream):
                execute(addresses, workspace, device, stream)
                return
            self._checked[kernels] += 1
            origin = {
                "device": str(device),
                "engine": self._engine.name,
                "knobs": dict(self._knobs),
                "kernels": kernels,
            }
            _check(graph(), addresses, device, lambda: execute(addresses, workspace, device, stream), origin)

        twin = copy(plan)
        vars(twin)["execute"] = checked
        return twin


def _check(graph: OpGraph, addresses: Mapping[int, int], device: Device, run: Callable[[], None], origin: dict) -> None:
    try:
        part = part_to_check(graph)
        call = Call.take(graph, addresses, device.ordinal)
    except GraphError as error:
        if error.code != ErrorCode.GRAPH_NOT_SUPPORTED:
            raise
        _note(f"passed over {describe_graph(graph)}: {error}")
        run()
        return
    run()
    call.take_results(device.ordinal)
    call.origin = origin
    try:
        judge(call, part, call.after, uses_tf32=bool(origin["knobs"].get("tf32")))
    except Mismatch as error:
        message = f"HIPDNN_CHECK found a wrong result of {describe_graph(graph)} on {device}: {error}. {_save(call)}"
        raise GraphError(ErrorCode.HIPDNN_BACKEND_ERROR, message) from None
    _note(
        f"{describe_graph(graph)} matched"
        + f" in a sample of {cost(part) / max(cost(graph), 1):.2%}" * (part is not graph)
    )


def _save(call: Call) -> str:
    path = Path(os.environ.get("HIPDNN_CHECK_DIR") or ".", f"mismatch_{short_name(call.graph)}_{uuid4().hex[:8]}.npz")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        call.save(path)
    except OSError as error:
        return f"The call could not be saved (HIPDNN_CHECK_DIR names another folder): {error}"
    return f"The call is saved with its inputs. Replay it with: cudnn-compat verify {shlex.quote(str(path.resolve()))}"


def _note(text: str) -> None:
    """Whoever sets the variable wants to see what was checked, at any log level."""
    print(f"HIPDNN_CHECK: {text}", file=sys.stderr, flush=True)
