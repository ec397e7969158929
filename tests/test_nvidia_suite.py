"""The runner of NVIDIA's suite, on a small checkout of our own making."""

import json
import os
import subprocess
import sys
from pathlib import Path

REFUSE = """
import cudnn, pytest

def refuse():
    graph = cudnn.pygraph(io_data_type=cudnn.data_type.HALF, compute_data_type=cudnn.data_type.FLOAT)
    graph.matmul(graph.tensor([1, 2, 3], [6, 3, 1]), graph.tensor([1, 4, 5], [20, 5, 1])).set_output(True)
    graph.validate()
"""
FILES = {
    "test/python/test_many.py": """
import pytest

@pytest.mark.parametrize("n", range(60))
def test_most_skip(n):
    if n % 10:
        pytest.skip("not this one")
""",
    "test/python/test_hides.py": REFUSE
    + """
@pytest.mark.parametrize("then", [lambda: None, pytest.skip])
def test_hides(then):
    try:
        refuse()
    except ValueError:
        then()
""",
    "test/python/test_expects.py": REFUSE
    + "def test_expects():\n    with pytest.raises(ValueError):\n        refuse()",
    "test/python/test_broken.py": "import no_such_module",
    "test/python/fe_api/test_left_out.py": "def test_no():\n    assert False",
    "test/python/test_very_last_crashes.py": "import os\ndef test_crash():\n    os._exit(70)",
    "samples/llm_coverage/test_both.py": "def test_one():\n    pass\nassert __name__ != '__main__'",
    **{
        f"samples/python/{name}.ipynb": json.dumps(
            {"cells": [{"cell_type": "markdown", "source": ["# ("]}, {"cell_type": "code", "source": source}]}
        )
        for name, source in {"good": ["import cudnn\n", "cudnn.pygraph()"], "bad": ["1 / 0"]}.items()
    },
}


def test_only_what_ran_and_hid_no_refusal_has_passed(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    command = [sys.executable, "-m", "tests.nvidia_suite", tmp_path, "--json", tmp_path / "out", "--cases=3", "-j1"]
    assert subprocess.call(command, cwd=Path(__file__).parents[1], env={**os.environ, "HIPDNN_DEVICE": "cpu"}) == 1
    files = {file["file"]: file for file in json.loads((tmp_path / "out").read_text())["suites"][0]["files"]}
    assert {name: (file["passed"], file["failed"]) for name, file in files.items()} == {
        "test_many.py": (3, 0),
        "test_hides.py": (0, 2),
        "test_expects.py": (1, 0),
        "test_broken.py": (0, 1),
        "test_very_last_crashes.py": (0, 1),
        "test/python": (0, 1),
        "test_both.py": (1, 0),
        "samples/llm_coverage, as programs": (0, 1),
        "samples/python, as programs": (1, 1),
    }
    assert "matmul" in files["test_hides.py"]["note"].lower() and "no_such_module" in files["test_broken.py"]["note"]
