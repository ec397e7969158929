"""Installs the committed tree in a new environment, beside NVIDIA's own wheel. It needs a package index."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
WHICH = "import cudnn; print(cudnn.__name__)"
TEST = """
import cudnn, numpy as np

def test_graph():
    graph = cudnn.pygraph(io_data_type=np.float32, compute_data_type=np.float32)
    x = graph.tensor([2])
    y, result = graph.neg(x).set_output(True), np.zeros(2, np.float32)
    graph.deserialize(graph.serialize())
    graph.execute({x: np.float32([1, 2]), y: result})
    assert list(result) == [-1, -2]
"""


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_porting_kit_works_beside_nvidias_wheel(tmp_path, source):
    def run(program, *arguments, status=0):
        environment = {**os.environ, "PYTHONPATH": "", "HIPDNN_DEVICE": "cpu"}
        command = [tmp_path / "env" / "bin" / program, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=environment)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout.strip()

    venv.create(tmp_path / "env", symlinks=True, with_pip=True)
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run("pip", "wheel", "--no-deps", "--wheel-dir", "wheels", package)
        (package,) = (tmp_path / "wheels").iterdir()
    run("pip", "install", "--no-compile", package, "pytest", "nvidia-cudnn-frontend==1.23.0")
    (tmp_path / "test_graph.py").write_text(TEST)
    (tmp_path / "kernels.py").write_text("from cudnn import NSA")

    assert run("python", "-c", WHICH) == "cudnn"
    assert run("cudnn-compat", "run", "--", tmp_path / "env" / "bin" / "python", "-c", WHICH) == "cudnn_compat"
    assert "1 passed" in run("pytest", "--cudnn-compat", "test_graph.py")
    run("cudnn-compat", "alias", "on")
    assert "1 passed" in run("pytest", "test_graph.py")
    run("cudnn-compat", "alias", "off")
    assert run("python", "-c", WHICH) == "cudnn"
    assert "kernels.py:1: unsupported: cudnn.NSA" in run("cudnn-compat", "scan", ".", status=1)
    run("cudnn-compat", "matrix", "--on", "cpu", "-k", "matmul", "--sample", "--html", "matrix.html")
    assert "matmul" in (tmp_path / "matrix.html").read_text()


def test_the_alias_works_from_a_checkout_that_is_not_installed(tmp_path):
    for package in ("cudnn_compat", "hipdnn_core"):
        shutil.copytree(ROOT / package, tmp_path / package)
    (needs := tmp_path / "needs").mkdir()
    for entry in Path(np.__file__).parents[1].iterdir():
        if entry.name.startswith(("numpy", "ml_dtypes", "flatbuffers")):
            (needs / entry.name).symlink_to(entry)
    bare = [sys.executable, "-S"]  # without site-packages
    command = [*bare, "-m", "cudnn_compat", "run", "--", *bare, "-P", "-c", WHICH]
    printed = subprocess.check_output(command, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(needs)}, text=True)
    assert printed == "cudnn_compat\n"
