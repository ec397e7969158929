"""The pytest plugin of one worker: it draws the cases, runs the samples, and finds the refusals that tests hide."""

import inspect
import json
import random
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest
import torch
from _pytest.runner import runtestprotocol

import cudnn_compat
from tests.nvidia_suite.ledger import Ledger


def pytest_addoption(parser):
    parser.addoption("--ledger", type=lambda text: Ledger(Path(text)))
    parser.addoption("--draw", type=int)
    parser.addoption("--cases", type=int)


def pytest_collect_file(file_path, parent):
    is_script = file_path.suffix == ".py" and file_path.parent.name == "llm_coverage"  # it holds tests as well
    return Sample.from_parent(parent, path=file_path) if is_script or file_path.suffix == ".ipynb" else None


class Sample(pytest.File):
    """A script or a notebook, as a program."""

    def collect(self):
        def run(tmp_path):
            program = self.path
            if program.suffix == ".ipynb":
                cells, program = json.loads(program.read_bytes())["cells"], tmp_path / "cells.py"
                program.write_text("\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"))
            subprocess.run([sys.executable, program], cwd=tmp_path, check=True)

        yield pytest.Function.from_parent(self, name=self.path.stem, callobj=run)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    if not report.passed:
        collector.config.option.ledger.add(collector.path.name, "import", report.outcome, reason_of(report))
    return report


def pytest_runtestloop(session):
    ledger, functions = session.config.option.ledger, defaultdict(list)
    for item in session.items:
        file = f"samples/{item.path.parent.name}, as programs" if isinstance(item.parent, Sample) else item.path.name
        functions[file, item.originalname].append(item)
    for (file, function), items in functions.items():
        wanted = session.config.option.cases * (2 if "fuzzer" in file else 1)
        random.Random(f"{session.config.option.draw} {function}").shuffle(items)
        for item in items:
            if ledger.count_run(file, function) >= wanted:
                break
            if ledger.take(file, function, item.nodeid):
                ledger.add(file, function, *outcome_of(item), item.nodeid)
                torch.cuda.empty_cache()  # the workers share one card
    return True


def outcome_of(item):
    cudnn_compat.get_last_error_string()
    reports = runtestprotocol(item, nextitem=None)
    worst = max(reports, key=lambda report: (report.failed, report.skipped))
    # The tests skip a refused graph, and the fuzzers quietly draw another.
    error = cudnn_compat.get_last_error_string()
    if error and not (worst.passed and "pytest.raises" in inspect.getsource(item.function)):
        return "failed", error.splitlines()[0]
    return worst.outcome, "" if worst.passed else reason_of(worst)


def reason_of(report):
    if report.skipped and isinstance(report.longrepr, tuple):
        text = report.longrepr[2].removeprefix("Skipped: ")
    else:
        crash = getattr(report.longrepr, "reprcrash", None)
        text = crash.message if crash else report.longreprtext.splitlines()[-1]
    return text.partition("\n")[0][:160]
