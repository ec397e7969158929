"""What the host spends before a first execute: importing, declaring and building."""

import gc
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from operator import methodcaller
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import cudnn_compat
from hipdnn_core import current_device, scratch_memory

from ..workers import Lost, run_in_workers
from . import libraries
from .building import OurPlan
from .record import Cell
from .workloads import LISTED, Workload

_IMPORT = "import time; start = time.perf_counter(); import cudnn_compat; print(time.perf_counter() - start)"
_IMPORTS, _DECLARATIONS = 5, 200


@dataclass(frozen=True)
class _Build:
    """In a new process, with caches of its own: the milliseconds that each workload takes from declared to built."""

    name: str
    workloads: Mapping[str, Workload]
    cache: Path

    def run(self) -> dict[str, float] | str:
        os.environ.update(HIPDNN_CACHE_DIR=str(self.cache / "plans"), TRITON_CACHE_DIR=str(self.cache / "triton"))
        times = {}
        with libraries.reporting(trouble := Cell("")):
            libraries.handle_of(cudnn_compat)
            with scratch_memory(current_device(), 1):
                pass  # the driver makes its context at the first allocation, which is no part of a build
            for figure, workload in self.workloads.items():
                gc.collect()  # the imports leave a full collection due, which takes several times as long as a build
                start = perf_counter()
                OurPlan().load(workload)
                times[figure] = (perf_counter() - start) * 1e3
        return trouble.reason or times


@dataclass(frozen=True)
class _Declare:
    """The microseconds for declaring an attention graph and taking its key, which callers do at every step."""

    name: str

    def run(self) -> dict[str, float] | str:
        times = []
        with libraries.reporting(trouble := Cell("")):
            cudnn = libraries.nvidia() if self.name == "cudnn" else cudnn_compat
            handle = libraries.handle_of(cudnn)
            for _ in range(_DECLARATIONS):
                start = perf_counter()
                LISTED["attention/fwd_causal"].declared(cudnn, handle).graph.key()
                times.append(perf_counter() - start)
        return trouble.reason or {"declare_us": median(times) * 1e6}


def host_figures(workloads: Mapping[str, Workload], with_cudnn: bool, jobs: int, timeout: float) -> dict[str, Any]:
    """Each figure by library or by workload, and under "failures" why any is missing."""
    figures: dict[str, Any] = {"import_ms": {"ours": _import_ms()}, "failures": {}}

    def measure(tasks: list[Any], jobs: int) -> None:
        for task, result in run_in_workers(methodcaller("run"), tasks, jobs, timeout, spoils_worker=lambda _: True):
            if isinstance(result, Lost | str):
                figures["failures"][task.name] = result.reason if isinstance(result, Lost) else result
            else:
                for figure, value in result.items():
                    figures.setdefault(figure, {})[task.name] = value

    measure([_Declare(name) for name in ["ours", "cudnn"][: 1 + with_cudnn]], jobs)
    with tempfile.TemporaryDirectory() as folder:
        caches = {name: Path(folder, str(number)) for number, name in enumerate(workloads)}
        measure([_Build(name, {"cold_ms": each}, caches[name]) for name, each in workloads.items()], jobs)
        warm = [
            _Build(name, {"warm_ms": each, "resized_ms": each.resized()}, caches[name])
            for name, each in workloads.items()
            if name not in figures["failures"]
        ]
        measure(warm, max(jobs // 4, 1))  # these times are short, so waiting for a core or the driver would show
    return figures


def _import_ms() -> float:
    runs = [subprocess.check_output([sys.executable, "-c", _IMPORT]) for _ in range(_IMPORTS)]
    return median(map(float, runs)) * 1e3
