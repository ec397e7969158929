"""`cudnn-compat source`."""

import ast

from cudnn_compat._tools.cli import main
from hipdnn_core import TARGETS
from hipdnn_core.wire.files import write_graph
from tests.gpu_graphs import new_case


def test_a_stored_graph_is_printed_as_a_module_with_its_settings(tmp_path, capsys):
    c = new_case()
    c.output(c.graph.tanh(c.input((8, 64))), (8, 64))
    (tmp_path / "graph.bin").write_bytes(write_graph(c.lowered()))
    assert main(["source", str(tmp_path / "graph.bin"), "--target", "gfx942", "--knob", "waves_per_eu=3"]) == 0
    text = capsys.readouterr().out
    assert "waves_per_eu=3" in text and "functions.tanh(" in text
    assert ast.parse(text).body[-1].name.startswith("pointwise_fp16_")


def test_a_snapshot_has_a_file_for_each_target_and_repeats_exactly(tmp_path):
    def snapshot(name):
        assert main(["source", "gemm/square", "attention/decode", "-o", str(tmp_path / name)]) == 0
        return {file.relative_to(tmp_path / name): file.read_text() for file in (tmp_path / name).rglob("*.py")}

    first = snapshot("first")
    assert {file.parts[0] for file in first} == set(TARGETS) and len(first) == 2 * len(TARGETS)
    assert first == snapshot("second")


def test_it_does_not_print_the_whole_table(capsys):
    assert main(["source"]) == 2
    assert "--output" in capsys.readouterr().err
