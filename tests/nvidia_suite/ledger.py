"""Which cases are taken, and how they ended. As a folder, it is shared and outlives a worker that crashes."""

import hashlib
import json
from typing import NamedTuple


class Result(NamedTuple):
    file: str
    function: str
    outcome: str
    reason: str


class Ledger:
    """A folder for each test function, with a file for each case that ran, and `skipped` below it for the others."""

    def __init__(self, folder):
        self.folder = folder

    def count_run(self, file, function):
        return len(list(self._folder_of(file, function).glob("*.json")))

    def take(self, file, function, case):
        """False if another worker has it. It counts as failed until `add` says otherwise."""
        try:
            (self._folder_of(file, function) / _name_for(case)).touch(exist_ok=False)
        except FileExistsError:
            return False
        self.add(file, function, "failed", f"the process ended in {case}", case)
        return True

    def add(self, file, function, outcome, reason, case=""):
        path = self._folder_of(file, function) / f"{_name_for(case)}.json"
        path.write_text(json.dumps(Result(file, function, outcome, reason)))
        if outcome == "skipped":
            path.replace(path.parent / "skipped" / path.name)

    def results(self):
        return [Result(*json.loads(path.read_text())) for path in self.folder.rglob("*.json")]

    def _folder_of(self, file, function):
        folder = self.folder / _name_for(f"{file}::{function}")
        (folder / "skipped").mkdir(parents=True, exist_ok=True)
        return folder


def _name_for(text):
    return hashlib.sha256(text.encode()).hexdigest()
