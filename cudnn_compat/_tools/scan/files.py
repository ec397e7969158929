"""Which files a scan reads, and how."""

import ast
import json
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from .cpp import scan_cpp
from .findings import Finding, Kind
from .python import scan_python

_CPP = {".cpp", ".cc", ".cxx", ".cu", ".hip", ".h", ".hh", ".hpp", ".cuh"}
_SUFFIXES = {".py", ".ipynb", *_CPP}
_PYTHON_CELL_MAGICS = "time|timeit|capture|prun|writefile"
_BAD_SOURCE = SyntaxError, ValueError, RecursionError, MemoryError


def scan_paths(paths: Iterable[Path]) -> Iterator[tuple[Path, list[Finding]]]:
    """Each file with its findings. Hidden folders and virtual environments are passed over unless they are named."""
    seen = set()
    for path in paths:
        errors: list[OSError] = []
        for file in _files_under(path, errors) if os.path.isdir(path) else [path]:
            if (real := os.path.realpath(file)) not in seen:
                seen.add(real)
                yield file, scan_file(file)
        yield from ((Path(error.filename), [_unreadable(error)]) for error in errors)


def scan_file(path: Path) -> list[Finding]:
    try:
        if path.exists() and not path.is_file():
            raise ValueError("it is not a regular file")
        data, suffix = path.read_bytes(), path.suffix.lower()
        if suffix in _CPP:
            findings = scan_cpp(data.decode(errors="replace"))
        else:
            findings = _scan_notebook(data) if suffix == ".ipynb" else scan_python({None: _parse(data)})
    except (OSError, *_BAD_SOURCE) as error:
        return [_unreadable(error)]
    return sorted(dict.fromkeys(findings), key=lambda finding: (finding.cell or 0, finding.line))


def _files_under(top: Path, errors: list[OSError]) -> Iterator[Path]:
    for folder, folders, names in os.walk(top, onerror=errors.append):
        folders[:] = sorted(
            name
            for name in folders
            if not (name.startswith(".") or os.path.exists(os.path.join(folder, name, "pyvenv.cfg")))
        )
        yield from (Path(folder, name) for name in sorted(names) if Path(name).suffix.lower() in _SUFFIXES)


def _scan_notebook(data: bytes) -> list[Finding]:
    try:
        cells = enumerate(json.loads(data)["cells"], 1)
        sources = {number: "".join(cell["source"]) for number, cell in cells if cell["cell_type"] == "code"}
    except (KeyError, TypeError) as error:
        raise ValueError("it is not a notebook of format 4") from error
    trees: dict[int | None, ast.Module] = {}
    unreadable = []
    for number, source in sources.items():
        try:
            trees[number] = _parse_cell(source)
        except _BAD_SOURCE as error:
            unreadable.append(_unreadable(error, number))
    return unreadable + scan_python(trees)


def _parse_cell(source: str) -> ast.Module:
    """IPython's own syntax is taken out, with every line left in its place."""
    try:
        return _parse(source)
    except SyntaxError:
        if re.match(rf"\s*%%(?!({_PYTHON_CELL_MAGICS})\b)", source):
            return _parse("")
    source = re.sub(r"(?m)^([ \t]*)%time(it)?( +-\w *\d*)* +", r"\1", source)
    source = re.sub(
        r"(?m)^([ \t]*(?:\w+ *= *)?)[%!?](?:.*\\\n)*.*", lambda m: m[1] + "None" + "\n" * m[0].count("\n"), source
    )
    return _parse(re.sub(r"(?m)^([\w.]+)\?+$", r"\1", source))


def _parse(source: str | bytes) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # such as an invalid escape in the user's string
        return ast.parse(source)


def _unreadable(error: BaseException, cell: int | None = None) -> Finding:
    reason = getattr(error, "strerror", None) or getattr(error, "msg", None) or str(error) or "it is nested too deeply"
    return Finding(getattr(error, "lineno", None) or 1, Kind.UNREADABLE, "", reason, cell=cell)
