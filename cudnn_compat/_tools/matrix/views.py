"""A record as a terminal table, as Markdown and as one HTML page."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from string import Template

from ..trials import Status
from .record import Cell, Record, Row, Suite

Table = list[Sequence[object]]
"""The headings, then the lines."""

MEANINGS = {
    Status.MATCHED: "ran, and every output matched the reference engine",
    Status.RAN: "ran on the reference engine, which the other columns are compared with",
    Status.COMPILED: "compiled for that target and fits its LDS; it was not run",
    Status.NOT_TRIED: "nothing was done, or the case cannot be posed there",
    Status.REFUSED: "refused while building, with a reason",
    Status.WRONG: "ran, and missed the tolerance or wrote outside its outputs",
    Status.FAILED: "raised an error, crashed or ran out of time",
}
_COUNTING = "A cell covers the memory layouts that were tried. Where they disagree, it counts them."


def to_text(record: Record) -> str:
    cases, notes = _cases(record)
    parts = [_aligned(table) for table in (cases, notes, _totals(record)) if len(table) > 1]
    parts += [f"{suite.title}\n{_aligned(_suite(suite))}" for suite in record.suites]
    return "\n\n".join(parts) + "\n"


def to_markdown(record: Record) -> str:
    cases, notes = _cases(record)
    parts = [
        "# Compatibility",
        "Generated from recorded runs by `cudnn-compat matrix --load FILE... --markdown FILE`. "
        "`cudnn-compat matrix --html FILE` runs the same cases on your machine.",
        "## Summary",
        "The figures count pairs of a case and a data type.",
        _markdown(_totals(record)),
        _markdown(_setups(record)),
        _markdown([("Cell", "Meaning"), *MEANINGS.items()]),
    ]
    for suite in record.suites:
        parts += [f"## {_plain(suite.title)}", _plain(suite.setup), _markdown(_suite(suite))]
    parts += ["## Cases", _COUNTING, _markdown(cases)]
    if len(notes) > 1:
        parts += ["## Reasons", _markdown(notes)]
    return "\n\n".join(parts) + "\n"


def to_html(record: Record) -> str:
    rows = record.rows()
    suites = (f"<h2>{escape(s.title)}</h2><p>{escape(s.setup)}</p>{_html(_suite(s))}" for s in record.suites)
    return Template(files(__package__).joinpath("page.html").read_text()).substitute(
        summary=_html(_totals(record)) + _html(_setups(record)) + _html([("Cell", "Meaning"), *MEANINGS.items()]),
        suites="".join(suites),
        counting=_COUNTING,
        types=_tags("option", sorted({row.dtype for row in rows})),
        statuses=_tags("option", Status),
        columns=_tags("option", record.columns),
        headings=_tags("th", ("Op", "Option", "Type", *record.columns)),
        rows="\n".join(map(_html_row, rows)),
    )


def _cases(record: Record) -> tuple[Table, Table]:
    """Types that fared alike share a line, and each reason is given once, by number."""
    types: dict[tuple[str, str, tuple[Cell, ...]], list[str]] = defaultdict(list)
    for row in record.rows():
        types[row.op, row.option, row.cells].append(row.dtype)
    notes: dict[str, int] = {}

    def noted(cell: Cell) -> str:
        return f"{cell.text} ({notes.setdefault(cell.reason, len(notes) + 1)})" if cell.reason else cell.text

    lines = [(op, option, " ".join(names), *map(noted, cells)) for (op, option, cells), names in types.items()]
    reasons = [(number, reason) for reason, number in notes.items()]
    return [("Op", "Option", "Types", *record.columns), *lines], [("Note", "Reason"), *reasons]


def _totals(record: Record) -> Table:
    counts = Counter(
        (heading, cell.status) for row in record.rows() for heading, cell in zip(record.columns, row.cells)
    )
    return [("Where", *Status), *((heading, *(counts[heading, s] or "" for s in Status)) for heading in record.columns)]


def _setups(record: Record) -> Table:
    return [("Where", "Setup"), *((heading, column.setup) for heading, column in record.columns.items())]


def _suite(suite: Suite) -> Table:
    lines = [(file.file, file.passed, file.failed, file.skipped, file.note) for file in suite.files]
    sums = [sum(getattr(file, count) for file in suite.files) for count in ("passed", "failed", "skipped")]
    return [("File", "Passed", "Failed", "Skipped", "Note"), *lines, ("All", *sums, "")]


def _aligned(table: Table) -> str:
    widths = [max(len(str(value)) for value in column) for column in zip(*table)]
    return "\n".join("  ".join(str(v).ljust(width) for v, width in zip(line, widths)).rstrip() for line in table)


def _plain(value: object) -> str:
    """Markdown that shows the text as it is. An underscore inside a word means nothing there."""
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(str(value).split()))


def _markdown(table: Table) -> str:
    heading, *lines = ("| " + " | ".join(map(_plain, line)) + " |" for line in table)
    return "\n".join([heading, "|" + "---|" * len(table[0]), *lines])


def _tags(tag: str, values: Iterable[object]) -> str:
    return "".join(f"<{tag}>{escape(str(value))}</{tag}>" for value in values)


def _html(table: Table) -> str:
    lines = "".join(f"<tr>{_tags('td', line)}</tr>" for line in table[1:])
    return f"<table><thead><tr>{_tags('th', table[0])}</tr></thead><tbody>{lines}</tbody></table>"


def _html_row(row: Row) -> str:
    cells = ""
    for status, text, reason in row.cells:
        content = f"<details><summary>{text}</summary>{escape(reason)}</details>" if reason else text
        cells += f'<td data-status="{status}">{content}</td>'
    return f"<tr>{_tags('td', row[:3])}{cells}</tr>"
