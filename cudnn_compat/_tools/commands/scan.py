"""Read a code base, without running it, and list what is unsupported or behaves differently here.

Python files and notebooks are followed through their import aliases; checks for NVIDIA hardware are pointed out.
For C++ sources, the `cudnn_frontend` names in use are listed with their Python counterparts.
The exit status is 1 if anything is unsupported, else 2 if a PATH does not exist, else 0.
"""

import argparse
import json
import os
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from ..divergences import markdown_table
from ..scan.files import scan_paths
from ..scan.findings import Finding, Kind


def add_arguments(parser: argparse.ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("paths", nargs="*", default=[], type=Path, metavar="PATH", help="a file, or a folder to search")
    what.add_argument("--divergences", action="store_true", help="print the table of every divergence, as Markdown")
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")


def run(args: argparse.Namespace) -> int:
    if args.divergences:
        print(markdown_table())
        return 0
    records, files = [], 0
    for path, findings in scan_paths(args.paths):
        files += 1
        records += [{"file": str(path), **asdict(finding)} for finding in findings]
        for finding in [] if args.json else findings:
            print(_line(path, finding))
    counts = Counter(record["kind"] for record in records)
    if args.json:
        print(
            json.dumps({"files": files, "counts": {kind: counts[kind] for kind in Kind}, "findings": records}, indent=2)
        )
    else:
        tally = (f"{counts[kind]} {kind}" for kind in Kind if counts[kind] or kind is Kind.UNSUPPORTED)
        print(f"{files} file(s): {', '.join(tally)}")
    return 1 if counts[Kind.UNSUPPORTED] else 0 if all(map(os.path.lexists, args.paths)) else 2


def _line(path: Path, finding: Finding) -> str:
    cell = f" (cell {finding.cell})" if finding.cell else ""
    joint = " -> " if finding.kind is Kind.CALL else ": " * bool(finding.name)
    text = f"{path}:{finding.line}: {finding.kind}{cell}: {finding.name}{joint}{finding.message} {finding.advice}"
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text.rstrip())
