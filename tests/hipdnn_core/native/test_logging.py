import re

import pytest

import hipdnn_core as dnn
from hipdnn_core import GraphError
from tests.native_graphs import ok, relu_graph

INFO, ERROR = "lowered the graph", "build_plans failed"


@pytest.fixture
def logged(monkeypatch, capsys):
    """Takes variables, provokes one message of each level, and gives what was printed."""

    def run(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        with dnn.create_handle(device="cpu") as handle:
            ok((graph := relu_graph()[0].set_name('a/"b"\n')).build_operation_graph(handle))
            graph.build_plans()
        return capsys.readouterr()

    yield run
    monkeypatch.undo()
    dnn.set_global_log_level("")


def test_nothing_is_printed_by_default(logged):
    assert logged() == ("", "")


@pytest.mark.parametrize(("level", "shown"), [("info", [1, 1]), ("WARN", [0, 1]), ("fatal", [0, 0]), ("off", [0, 0])])
def test_a_level_includes_the_more_severe_ones(logged, level, shown):
    printed = logged(HIPDNN_LOG_LEVEL=level).err
    assert [printed.count(INFO), printed.count(ERROR)] == shown
    assert dnn.get_global_log_level() == level.lower()


def test_the_log_file_is_appended_to(logged, tmp_path):
    (file := tmp_path / "log").write_text("before\n")
    assert logged(HIPDNN_LOG_LEVEL="error", HIPDNN_LOG_FILE=file) == ("", "")
    assert file.read_text().startswith("before\n") and ERROR in file.read_text()


def test_nvidias_variables_override_hipdnns(logged):
    assert logged(HIPDNN_LOG_LEVEL="info", CUDNN_FRONTEND_LOG_INFO=1) == ("", "")
    assert INFO in logged(CUDNN_FRONTEND_LOG_FILE="stdout").out
    assert logged(CUDNN_FRONTEND_LOG_INFO=0) == ("", "")


def test_the_level_can_be_set_by_a_call(logged):
    dnn.set_global_log_level("info")
    assert INFO in logged().err


def test_bad_settings_are_named(logged, tmp_path):
    with pytest.raises(GraphError, match="'loud'"):
        logged(HIPDNN_LOG_LEVEL="loud")
    with pytest.raises(GraphError, match="absent"):
        logged(HIPDNN_LOG_LEVEL="info", HIPDNN_LOG_FILE=tmp_path / "absent" / "log")


def test_each_lowered_graph_is_written_under_a_name_that_says_what_it_is(logged, tmp_path):
    logged(HIPDNN_LOG_GRAPH_DIR=tmp_path / "graphs")
    (file,) = (tmp_path / "graphs").iterdir()
    assert re.fullmatch(r"graph_relu_float_[0-9x]+_[0-9a-f]{12}\.json", file.name)
    assert dnn.read_graph(file.read_bytes()).name == 'a/"b"\n'
