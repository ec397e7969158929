"""Finds cuDNN in a C++ source, and lists each `cudnn_frontend` name at its first use. It reads tokens, not types."""

import importlib
import re
from collections import defaultdict
from collections.abc import Iterator
from enum import EnumType
from functools import cache
from types import ModuleType
from typing import Any

from .findings import Finding, Kind
from .rules import native_use

_NAMESPACE = "cudnn_frontend"
_NOT_CODE = re.compile(
    r"""(include[ \t]*"[^"\n]*")|//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'""", re.DOTALL
)
_USE = re.compile(
    r"""^[ \t]*#[ \t]*include[ \t]*[<"](?:[\w/]*/)?cudnn(?:_frontend\w*|_graph|_backend|_ops|_cnn|_adv)?\.h[>"]"""
    r"|\bcudnn[A-Z]\w*(?:_t\b|(?=\s*\())|\bcudnn_frontend\b|\bfe::graph::\w+|\bat::\w*cudnn_\w+",
    re.MULTILINE,
)
_QUALIFIED = re.compile(r"\b\w+(?:::\w+)*")
_METHOD_CALL = re.compile(r"(?:\.|->)\s*(\w+)\s*\(")
_ADVICE = "Write this part with the graph API, as `dir(fe.graph)` lists it."


def scan_cpp(source: str) -> list[Finding]:
    code = _NOT_CODE.sub(lambda match: match[1] or "\n" * match[0].count("\n") + " ", source)
    if not (use := _USE.search(code)):
        return []
    native = Finding(code.count("\n", 0, use.start()) + 1, *native_use(use[0].strip()))
    return [native, *_frontend_names(code)] if _NAMESPACE in code or "fe::graph::" in code else [native]


def _frontend_names(code: str) -> list[Finding]:
    findings: dict[str, Finding] = {}
    for position, name, counterpart in sorted([*_qualified_names(code), *_methods(code)], key=lambda use: use[0]):
        if name not in findings:
            line = code.count("\n", 0, position) + 1
            findings[name] = (
                Finding(line, Kind.CALL, name, counterpart)
                if counterpart
                else Finding(line, Kind.UNSUPPORTED, name, "It has no Python counterpart.", _ADVICE)
            )
    return list(findings.values())


def _qualified_names(code: str) -> Iterator[tuple[int, str, str]]:
    aliases = {_NAMESPACE: "", "fe": ""}  # a shared header often makes the usual alias
    aliases |= dict(
        re.findall(rf"\b(?:namespace|using)\s+(\w+)\s*=\s*(?:::)?(?:{_NAMESPACE}|fe)((?:::\w+)*)\s*;", code)
    )
    opened = re.findall(rf"\busing\s+namespace\s+(?:::)?(?:{_NAMESPACE}|fe)((?:::\w+)*)\s*;", code)
    for match in _QUALIFIED.finditer(code):
        first, _, rest = match[0].partition("::")
        if first in aliases:
            paths = [f"{aliases[first]}::{rest}"] if rest else []
        else:
            paths = [f"{scope}::{match[0]}" for scope in opened if isinstance(_find(f"{scope}::{first}"), type)]
            paths += [f"::{match[0]}"] if first == "graph" and rest and "" in opened else []
        for path in paths[:1]:
            if path.endswith("::uid_t"):
                yield match.start(), _NAMESPACE + path, "int"
            elif not isinstance(found := _find(path), ModuleType):
                yield match.start(), _NAMESPACE + path, "" if found is None else "fe" + _python_spelling(path)


def _methods(code: str) -> Iterator[tuple[int, str, str]]:
    words = set(re.findall(r"\w+", code))
    for match in _METHOD_CALL.finditer(code):
        method = _snake_case(match[1])
        if owners := _owners().get(method):
            likely = [owner for owner in owners if owner in words] or owners
            yield match.start(1), f".{match[1]}()", f"{likely[0] * (len(likely) == 1)}.{method}()"


@cache
def _owners() -> dict[str, list[str]]:
    """The classes that have each method."""
    owners: dict[str, list[str]] = defaultdict(list)
    for module in (_find("::graph"), _find("")):
        for name in dir(module):
            kind = getattr(module, name)
            if isinstance(kind, type) and not isinstance(kind, EnumType) and not name.startswith("_"):
                for method in dir(kind):
                    if not method.startswith("_") and callable(getattr(kind, method)) and name not in owners[method]:
                        owners[method].append(name)
    return owners


@cache
def _find(path: str) -> Any:
    found = importlib.import_module(f"cudnn_compat.{_NAMESPACE}")
    for name in _python_spelling(path).split(".")[1:]:
        if (found := getattr(found, name, None)) is None:  # type: ignore[assignment]
            break
    return found


def _python_spelling(path: str) -> str:
    return ".".join(map(_snake_case, path.split("::")))


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])[A-Z]", lambda match: "_" + match[0], name).lower() if name[:1].islower() else name
