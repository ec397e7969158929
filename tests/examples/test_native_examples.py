import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def output_of(name):
    return subprocess.check_output([sys.executable, EXAMPLES / name], text=True)


def test_the_cpp_style_program_matches_numpy():
    assert float(output_of("cpp_style_attention.py").split()[-1]) < 4e-3


def test_the_plugin_verifies_itself():
    assert output_of("engine_plugin.py") == "BLOCKED_MATMUL matches the reference engine\n"
