"""What was run, where, and with what result. The JSON form is these dataclasses, field for field."""

import json
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

from hipdnn_core import ErrorCode, GraphError

from ..trials import Outcome, Status, Trial


@dataclass
class Column:
    setup: str
    """The hardware and the versions."""
    cases: dict[str, str] = field(default_factory=dict)
    """From `OP/OPTION TYPE LAYOUT` to `STATUS` or `STATUS: REASON`."""

    def add(self, trial: Trial, outcome: Outcome) -> None:
        self.cases[str(trial)] = ": ".join(filter(None, (outcome.status, outcome.brief_reason)))


@dataclass
class SuiteFile:
    file: str
    passed: int
    failed: int
    skipped: int
    note: str = ""


@dataclass
class Suite:
    """Results on tests that someone else wrote."""

    title: str
    setup: str
    files: list[SuiteFile]


class Cell(NamedTuple):
    status: Status
    """The worst among the layouts that were tried."""
    text: str
    reason: str


class Row(NamedTuple):
    op: str
    option: str
    dtype: str
    cells: tuple[Cell, ...]


@dataclass
class Record:
    columns: dict[str, Column] = field(default_factory=dict)
    suites: list[Suite] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What a reader must know before the figures, such as that a record is of an earlier release."""

    def load(self, path: Path) -> None:
        """Add a file's results. Where two files have the same column and case, the later one counts."""
        try:
            fields = json.loads(path.read_bytes())
            loaded = Record(**fields)
            loaded.columns = {heading: Column(**column) for heading, column in fields.get("columns", {}).items()}
            loaded.suites = [
                Suite(**{**suite, "files": [SuiteFile(**file) for file in suite["files"]]})
                for suite in fields.get("suites", ())
            ]
            loaded.rows()
            if type(loaded.notes) is not list or not all(type(note) is str for note in loaded.notes):
                raise ValueError("the notes are not a list of texts")
            if not all(type(n) is int for s in loaded.suites for f in s.files for n in (f.passed, f.failed, f.skipped)):
                raise ValueError("a count of tests is not a whole number")
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise GraphError(ErrorCode.INVALID_VALUE, f"{path} is not a record of `matrix --json`: {error}") from error
        for heading, column in loaded.columns.items():
            self.columns.setdefault(heading, column).cases.update(column.cases)
        self.suites += loaded.suites
        self.notes += loaded.notes

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=0) + "\n"

    def rows(self) -> list[Row]:
        results: dict[tuple[str, str, str], dict[str, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
        for heading, column in self.columns.items():
            for name, result in column.cases.items():
                row, dtype, layout = name.rsplit(" ", 2)
                op, option = row.split("/", 1)
                results[op, option, dtype][heading][layout] = result
        return [Row(*key, tuple(_cell(results[key][heading]) for heading in self.columns)) for key in sorted(results)]


def _cell(by_layout: dict[str, str]) -> Cell:
    results = [result.partition(": ") for result in by_layout.values()] or [(Status.NOT_TRIED, "", "")]
    counts = Counter(Status(status) for status, _, _ in results)
    statuses = [status for status in Status if status in counts]
    text = ", ".join(f"{status} in {counts[status]}" for status in statuses) if len(counts) > 1 else statuses[0]
    return Cell(statuses[-1], text, next(reason for status, _, reason in results if status == statuses[-1]))
