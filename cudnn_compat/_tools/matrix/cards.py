"""One column and one answer for each AMD card, from all that was tried for its target."""

import re
from collections import Counter, defaultdict

from ..._rendering import Table
from ..trials import Status
from .record import Column, Record

CARDS = {
    "gfx90a": "MI210, MI250X",
    "gfx942": "MI300X, MI300A, MI325X",
    "gfx950": "MI350X, MI355X",
    "gfx1100": "RX 7900, W7900",
    "gfx1201": "RX 9070, R9700",
}
_ON_CARD, _EMULATED, _COMPILED = range(3)
"""Kinds of evidence, from the strongest."""
_PHRASES = {
    Status.MATCHED: "matched on the card",
    Status.EMULATED: "matched in an emulator",
    Status.COMPILED: "only compiled",
    Status.NOT_TRIED: "not tried",
}


def by_card(record: Record) -> Record:
    """The record with each AMD target's columns merged: those of a card, of the emulator, and of compiling."""
    groups: dict[str, list[tuple[int, Column]]] = defaultdict(list)
    for heading, column in record.columns.items():
        arch = re.search(r"\bgfx\w+", heading)
        if arch is None or heading.startswith("Interpreter"):  # the interpreter runs none of the card's code
            groups[heading].append((_ON_CARD, column))
        else:
            kind = _COMPILED if heading == arch[0] else _EMULATED if heading.startswith("Emulated") else _ON_CARD
            groups[f"{CARDS.get(arch[0], 'AMD')} ({arch[0]})"].append((kind, column))
    return Record({heading: _merged(sources) for heading, sources in groups.items()}, record.suites, record.notes)


def answers(merged: Record) -> Table:
    """A sentence for each card of a record from `by_card`."""
    rows, lines = merged.rows(), []
    for place, heading in enumerate(merged.columns):
        if re.search(r"\(gfx\w+\)$", heading) and not heading.startswith("Interpreter"):
            lines.append((heading, _answer(Counter(row.cells[place].status for row in rows))))
    return [("Card", "Answer"), *lines]


def _answer(counts: Counter[Status]) -> str:
    bad = sum(count for status, count in counts.items() if status not in _PHRASES)
    if bad:
        verdict = f"{bad} of {counts.total()} went wrong."
    else:
        verdict = "Works on the card." if counts[Status.MATCHED] else "Never run on the card; no case tried has failed."
    details = ", ".join(f"{counts[status]} {phrase}" for status, phrase in _PHRASES.items() if counts[status])
    return f"{verdict} {details}." if details else verdict


def _merged(sources: list[tuple[int, Column]]) -> Column:
    """For each case and type, the strongest kind of evidence. Weaker kinds add only faults in other layouts."""
    if len(sources) == 1 and sources[0][0] != _EMULATED:
        return sources[0][1]
    sources = sorted(sources, key=lambda source: source[0])
    cases: dict[str, str] = {}
    strongest: dict[str, int] = {}
    for kind, column in sources:
        for name, result in column.cases.items():
            status, case_and_type = Status(result.partition(": ")[0]), name.rpartition(" ")[0]
            if status is Status.NOT_TRIED:
                continue
            if strongest.setdefault(case_and_type, kind) == kind or not status.is_good:
                cases.setdefault(name, Status.EMULATED if kind == _EMULATED and status is Status.MATCHED else result)
    for _, column in sources:  # why a case was tried nowhere
        cases |= {name: result for name, result in column.cases.items() if name.rpartition(" ")[0] not in strongest}
    return Column(". Also: ".join(column.setup for _, column in sources), cases)
