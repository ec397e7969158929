"""A record as a terminal table, as Markdown and as one HTML page."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from html import escape
from importlib.resources import files
from string import Template

from ..._rendering import Table, html_table, markdown_table, markdown_text, tag, text_table
from ..trials import Status
from .cards import answers, by_card
from .record import Cell, Record, Row, Suite

MEANINGS = {
    Status.MATCHED: "ran, and every output matched the reference engine",
    Status.EMULATED: "the card's machine code ran in an emulator, and every output matched; no card was used",
    Status.RAN: "ran on the reference engine, which the other columns are compared with",
    Status.COMPILED: "compiled for that target and fits its LDS; it was not run",
    Status.NOT_TRIED: "nothing was done, or the case cannot be posed there",
    Status.REFUSED: "refused while building, with a reason",
    Status.WRONG: "ran, and missed the tolerance or wrote outside its outputs",
    Status.FAILED: "raised an error, crashed or ran out of time",
}
_COUNTING = "A cell covers the memory layouts that were tried. Where they disagree, it counts them."


def to_text(record: Record) -> str:
    record = by_card(record)
    cases, notes = _cases(record)
    parts = [text_table(table) for table in (cases, notes, _totals(record), answers(record)) if len(table) > 1]
    parts += [f"{suite.title}\n{text_table(_suite(suite))}" for suite in record.suites]
    return "\n\n".join([*parts, *record.notes]) + "\n"


def to_markdown(record: Record) -> str:
    record = by_card(record)
    cases, notes = _cases(record)
    parts = [
        "# Compatibility",
        "Generated from recorded runs by `cudnn-compat matrix --load FILE... --markdown FILE`. "
        "`cudnn-compat matrix --html FILE` runs the same cases on your machine.",
        "## Summary",
        *map(markdown_text, record.notes),
        "The figures count pairs of a case and a data type.",
        *([markdown_table(cards)] if len(cards := answers(record)) > 1 else []),
        markdown_table(_totals(record)),
        markdown_table(_setups(record)),
        markdown_table([("Cell", "Meaning"), *MEANINGS.items()]),
    ]
    for suite in record.suites:
        parts += [f"## {markdown_text(suite.title)}", markdown_text(suite.setup), markdown_table(_suite(suite))]
    parts += ["## Cases", _COUNTING, markdown_table(cases)]
    if len(notes) > 1:
        parts += ["## Reasons", markdown_table(notes)]
    return "\n\n".join(parts) + "\n"


def to_html(record: Record) -> str:
    record = by_card(record)
    rows = record.rows()
    summary = answers(record), _totals(record), _setups(record), [("Cell", "Meaning"), *MEANINGS.items()]
    suites = (f"<h2>{escape(s.title)}</h2><p>{escape(s.setup)}</p>{html_table(_suite(s))}" for s in record.suites)
    return Template(files(__package__).joinpath("page.html").read_text()).substitute(
        summary=_tags("p", record.notes) + "".join(html_table(table) for table in summary if len(table) > 1),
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


def _tags(name: str, values: Iterable[object]) -> str:
    return "".join(tag(name, value) for value in values)


def _html_row(row: Row) -> str:
    cells = ""
    for status, text, reason in row.cells:
        content = f"<details><summary>{text}</summary>{escape(reason)}</details>" if reason else text
        cells += f'<td data-status="{status}">{content}</td>'
    return f"<tr>{_tags('td', row[:3])}{cells}</tr>"
