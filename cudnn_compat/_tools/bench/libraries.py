"""The two `cudnn` modules, and what their failures mean."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import cudnn_compat
from hipdnn_core import ErrorCode, GraphError
from hipdnn_core.testing import Mismatch

from ..trials import Outcome, Status
from .record import Cell


def nvidia() -> Any:
    import torch  # noqa: F401  # its wheel loads the CUDA libraries that cuDNN's looks for

    # isort: split
    import cudnn

    if cudnn is cudnn_compat:
        raise RuntimeError("the alias is on, so `import cudnn` does not give NVIDIA's module")
    return cudnn


@cache
def handle_of(cudnn: Any) -> int:
    handle: int = cudnn.create_handle()
    return handle


def heuristics(cudnn: Any) -> list[Any]:
    return [cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK]


@contextmanager
def reporting(cell: Cell) -> Iterator[None]:
    """Whatever the block raises goes into the cell, so that the run goes on."""
    try:
        yield
    except Mismatch as error:
        cell.status, cell.reason = Status.WRONG, str(error)
    except Exception as error:
        is_ours = isinstance(error, GraphError) and error.code == ErrorCode.GRAPH_NOT_SUPPORTED
        if is_ours or type(error).__name__ == "cudnnGraphNotSupportedError":
            # After a brace, cuDNN's message describes the whole graph.
            cell.status, text = Status.REFUSED, re.split(r"\{", str(error))[0]
        else:
            cell.status, text = Status.FAILED, f"{type(error).__name__}: {error}"
        cell.reason = Outcome(cell.status, text).brief_reason
