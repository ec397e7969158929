"""`cudnn.graph`, `cudnn.jit` and `cudnn.graph_cache`: declare, build and keep a graph in one function."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from threading import Lock
from typing import Any, ParamSpec, TypeVar

from ._python.enums import data_type, heur_mode
from ._python.pygraph import pygraph
from ._python.tensors import TypeLike, tensor

P = ParamSpec("P")
R = TypeVar("R")


@contextmanager
def graph(
    handle: int | None,
    name: str = "cudnn_graph",
    io_data_type: TypeLike = data_type.HALF,
    intermediate_data_type: TypeLike = data_type.FLOAT,
    compute_data_type: TypeLike = data_type.FLOAT,
    **graph_kwargs: Any,
) -> Iterator[tuple[pygraph, list[tensor]]]:
    """Yield a new `pygraph`, which takes the further keywords, and an empty list."""
    yield pygraph(name, io_data_type, intermediate_data_type, compute_data_type, handle, **graph_kwargs), []


def jit(
    heur_modes: Sequence[heur_mode] | heur_mode = heur_mode.A,
) -> Callable[[Callable[P, tuple[pygraph, Sequence[tensor]]]], Callable[P, tuple[pygraph, list[int]]]]:
    """Turn a function that returns (graph, tensors) into one that returns (built graph, uids)."""
    modes = [heur_modes] if isinstance(heur_modes, heur_mode) else list(heur_modes)

    def decorate(declare: Callable[P, tuple[pygraph, Sequence[tensor]]]) -> Callable[P, tuple[pygraph, list[int]]]:
        @wraps(declare)
        def build(*args: P.args, **kwargs: P.kwargs) -> tuple[pygraph, list[int]]:
            declared, tensors = declare(*args, **kwargs)
            if not declared.get_execution_plan_count():
                declared.build(modes)
            return declared, [each.get_uid() for each in tensors]

        return build

    return decorate


def graph_cache(key_fn: Callable[..., Hashable], maxsize: int = 256) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Keep a function's latest `maxsize` results, under the keys that `key_fn` makes of its arguments."""

    def decorate(make: Callable[P, R]) -> Callable[P, R]:
        results: dict[Hashable, R] = {}
        lock = Lock()

        @wraps(make)
        def cached(*args: P.args, **kwargs: P.kwargs) -> R:
            key = key_fn(*args, **kwargs)
            with lock:
                if key in results:
                    return results[key]
            result = make(*args, **kwargs)
            with lock:
                results[key] = result
                if len(results) > maxsize:
                    del results[next(iter(results))]
            return result

        return cached

    return decorate
