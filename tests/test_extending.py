"""The worked example of docs/extending.md, applied to a copy of the project."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "extending.md").read_text()
EDITS = re.findall(r"(?s)(New file|At the end of) `([\w/.]+)`:\n\n```python\n(.*?)```", PAGE)
COMPILE = """
from hipdnn_core import DataType, find_target
from hipdnn_core.testing.cases import CASES
from tests.rocm.checks import Built, faults
graph = CASES["cumsum/reversed_and_fused"].on(DataType.HALF, "packed").lowered()
built = Built.of(graph, find_target("gfx942"))
assert (faults(built), len(built.sources)) == ([], 1)
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs a line of the shell, or Python with these arguments, in the copy, and returns what it prints."""
    copy = tmp_path_factory.mktemp("project")
    for folder in ("cudnn_compat", "hipdnn_core", "tests", "docs"):
        shutil.copytree(ROOT / folder, copy / folder)
    shutil.copy(ROOT / "porting_guide.md", copy)
    for how, name, code in EDITS:
        assert (copy / name).exists() == (how != "New file"), name
        with (copy / name).open("a") as file:
            file.write(code if how == "New file" else f"\n{code}")

    def in_copy(command, **variables):
        environment = os.environ | {"PYTHONPATH": str(copy), "PYTHON": sys.executable} | variables
        line = isinstance(command, str)
        command = command if line else [sys.executable, *command]
        done = subprocess.run(command, shell=line, cwd=copy, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return in_copy


def test_it_edits_at_most_six_files():
    assert len(EDITS) == PAGE.count("```python") - 1 <= 6


@pytest.mark.parametrize("where", ["cpu", "interpreter:gfx942"])
def test_the_program_runs(run, where):
    run(["-c", re.findall(r"(?s)```python\n(.*?)```", PAGE)[-1]], HIPDNN_DEVICE=where)


@pytest.mark.slow
def test_the_commands_run_and_the_fused_kernel_compiles(run):
    (commands,) = re.findall(r"(?s)```sh\n(.*?)```", PAGE)
    printed = run(
        "set -e\n" + commands.replace("python", '"$PYTHON"').replace("cudnn-compat", '"$PYTHON" -m cudnn_compat')
    )
    assert "18 matched" in printed
    assert "reduce_kernels.cumsum(" in printed
    assert "class CumsumAttributes" in run("cat hipdnn_core/native/attributes.pyi")
    run(["-c", COMPILE])
