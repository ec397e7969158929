"""Makes `fork` wait for the threads that are building a plan, or hold one of our locks.

A child has only the thread that forked. Whatever another thread held at that moment stays held in the child for good:
our locks, the lock of a module that was being imported, and those inside Triton and LLVM.
"""

# Hooks run in reverse order. Those of these two take locks that a build needs, so they must be registered first.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

_LONGEST_WAIT = 120
"""In seconds. Another library's fork hook may hold a lock that the build needs, and the parent must not hang."""


class _Gate:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._depths: Counter[int] = Counter()
        """Of the threads that are inside."""
        self._forks_waiting = 0

    def enter(self, gives_way: bool) -> None:
        thread = threading.get_ident()
        with self._changed:
            if gives_way and thread not in self._depths:
                self._changed.wait_for(lambda: not self._forks_waiting)
            self._depths[thread] += 1

    def leave(self) -> None:
        with self._changed:
            self._depths -= Counter([threading.get_ident()])
            self._changed.notify_all()

    def close(self) -> None:
        self._changed.acquire()
        self._forks_waiting += 1
        # A thread that forks from inside may be what the others are waiting for.
        self._changed.wait_for(lambda: not self._depths or threading.get_ident() in self._depths, _LONGEST_WAIT)

    def open(self) -> None:
        self._forks_waiting -= 1
        self._changed.notify_all()
        self._changed.release()


_gate = _Gate()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_gate.close, after_in_parent=_gate.open, after_in_child=_gate.reset)


@contextmanager
def delaying_forks() -> Iterator[None]:
    """A fork waits for the end of the block. One that is waiting already goes first, so that it cannot starve."""
    _gate.enter(gives_way=True)
    try:
        yield
    finally:
        _gate.leave()


class ForkSafeLock:
    """A reentrant lock that no child inherits in a held state."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        _gate.enter(gives_way=False)  # this may be a worker that a delaying thread waits for
        try:
            self._lock.acquire()
        except BaseException:
            _gate.leave()
            raise

    def __exit__(self, *exception: object) -> None:
        self._lock.release()
        _gate.leave()
