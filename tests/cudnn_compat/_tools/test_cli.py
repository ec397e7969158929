import os
import subprocess
import sys

import pytest

from cudnn_compat._tools.cli import main
from hipdnn_core.runtime import driver
from tests.native_graphs import relu_graph

CAPPED = """import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9,) * 2)
from cudnn_compat._tools.cli import main
sys.exit(main())"""


def test_a_huge_file_is_refused_under_a_memory_cap(tmp_path):
    (path := tmp_path / "weights.bin").touch()
    os.truncate(path, 3 * 2**30)
    variables = os.environ | {"HIPDNN_DEVICE": "cpu", "OPENBLAS_NUM_THREADS": "1"}
    run = subprocess.run([sys.executable, "-c", CAPPED, "explain", path], capture_output=True, text=True, env=variables)
    assert run.returncode == 2
    assert run.stderr.startswith("cudnn-compat: the file is larger than")


@pytest.mark.parametrize(("name", "words"), [("cuda", "'cuda' is not cpu, gpu"), ("gpu", "CuPy")])
@pytest.mark.parametrize("command", ["explain", "verify", "tune"])
def test_a_device_that_cannot_be_used_gives_a_message(tmp_path, monkeypatch, capsys, command, name, words):
    (path := tmp_path / "relu.bin").write_bytes(relu_graph()[0].to_binary()[0])
    monkeypatch.setenv("HIPDNN_DEVICE", name)
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(driver, "cuda", driver.cuda.__wrapped__)
    assert main([command, str(path)]) == 2
    assert words in capsys.readouterr().err
