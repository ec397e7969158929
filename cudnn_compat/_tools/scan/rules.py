"""Judges one name or keyword. Whether it exists is asked of the package itself; the reasons come from the table."""

import importlib
import importlib.util
import inspect
import re
from enum import EnumType
from fnmatch import translate
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

import cudnn_compat

from ..divergences import DIVERGENCES, KERNEL_PACKAGES, NATIVE_CODE, TORCH_ATTENTION, Divergence
from .findings import Kind

GRAPH = "graph"
LIBRARY = r"libcudnn\w{0,40}\.so|cudnn\w{0,40}64_\d+\.dll"
_NATIVE_TEXT = re.compile(
    rf"""(?m)^[ \t]*#[ \t]*include *[<"]cudnn\w*\.h[>"]|\A(\S*/)?({LIBRARY})[.\d]*\Z|\A-lcudnn\b"""
)
_PATTERNS = [(re.compile("|".join(map(translate, row.patterns.split()))), row) for row in DIVERGENCES if row.patterns]
_ABSENT, _UNSEEN = object(), object()


class Verdict(NamedTuple):
    kind: Kind
    name: str
    message: str
    advice: str


@cache
def look_up(name: str) -> Verdict | None:
    """The table's word on a name."""
    return next((way(row, name) for patterns, row in _PATTERNS if patterns.match(name)), None)


def way(row: Divergence, name: str) -> Verdict:
    return Verdict(row.kind, name, row.difference, row.advice)


def native_use(name: str) -> Verdict:
    return way(NATIVE_CODE, name)


def judge_text(text: str) -> Verdict | None:
    """A string by which a program chooses, loads, links or includes cuDNN."""
    if text in ("_native_cudnn", "CUDNN_ATTENTION"):  # diffusers' name for the backend, and one for `getattr`
        return way(TORCH_ATTENTION, repr(text))
    found = _NATIVE_TEXT.search(text)
    return native_use(found[0].strip()) if found else None


@cache
def judge_name(path: str) -> Verdict | None:
    root, *parts = path.split(".")
    if root not in ("cudnn", GRAPH):
        verdict = look_up(re.sub(r"^(torch\.ops\.aten\.\w+)\..*", r"\1", path))  # without an overload's name
        is_result = "()" in path and verdict is not None and verdict.kind is not Kind.GUARD
        return None if is_result else verdict  # the call that made it has been reported
    for depth in range(1, len(parts) + 1):
        prefix = ".".join([root, *parts[:depth]])
        if prefix.endswith("()"):
            break
        if _resolve(prefix) is _ABSENT:
            return look_up(prefix) or _unlisted(prefix)
    return look_up(path)


def _unlisted(name: str) -> Verdict:
    """NVIDIA adds kernel packages too fast to list, and all that these modules lack is of that kind."""
    if name.rpartition(".")[0] in ("cudnn", "cudnn.ops", "cudnn.gemm", "cudnn.sdpa", "cudnn.sdpa.fwd"):
        return Verdict(Kind.UNSUPPORTED, name, KERNEL_PACKAGES.difference, KERNEL_PACKAGES.advice)
    return Verdict(Kind.UNSUPPORTED, name, "There is no such name.", "Use one that `dir()` lists.")


@cache
def judge_keyword(called: str, keyword: str) -> Verdict | None:
    if called.partition(".")[0] not in ("cudnn", GRAPH) or not callable(function := _resolve(called)):
        return None
    name = f"{called}({keyword})"
    if not _takes(function, keyword):
        return look_up(name) or Verdict(Kind.UNSUPPORTED, name, "There is no such keyword.", "Leave it out.")
    return look_up(name)


def _takes(function: Any, keyword: str) -> bool:
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # a built-in
        return True
    if keyword == "padding" and "pre_padding" in parameters:  # the convolutions' other overload
        return True
    return keyword in parameters or any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())


@cache
def _resolve(path: str) -> Any:
    """The object at a path; _ABSENT; or _UNSEEN where only running the program would tell."""
    if "." not in path:
        return cudnn_compat if path == "cudnn" else cudnn_compat.pygraph()
    if path in ("graph.set_io_tuples", "cudnn.graph.graph", "cudnn.graph.jit", "cudnn.graph.graph_cache"):
        return _UNSEEN  # the wrapper's own method, and the module that a function of the same name hides
    parent_path, _, name = path.rpartition(".")
    parent = _resolve(parent_path)
    if not isinstance(parent, ModuleType | EnumType | cudnn_compat.pygraph) and parent is not cudnn_compat.pygraph:
        return _ABSENT if parent is _ABSENT else _UNSEEN
    try:
        if hasattr(parent, name):
            return getattr(parent, name)
        if hasattr(parent, "__path__") and name.isidentifier() and name != "__main__":
            module = f"{parent.__name__}.{name}"  # type: ignore[union-attr]
            return importlib.import_module(module) if importlib.util.find_spec(module) else _ABSENT
    except ImportError:  # the torch ops, where torch is not installed
        return _UNSEEN
    return _UNSEEN if name.endswith("()") else _ABSENT
