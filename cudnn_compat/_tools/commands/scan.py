"""Read a code base, without running it, and list each way to cuDNN, with what happens here and what to do.

It finds `import cudnn` and PyTorch's cuDNN backend and operators, which are served, and JAX, C++ and compiled modules,
which are out of reach. Python files and notebooks are followed through their import aliases, and checks for NVIDIA
hardware are pointed out. For C++, the `cudnn_frontend` names in use are listed with their Python counterparts.
Notebooks with magics need IPython, which the extra `notebooks` installs.
The exit status is 1 if anything is unsupported, else 2 if a file that may use cuDNN could not be read, else 0.
"""

import argparse
from itertools import chain
from pathlib import Path

from ..divergences import markdown_table
from ..progress import with_progress
from ..scan.files import scan_source
from ..scan.findings import Kind, unreadable
from ..scan.report import Report
from ..scan.sources import Search


def add_arguments(parser: argparse.ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument(
        "paths", nargs="*", default=[], type=Path, metavar="PATH", help="a file, folder, wheel or source archive"
    )
    what.add_argument("--divergences", action="store_true", help="print the table of every divergence, as Markdown")
    parser.add_argument(
        "--exclude", action="append", default=[], metavar="GLOB", help="leave out these folders or files, such as tests"
    )
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")


def run(args: argparse.Namespace) -> int:
    if args.divergences:
        print(markdown_table())
        return 0
    search, report = Search(args.exclude), Report()
    sources = list(search.sources(args.paths))
    results = (list(scan_source(source, search)) for source in sources)
    for path, findings in chain.from_iterable(with_progress(results, len(sources), "files")):
        report.files += 1
        report.findings += [(path, finding) for finding in findings]
    report.findings += [(Path(error.filename), unreadable(error)) for error in search.errors]
    report.passed_over = [str(folder) for folder in search.passed_over if folder.name != ".git"]
    print(report.to_json() if args.json else report.to_text())
    return 1 if report.counts[Kind.UNSUPPORTED] else 2 if report.counts[Kind.UNREADABLE] else 0
