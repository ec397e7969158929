"""The commands of docs/deploy.md, as they stand there. The stand-in GPU computes nothing, so its results are wrong."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.rocm import stand_in

PAGE = (Path(__file__).parents[2] / "docs" / "deploy.md").read_text()
PROGRAM = """
import os, cudnn, numpy as np
xp = __import__("cupy") if os.environ["HIPDNN_DEVICE"] == "gpu" else np
for rows in map(int, os.environ["ROWS"].split()):
    graph = cudnn.pygraph(io_data_type=cudnn.data_type.FLOAT, compute_data_type=cudnn.data_type.FLOAT)
    x = graph.tensor([rows, 64], [64, 1])
    y = graph.relu(x).set_output(True)
    graph.build()
    graph.execute({x: xp.asarray(np.ones((rows, 64), "f")), y: xp.asarray(np.zeros((rows, 64), "f"))}, None)
"""


@pytest.mark.slow
def test_the_commands_of_the_page(library, tmp_path):
    record, image, check, replay, examine = re.findall(r"(?s)```\w+\n(.*?)```", PAGE)
    (tmp_path / "serve.py").write_text(PROGRAM)
    (tmp_path / "train.py").write_text(PROGRAM)

    def shell(script, device, rows="37", status=0):
        variables = stand_in.environment(library, ["gfx942"] * (device == "gpu"))
        variables |= {"HIPDNN_DEVICE": device, "ROWS": rows, "HIPDNN_CACHE_DIR": str(tmp_path / "cache")}
        variables["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), variables["PATH"]])
        script = script.replace("cudnn-compat ", "python -m cudnn_compat ").replace("/opt/", f"{tmp_path}/")
        done = subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def lines(*instructions):
        found = re.findall(rf"(?m)^({'|'.join(instructions)}) (.*)", image)
        return "\n".join("export " * (instruction == "ENV") + rest for instruction, rest in found)

    shell(record, "cpu")
    assert re.search(r"gfx942 +[1-9]\d* kernel", shell(lines("ENV", "RUN"), "cpu"))
    assert shell(lines("ENV", "CMD"), "gpu", rows="1 2 4096 40001").count("cache hit") == 4

    assert "it is 0.0, not 1.0" in shell(check, "gpu", status=1)
    assert "it is 0.0, not 1.0" in shell(replay, "cpu", status=1)
    explain, verify, bench = examine.replace("sdpa", "relu").splitlines()
    assert "RELU_FWD" in shell(explain, "cpu")
    assert "1 matched" in shell(verify, "interpreter")
    assert " us  TRITON_ENGINE_cfg0  pointwise" in shell(bench, "gpu")
