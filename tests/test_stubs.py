"""Editors and type checkers see the APIs as they are."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.stubs import all_stubs

ROOT = Path(__file__).parents[1]
STUBS = all_stubs()

USER_FILE = """\
import cudnn_compat as cudnn
import hipdnn_core as dnn
from cudnn_compat import cudnn_frontend as fe

x = dnn.TensorAttributes()
kind: cudnn.NodeType = cudnn.NodeType.MATMUL
attributes = dnn.SdpaAttributes().set_causal_mask(True).set_bias(x).set_attn_scale(0.5)
o, stats = dnn.Graph().sdpa(x, x, x, attributes)
stats.set_output(True)
dnn.Graph().pointwise(x, 2.0, dnn.PointwiseAttributes().set_mode(dnn.PointwiseMode.ADD)).set_output(True)
fe.graph.Graph().conv_fprop(x, x, fe.graph.Conv_fprop_attributes().set_padding([1, 1]).set_stride([1, 1]))
fe.graph.SDPA_fp8_attributes().set_diagonal_alignment(fe.DiagonalAlignment_t.TOP_LEFT).set_is_inference(True)

dnn.SdpaAttributes().set_casual_mask(True)  # wrong
fe.graph.SDPA_attributes().set_casual_mask(True)  # wrong
dnn.Graph().matmul(1, 2, 3, 4, 5)  # wrong
fe.graph.Graph().matmul(1, 2, 3, 4, 5)  # wrong
fe.graph.Graph().sdpa(x, x, attributes)  # wrong
dnn.Graph().matmul(x, x, attributes)  # wrong
dnn.PointwiseAttributes().set_mode(dnn.ReductionMode.ADD)  # wrong
fe.graph.Matmull_attributes()  # wrong
cudnn.NodeType.MATMULL  # wrong
cudnn.pygraph().matmul(1, 2)  # wrong
"""


@pytest.mark.parametrize("path", STUBS, ids=lambda path: str(path.relative_to(ROOT)))
def test_the_stubs_are_current(path):
    assert path.read_text() == STUBS[path], "run: python -m tests.regenerate"


@pytest.mark.slow
def test_mypy_rejects_the_wrong_calls_of_a_user_and_no_others(tmp_path):
    pytest.importorskip("mypy")
    (user := tmp_path / "user.py").write_text(USER_FILE)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "--no-implicit-reexport", user]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    rejected = {int(line) for line in re.findall(r"user\.py:(\d+): error", done.stdout)}
    wrong = {number for number, line in enumerate(USER_FILE.splitlines(), 1) if line.endswith("# wrong")}
    assert rejected == wrong, done.stdout + done.stderr
