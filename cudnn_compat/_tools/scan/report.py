"""A scan's findings, grouped by kind, as text or JSON."""

import json
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import PurePath

from ..._rendering import printable
from .findings import Finding, Kind

_HEADINGS = {
    Kind.UNSUPPORTED: "Unsupported: these do not run here",
    Kind.UNREADABLE: "Unreadable: these may use cuDNN, and were not checked",
    Kind.GUARD: "Checks for NVIDIA hardware: these may turn the cuDNN path off",
    Kind.DIFFERS: "Different here",
    Kind.SERVED: "Served: these run under `cudnn-compat run`",
    Kind.CALL: "C++ names and their Python counterparts",
}
_FOLDERS_NAMED = 5


@dataclass
class Report:
    files: int = 0
    findings: list[tuple[PurePath, Finding]] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)

    @property
    def counts(self) -> Counter[Kind]:
        return Counter(finding.kind for _, finding in self.findings)

    def to_json(self) -> str:
        counts = self.counts
        records = [{"file": str(path), **asdict(finding)} for path, finding in self.findings]
        summary = {"files": self.files, "counts": {kind: counts[kind] for kind in Kind}, "verdict": self._verdict()}
        return json.dumps({**summary, "passed_over": self.passed_over, "findings": records}, indent=2)

    def to_text(self) -> str:
        counts, lines = self.counts, []
        for kind in filter(counts.get, _HEADINGS):
            lines += [_HEADINGS[kind], *self._section(kind), ""]
        if self.passed_over:
            named = ", ".join(self.passed_over[:_FOLDERS_NAMED]) + ", ..." * (len(self.passed_over) > _FOLDERS_NAMED)
            lines.append(f"Not searched, being hidden or virtual environments (name one to scan it): {named}")
        tally = (f"{counts[kind]} {kind}" for kind in _HEADINGS if counts[kind] or kind is Kind.UNSUPPORTED)
        lines += [self._verdict(), f"{self.files} file(s): {', '.join(tally)}"]
        return "\n".join(map(printable, lines))

    def _section(self, kind: Kind) -> list[str]:
        """An explanation stands once, under the places that it is for."""
        places = defaultdict(list)
        for path, finding in self.findings:
            if finding.kind is kind:
                line = f"{path}:{finding.line}: {kind}{f' (cell {finding.cell})' if finding.cell else ''}: "
                if kind in (Kind.CALL, Kind.UNREADABLE):
                    places[""].append(line + " -> ".join(filter(None, (finding.name, finding.message))))
                else:
                    places[f"    {finding.message} {finding.advice}"].append(line + finding.name)
        return [line for explanation, group in places.items() for line in (*group, explanation) if line]

    def _verdict(self) -> str:
        counts = self.counts
        if counts[Kind.UNSUPPORTED]:
            return "Some of this code's ways to cuDNN do not run here."
        if counts[Kind.UNREADABLE]:
            return "The scan is incomplete: some files could not be read."
        if counts:
            return "This code uses cuDNN. Run it with `cudnn-compat run -- COMMAND`."
        if not self.files:
            return "No Python, notebook, C++ or compiled file was found."
        return "Nothing here uses cuDNN by name. PyTorch's ordinary layers use ROCm's own libraries."
