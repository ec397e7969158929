"""Notebooks. IPython's own transformer turns a cell into Python, and the code that magics run is put back into that."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from difflib import SequenceMatcher
from typing import Any

from .cpp import scan_cpp
from .findings import BAD_SOURCE, Finding, mentions_cudnn, unreadable
from .python import parse, scan_python

_RUN_PYTHON = {"time", "timeit", "prun", "lprun", "memit", "mprun", "debug", "snakeviz", "px"}
"""Magics that run the rest of their line."""
_PYTHON_CELLS = {*_RUN_PYTHON, "capture", "python", "python3", "pypy"}
_OTHER_LANGUAGES = {"bash", "sh", "markdown", "html", "latex", "javascript", "js", "svg"}


def scan_notebook(data: bytes) -> list[Finding]:
    try:
        cells = enumerate(json.loads(data)["cells"], 1)
        sources = {number: "".join(cell["source"]) for number, cell in cells if cell["cell_type"] == "code"}
    except (KeyError, TypeError) as error:
        raise ValueError("it is not a notebook of format 4") from error
    return (
        scan_cells(dict(sources.items())) if mentions_cudnn("".join(sources.values()).encode(errors="replace")) else []
    )


def scan_cells(sources: Mapping[int | None, str]) -> list[Finding]:
    trees, findings = {}, []
    for number, source in sources.items():
        cell = _Cell()
        try:
            trees[number] = ast.Module(cell.statements(source, 0), [])
        except BAD_SOURCE as error:
            cell.findings.append(unreadable(error))
        findings += [replace(finding, cell=number) for finding in cell.findings]
    return findings + scan_python(trees)


class _Cell(ast.NodeTransformer):
    def __init__(self) -> None:
        self.findings: list[Finding] = []
        """Those of a body in C++."""

    def statements(self, source: str, lines_before: int) -> list[ast.stmt]:
        """With the numbers that their lines have in the cell."""
        with suppress(SyntaxError):
            return ast.increment_lineno(parse(source), lines_before).body
        python = _transformed(source)
        lines = [lines_before + line for line in _original_lines(source, python)]
        try:
            tree = parse(python)
        except SyntaxError as error:
            error.lineno = lines[min(error.lineno or 1, len(lines)) - 1]
            raise
        for node in ast.walk(tree):
            if hasattr(node, "lineno"):
                node.lineno = lines[min(node.lineno, len(lines)) - 1]
        return list(self.visit(tree).body)

    def visit_Expr(self, node: ast.Expr | ast.Assign) -> Any:
        match node.value:
            case ast.Call(ast.Attribute(_, "run_line_magic" | "run_cell_magic"), [*arguments]):
                if all(isinstance(each, ast.Constant) and isinstance(each.value, str) for each in arguments[:3]):
                    return [*self._run_by(node, *map(ast.literal_eval, arguments[:3])), *self._bound(node)]
        return node

    visit_Assign = visit_Expr

    @staticmethod
    def _bound(node: ast.Expr | ast.Assign) -> list[ast.stmt]:
        """The statement stays, to bind its targets, without the magic's text."""
        node.value = ast.copy_location(ast.Constant(0), node)
        return [node]

    def _run_by(self, node: ast.Expr | ast.Assign, magic: str = "", line: str = "", body: str = "") -> list[ast.stmt]:
        found = self._after_options(line, node.lineno - 1) if magic in _RUN_PYTHON else []
        if magic in _OTHER_LANGUAGES:
            return found
        try:
            if magic in _PYTHON_CELLS or not (in_cpp := scan_cpp("\n" * node.lineno + body)) or line.endswith(".py"):
                return found + self.statements(body, node.lineno)
            self.findings += in_cpp
        except SyntaxError:
            if magic in _PYTHON_CELLS or line.endswith(".py") or re.search(r"\bimport cudnn\b|\bfrom cudnn\b", body):
                raise
        return found

    def _after_options(self, line: str, lines_before: int) -> list[ast.stmt]:
        """Each magic has its own options, so words are dropped until the rest is Python."""
        has_options = line.lstrip().startswith("-")
        while True:
            try:
                return self.statements(line.strip(), lines_before)
            except SyntaxError:
                if not has_options:
                    raise
                line = "".join(line.split(None, 1)[1:])


def _transformed(source: str) -> str:
    try:
        from IPython.core.inputtransformer2 import TransformerManager
    except ImportError:
        raise ValueError("it is not plain Python: to read magics, pip install 'cudnn-compat[notebooks]'") from None
    return str(TransformerManager().transform_cell(source))


def _original_lines(source: str, python: str) -> list[int]:
    """The number in `source` of each line of `python`. IPython drops leading blank lines and joins continued ones."""
    before, after = ([line.strip() for line in text.splitlines()] for text in (source, python))
    lines: list[int] = []
    for _, first, end, start, stop in SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
        starts = [n for n in range(first, end) if n == first or not before[n - 1].endswith("\\")]
        if end - first == stop - start:
            starts = list(range(first, end))
        elif not lines:
            starts = [n for n in starts if any(before[: n + 1])]
        lines += [1 + (starts[step] if step < len(starts) else first) for step in range(stop - start)]
    return lines or [1]
