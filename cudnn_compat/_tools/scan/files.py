"""Scans one file. Only a file that mentions cuDNN can matter, so no other is parsed."""

import io
import re
from collections.abc import Iterator
from functools import partial
from pathlib import PurePath

from . import rules
from .cpp import scan_cpp
from .findings import BAD_SOURCE, Finding, mentions_cudnn, unreadable
from .notebooks import scan_cells, scan_notebook
from .python import parse, scan_python
from .sources import READ_ERRORS, Form, Search, Source

_SHEBANG = re.compile(rb"#!.*\b(python|uv run)")
_LIBRARIES = [re.compile(name.encode()) for name in rules.LIBRARY.split("|")]  # apart, each has a fast literal prefix
_CHUNK = 1 << 24
_LONGEST_LINE = 256


def scan_source(source: Source, search: Search) -> Iterator[tuple[PurePath, list[Finding]]]:
    """The file with its findings; for an archive, each of its members."""
    try:
        if source.form in (Form.ZIP, Form.TAR):
            for member in search.members(source):
                yield from scan_source(member, search)
        elif source.form is not Form.SCRIPT or _is_python_script(source):
            findings = dict.fromkeys(_scan_binary(source) if source.form is Form.BINARY else _scan_text(source))
            yield source.path, sorted(findings, key=lambda finding: (finding.cell or 0, finding.line))
    except (*READ_ERRORS, *BAD_SOURCE) as error:
        yield source.path, [unreadable(error)]


def _scan_text(source: Source) -> list[Finding]:
    data = source.read()
    if not mentions_cudnn(data):
        return []
    if source.form is Form.NOTEBOOK:
        return scan_notebook(data)
    if b"\0" in data:
        raise ValueError("it has NUL bytes, as UTF-16 does: save it as UTF-8")
    if source.form in (Form.PYTHON, Form.SCRIPT):
        return scan_python({None: parse(data)})
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "replace").read()
    return scan_cpp(text) if source.form is Form.CPP else scan_cells({None: text})


def _is_python_script(source: Source) -> bool:
    with source.open() as file:
        return bool(_SHEBANG.match(file.readline(_LONGEST_LINE)))


def _scan_binary(source: Source) -> list[Finding]:
    """A compiled module has the name of each library that it links or loads."""
    with source.open() as file:
        tail = b""
        for chunk in iter(partial(file.read, _CHUNK), b""):
            for library in _LIBRARIES:
                if found := library.search(tail + chunk):
                    return [Finding(1, *rules.native_use(found[0].decode()))]
            tail = chunk[-_LONGEST_LINE:]
    return []
