"""`compile` on recorded graphs: workers first search each for the sizes that need other kernels, then build those."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from hipdnn_core import GraphError, Target
from hipdnn_core.internal import disk_cache, read_graph_file
from hipdnn_core.testing.warming import Point, Recorded, Span, build_at, find_points, readings, spans_of

from .progress import with_progress
from .workers import Lost, run_in_workers

_Build = tuple[Path, Recorded, Point]

_TIMEOUT = 3600


def warm_cache(paths: Sequence[Path], target: Target, batches: Span, lengths: Span, jobs: int) -> bool:
    """Whether the cache now has all that the graphs need."""
    disk_cache.limit()  # a bad value must not cost the search
    families: dict[object, tuple[Path, Recorded]] = {}
    failures: dict[Path, str] = {}
    for path in paths:
        try:
            for key, recorded in readings(read_graph_file(path), target):
                families.setdefault(key, (path, recorded))
        except (GraphError, OSError) as error:
            failures[path] = str(error)

    def each(function: Callable[..., Any], tasks: Sequence[tuple[Any, ...]], what: str) -> Iterator[tuple[Any, Any]]:
        results = run_in_workers(partial(_attempt, function), tasks, jobs, _TIMEOUT, lambda _: False)
        for task, result in with_progress(results, len(tasks), what):
            if isinstance(result, Lost):
                failures.setdefault(task[0], result.reason)
            else:
                yield task, result

    first, others, planned = list[_Build](), list[_Build](), set[str]()
    search = partial(find_points, batches=batches, lengths=lengths)
    for (path, recorded), points in each(search, list(families.values()), "searches"):
        print(f"{path}: {_coverage(recorded, points, batches, lengths)}", flush=True)
        for point, kernels in sorted(points.items(), key=lambda item: len(item[1])):
            # Plans that bring no kernel of their own come last, so that two workers seldom compile the same one.
            (others if kernels <= planned else first).append((path, recorded, point))
            planned |= kernels
    compiled, needed = set[str](), set[str]()
    for _, (misses, keys) in each(build_at, first + others, "plans"):
        compiled |= misses
        needed |= keys
    if lost := needed - {entry.path.name for entry in disk_cache.entries()}:
        reason = f"{len(lost)} kernel(s) were not kept: it cannot be written, or HIPDNN_CACHE_LIMIT_MB is too low"
        failures[disk_cache.folder()] = reason
    for path, reason in failures.items():
        print(f"FAILED {path}: {reason}")
    print(
        f"{len(needed)} kernel(s) for {target.arch} with {target.compute_units} compute units, "
        f"{len(compiled & needed)} of them new, in {disk_cache.folder()}"
    )
    return not failures


def _attempt(function: Callable[..., Any], task: tuple[Any, ...]) -> Any:
    os.environ.pop("HIPDNN_NO_COMPILE", None)  # an image that serves with it must still be able to warm its cache
    try:
        return function(*task[1:])
    except GraphError as error:
        return Lost(str(error))


def _coverage(recorded: Recorded, points: dict[Point, frozenset[str]], batches: Span, lengths: Span) -> str:
    family = recorded.family()
    spans = zip(family.sizes, spans_of(family, batches, lengths))
    ranges = ", ".join(f"{size} {low} " + (f"to {high}" if high > low else "only") for size, (low, high) in spans)
    return f"{len(set().union(*points.values()))} kernel(s) for {ranges or 'its own sizes only'}"
