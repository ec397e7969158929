"""`bench GRAPH`: times a user's own graphs."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from hipdnn_core import Device, DeviceKind, ErrorCode, GraphError, Handle
from hipdnn_core.internal import WORKSPACE_LIMIT, PlanEntry, Program, describe_graph, read_graph_file, recorded_knobs
from hipdnn_core.testing import Mismatch, global_test_seed, seeded_inputs
from hipdnn_core.testing.tuning import time_plan

from .building import Knobs


def time_graphs(paths: Sequence[Path], device: Device, plans: int, more_knobs: Sequence[Knobs]) -> bool:
    """Print the time of each graph's plans. False if any could not be timed."""
    if device.kind is not DeviceKind.GPU:
        message = f"bench needs a GPU, but graphs run on {device} here (`cudnn-compat doctor` says why)"
        raise GraphError(ErrorCode.INVALID_VALUE, message)
    failures = 0
    for path in paths:
        try:
            for line in _timed(path, device, plans, more_knobs):
                print(line, flush=True)
        except (GraphError, Mismatch, OSError) as error:
            print(f"FAILED {path}: {error}", flush=True)
            failures += 1
    return not failures


def _timed(path: Path, device: Device, plans: int, more_knobs: Sequence[Knobs]) -> Iterator[str]:
    program, data = Program(), read_graph_file(path)
    program.deserialize(data, Handle(device), build=False)
    yield f"{path}: {describe_graph(program.graph)} on {device}"
    inputs = seeded_inputs(program.graph, global_test_seed())
    own_knobs = {name: value for name, value in recorded_knobs(data).items() if name != WORKSPACE_LIMIT}
    for entry in _entries(program, plans, own_knobs, more_knobs):
        built = entry.build(program.graph, device)
        kernels = ", ".join(step.kernel for step in built.plan.explain())
        yield f"{time_plan(built, inputs)[0]:10.1f} us  {entry.name}  {kernels}"


def _entries(program: Program, plans: int, own_knobs: Knobs, more_knobs: Sequence[Knobs]) -> list[PlanEntry]:
    """The first is what the program ran: the file's own plan, that of its recorded knobs, or the default."""
    stored = program.plans
    program.create_plans()
    engine = program.plans[0].engine
    own = stored or ([program.plan_with(engine, own_knobs)] if own_knobs else [])
    return [*own, *program.plans[: plans or int(not own)], *(program.plan_with(engine, each) for each in more_knobs)]
