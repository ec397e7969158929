"""Worker processes for work that may crash or hang, as a kernel or a compiler can."""

import multiprocessing
import os
import signal
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")

_MOST_JOBS = 16  # each worker holds a GPU context and a compiler in memory


@dataclass(frozen=True)
class Lost:
    """Stands for the result of a task whose worker died or ran out of time."""

    reason: str


def default_jobs() -> int:
    return min(len(os.sched_getaffinity(0)), _MOST_JOBS)


def run_in_workers(
    function: Callable[[Task], Result],
    tasks: Iterable[Task],
    jobs: int,
    timeout: float,
    spoils_worker: Callable[[Result], bool],
) -> Iterator[tuple[Task, Result | Lost]]:
    """Yield each task with its result, as they finish. A worker that is lost or spoiled is replaced."""
    waiting = deque(tasks)
    busy: dict[Any, _Worker] = {}
    try:
        while waiting or busy:
            while waiting and len(busy) < jobs:
                worker = _Worker(function)
                busy[worker.pipe] = worker
                worker.start(waiting.popleft())
            first_deadline = min(worker.started for worker in busy.values()) + timeout
            ready = wait(list(busy), first_deadline - time.monotonic())
            for worker in [w for w in busy.values() if w.pipe in ready or time.monotonic() - w.started > timeout]:
                task = worker.task
                result = worker.receive() if worker.pipe.poll() else Lost(f"it did not finish in {timeout:g} s")
                if waiting and not isinstance(result, Lost) and not spoils_worker(result):
                    worker.start(waiting.popleft())
                else:
                    busy.pop(worker.pipe).stop()
                yield task, result
    finally:
        for worker in busy.values():
            worker.stop()


class _Worker:
    def __init__(self, function: Callable[[Any], Any]) -> None:
        context = multiprocessing.get_context("spawn")  # a GPU context does not survive a fork
        self.pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(function, far_end), daemon=True)
        self._process.start()
        far_end.close()

    def start(self, task: Any) -> None:
        self.task, self.started = task, time.monotonic()
        with suppress(ConnectionError):  # `receive` reports a worker that has died
            self.pipe.send(task)

    def receive(self) -> Any:
        try:
            return self.pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            code = self._process.exitcode or 0
            return Lost(f"the process ended with {signal.Signals(-code).name if code < 0 else f'status {code}'}")

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self.pipe.close()


def _serve(function: Callable[[Any], Any], pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears Ctrl-C too, and stops its workers
    with suppress(EOFError):
        while True:
            pipe.send(function(pipe.recv()))
