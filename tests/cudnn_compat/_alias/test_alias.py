"""The alias beside a stand-in for NVIDIA's wheel, in real processes."""

import os
import signal
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
WHICH = "import cudnn; print(cudnn.__name__)"
RUN = ["-m", "cudnn_compat", "run", "--"]


@pytest.fixture
def python(tmp_path):
    """Runs the Python of a new environment, which has our dependencies and a `cudnn` of its own."""
    venv.create(tmp_path / "env", symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": tmp_path / "env"}))
    (site / "dependencies.pth").write_text(f"{ROOT}\n{sysconfig.get_path('purelib')}\n")
    (site / "cudnn" / "frost").mkdir(parents=True)
    (site / "cudnn" / "__init__.py").touch()

    def run(*arguments, status=0, **variables):
        environment = {**os.environ, "PYTHONPATH": "", "HIPDNN_DEVICE": "cpu", **variables}
        done = subprocess.run([run.path, *arguments], capture_output=True, text=True, cwd=tmp_path, env=environment)
        assert done.returncode == status, done.stdout + done.stderr
        return (done.stdout + done.stderr).strip()

    run.path, run.site = str(tmp_path / "env" / "bin" / "python"), site
    return run


def test_run_wins_in_grandchildren_and_keeps_the_search_path(python, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "mine.py").write_text(WHICH)
    assert python("-c", WHICH) == "cudnn"
    shell = ["sh", "-c", '"$0" -m mine; exit 7', python.path]
    assert python(*RUN, *shell, status=7, PYTHONPATH=str(tmp_path / "lib")) == "cudnn_compat"


def test_submodules_are_the_packages_own_and_nvidias_are_hidden(python):
    code = """
import cudnn.datatypes, cudnn.graph, cudnn_compat, importlib.util
from cudnn.wrapper import Graph
from cudnn.graph import jit
assert cudnn is cudnn_compat and Graph is cudnn.Graph and jit is cudnn.jit and callable(cudnn.graph)
assert cudnn.datatypes.__spec__.name == "cudnn_compat.datatypes"
assert importlib.util.find_spec("cudnn.frost") is None
import cudnn.frost
"""
    assert python(*RUN, python.path, "-c", code, status=1).endswith("No module named 'cudnn.frost'")


def test_run_reports_as_a_shell_does(python, tmp_path):
    assert "cannot run 'no-such-command'" in python(*RUN, "no-such-command", status=127)
    assert "Permission denied" in python(*RUN, str(tmp_path), status=126)
    assert "a command is needed" in python(*RUN, status=2)
    python(*RUN, "sh", "-c", "kill -TERM $$", status=-signal.SIGTERM)


def test_install_reaches_spawned_workers_and_may_be_repeated(python, tmp_path):
    (tmp_path / "main.py").write_text(f"""
import multiprocessing
if __name__ == "__main__":
    import cudnn_compat
    cudnn_compat.install(); cudnn_compat.install()
    worker = multiprocessing.get_context("spawn").Process(target=exec, args=({WHICH!r},))
    worker.start(); worker.join()
    {WHICH}
""")
    assert python("main.py").split() == ["cudnn_compat"] * 2


def test_install_after_nvidias_module_is_a_clear_error(python):
    message = python("-c", "import cudnn, cudnn_compat; cudnn_compat.install()", status=1)
    assert f"RuntimeError: another `cudnn` has been imported already, from {python.site}" in message


def test_the_lasting_alias_is_free_until_used_and_reversible(python):
    def alias(action):
        return python("-m", "cudnn_compat", "alias", action).partition(":")[0]

    def modules():
        return set(python("-c", "import sys; print(*sys.modules)").split())

    before, plain_modules = set(python.site.iterdir()), modules()
    assert [alias("status"), alias("on"), alias("status")] == ["off", "on", "on"]
    assert python("-I", "-c", WHICH) == "cudnn_compat"
    added = {name for name in modules() - plain_modules if name.partition(".")[0] not in sys.stdlib_module_names}
    assert added == {"sitecustomize", "_cudnn_compat_torch_hook"} - plain_modules
    assert [alias("off"), alias("off")] == ["off", "off"]
    assert (python("-c", WHICH), set(python.site.iterdir())) == ("cudnn", before)


def test_the_pytest_option_comes_before_conftest_and_reaches_subprocesses(python, tmp_path):
    (tmp_path / "conftest.py").write_text("import cudnn")
    (tmp_path / "test_which.py").write_text(f"""
import subprocess, sys
def test_which():
    {WHICH}
    subprocess.run([sys.executable, "-c", {WHICH!r}])
    print("loaded", "cudnn_compat" in sys.modules)
""")
    options = ["-m", "pytest", "-qs", "-p", "pytest_cudnn_compat", "test_which.py"]
    plain, aliased = (python(*options, *more, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1") for more in ([], ["--cudnn-compat"]))
    assert plain.split()[:4] == ["cudnn", "cudnn", "loaded", "False"]
    assert aliased.split()[:4] == ["cudnn_compat", "cudnn_compat", "loaded", "True"]


def test_the_environments_own_sitecustomize_still_runs(python):
    (python.site / "sitecustomize.py").write_text("import sys; sys.runs = getattr(sys, 'runs', 0) + 1; MINE = 'mine'")
    code = "import sitecustomize, sys; print(sitecustomize.MINE, sys.runs)"
    assert python(*RUN, python.path, *RUN, python.path, "-c", code) == "mine 1"


def test_a_torch_that_cannot_be_routed_is_imported_with_one_warning(python):
    (python.site / "torch.py").write_text("NAME = 'stand-in'")
    code = "import importlib.util, sys; importlib.util.find_spec('torch'); print('torch' in sys.modules)"
    assert python(*RUN, python.path, "-c", code) == "False"
    output = python(*RUN, python.path, "-c", "import torch; print(torch.NAME)")
    assert output.startswith("stand-in")
    assert output.count("RuntimeWarning: cudnn-compat leaves PyTorch's cuDNN backend as it is") == 1
    assert python(*RUN, python.path, "-c", "import torch; print(torch.NAME)", CUDNN_COMPAT_TORCH="off") == "stand-in"


ROUTE = """
import importlib.util
importlib.util.find_spec("torch")
import {first}, torch
from cudnn_compat._torch.route.installation import describe
def test_state(): print(describe(), torch.cuda.is_initialized())
if __name__ == "__main__": test_state()
"""


@pytest.mark.parametrize("way", ["run", "prefer", "alias", "pytest"])
def test_each_way_routes_torch_unless_it_has_cudnn(way, python, tmp_path):
    from cudnn_compat._torch.route.installation import has_real_cudnn

    # Our own modules import torch too, and the route is then installed in the middle of their import.
    (tmp_path / "state.py").write_text(ROUTE.format(first="cudnn.experimental" if way == "prefer" else "sys"))
    if way == "alias":
        python("-m", "cudnn_compat", "alias", "on")
    arguments = {
        "run": [*RUN, python.path],
        "prefer": [*RUN[:-1], "--prefer", "--", python.path],
        "alias": ["-I"],
        "pytest": ["-m", "pytest", "-qs", "-p", "pytest_cudnn_compat", "--cudnn-compat"],
    }
    state = "preferred" if way == "prefer" else "has cuDNN" if has_real_cudnn() else "routed"
    assert python(*arguments[way], "state.py", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1").splitlines()[0] == f"{state} False"


@pytest.mark.slow
def test_torchrun_workers_have_the_alias(python, tmp_path):
    (tmp_path / "worker.py").write_text(WHICH)
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    assert python(*RUN, sys.executable, *torchrun, "worker.py").count("cudnn_compat") == 2
