"""A row of the case table on NVIDIA's own library."""

import re
from functools import cache
from typing import Any

import cudnn_compat
from hipdnn_core import DataType, find_device
from hipdnn_core.testing import build_reference, run_guarded, run_plan

from ..nvidia_graphs import declare_on
from ..trials import Outcome, Status, Trial

LAYOUTS = ("packed", "permuted")
"""cuDNN accepts the odd strides of `padded` in places where it does not support them, and then faults."""
NOTE = (
    "FLOAT is held to HALF's tolerance, because cuDNN may use TF32. The rest of the check is ours, with NaN in all "
    "padding, zeros expected in padded rows and our random bits, so `wrong` may only mean that cuDNN promises otherwise"
)


def attempt_on_cudnn(trial: Trial) -> Outcome:
    import cudnn

    if cudnn is cudnn_compat:
        return Outcome(Status.NOT_TRIED, "the alias is on, so `import cudnn` does not give NVIDIA's module")
    ours = trial.declare()
    graph = ours.lowered()
    want = run_plan(build_reference(graph), ours.inputs)
    handle = _handle(cudnn)
    try:
        theirs = declare_on(cudnn, trial.declare().graph.model)
    except (AttributeError, TypeError) as error:
        return Outcome(Status.NOT_TRIED, f"NVIDIA's Python API cannot declare it: {str(error).splitlines()[0]}")
    except (ValueError, RuntimeError) as error:
        return _refusal(error)
    try:
        theirs.build([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
    except (cudnn.cudnnGraphNotSupportedError, ValueError, RuntimeError) as error:
        return _refusal(error)

    def launch(addresses: dict[int, int], workspace: int) -> None:
        theirs.execute(addresses, workspace, handle=handle)

    got = run_guarded(graph, ours.inputs, find_device("gpu"), theirs.get_workspace_size(), launch)
    ours.precisions = {uid: DataType.HALF if t == DataType.FLOAT else t for uid, t in ours.precisions.items()}
    ours.check(got, want)
    return Outcome(Status.MATCHED)


@cache
def _handle(cudnn: Any) -> int:
    return int(cudnn.create_handle())


def _refusal(error: Exception) -> Outcome:
    """The rest of cuDNN's message describes the whole graph, or quotes its source."""
    return Outcome(Status.REFUSED, re.split(r"\n| for: | because \(|\{|(?<=configs) for|rows: ", str(error).strip())[0])
