"""Keeps `torch.compile` out of the engines, without importing torch and at no cost to a call."""

import sys
from collections.abc import Callable
from types import CodeType
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

_waiting: set[CodeType] = set()
"""Code that is still to be marked, since torch has not been imported."""


def not_traced(function: F) -> F:
    """Does what `torch.compiler.disable` does: a call is one graph break, and nothing below it is compiled."""
    vars(function)["_torchdynamo_disable"] = True
    _waiting.add(function.__code__)
    if "torch._dynamo" in sys.modules:
        _mark_waiting()
    elif _DynamoWatcher not in sys.meta_path:
        sys.meta_path.insert(0, _DynamoWatcher)
    return function


def _mark_waiting() -> None:
    frames = getattr(getattr(sys.modules.get("torch._C"), "_dynamo", None), "eval_frame", None)
    if frames is not None and hasattr(frames, "set_code_exec_strategy"):  # since torch 2.7
        skip = frames._FrameAction.SKIP
        while _waiting:
            frames.set_code_exec_strategy(_waiting.pop(), frames._FrameExecStrategy(skip, skip))


class _DynamoWatcher:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name == "torch._dynamo":
            _mark_waiting()
