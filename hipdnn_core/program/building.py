"""What surrounds each build by an engine: its line in the log, its record, and the advice after a forbidden compile."""

import logging
import shlex
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from ..engines.interface import Engine
from ..engines.knobs import WORKSPACE_LIMIT, KnobValue
from ..graph.model import OpGraph
from ..graph.naming import describe_graph
from ..ops.sizes import Family, Size
from ..runtime.compiling import CompileForbidden, counting_misses
from ..runtime.device import Device, DeviceKind
from ..runtime.forks import delaying_forks
from ..runtime.logs import log
from .recording import record_graph, recording_folder


@contextmanager
def building(
    graph: Callable[[], OpGraph], engine: Engine, device: Device, knobs: Mapping[str, KnobValue], name: str = ""
) -> Iterator[None]:
    """`graph` is called only if something is written of it. `name` is the plan's, unless it is a variant."""
    if recording_folder():
        limit = {WORKSPACE_LIMIT: 0} if WORKSPACE_LIMIT in knobs else {}  # it only matters that there is one
        record_graph(graph(), without_tuning(graph, engine, device, knobs) | limit)
    start = time.perf_counter()
    try:
        with delaying_forks(), counting_misses() as misses:
            yield
    except CompileForbidden as error:
        message = f"{error} of {describe_graph(graph())}. {_advice(graph(), device)}"
        raise CompileForbidden(error.code, message) from None
    if log.isEnabledFor(logging.INFO):
        cache = f"miss, compiled {', '.join(misses.values())}" if misses else "hit"
        log.info(
            "built %s of %s on %s in %.1f ms%s",
            f"the plan {name}" if name else f"a variant of {engine.name}'s plan",
            describe_graph(graph()),
            device,
            1000 * (time.perf_counter() - start),
            f": cache {cache}" * (device.kind is DeviceKind.GPU),
        )


def without_tuning(
    graph: Callable[[], OpGraph], engine: Engine, device: Device, knobs: Mapping[str, KnobValue]
) -> dict[str, KnobValue]:
    """The knobs that the caller chose. A winner of tuning holds for its own class of sizes only."""
    settings = {name: value for name, value in knobs.items() if name != WORKSPACE_LIMIT}
    is_winner = settings and settings == engine.tuned_knobs(graph(), device)
    return {name: value for name, value in knobs.items() if not (is_winner and name in settings)}


def tuning_for(
    graph: OpGraph, engine: Engine, device: Device, knobs: Mapping[str, KnobValue]
) -> Mapping[str, KnobValue] | None:
    """What to add to the caller's knobs. None where tuning has no say."""
    return engine.tuned_knobs(graph, device) if knobs.keys() <= {WORKSPACE_LIMIT} else None


def _advice(graph: OpGraph, device: Device) -> str:
    assert device.target is not None
    sizes = Family(graph).sizes
    longest = max((value for size, value in sizes.items() if size is not Size.BATCH), default=0)
    command = (
        f"cudnn-compat compile {shlex.quote(recording_folder() or 'graphs')} --target {device.target.arch} "
        f"--compute-units {device.target.compute_units}"
    )
    command += f" --batch {sizes.get(Size.BATCH, 1)}"
    command += f" --length {longest}" if longest else ""
    step = "The graph is recorded" if recording_folder() else "Record it with HIPDNN_LOG_GRAPH_DIR=graphs"
    return f"{step}, and this warms the cache: {command}"
