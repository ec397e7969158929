import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import hipdnn_core as dnn
from hipdnn_core import DataType, PluginLoadingMode, engine_id_of
from tests.native_graphs import PLUGINS, filled, ok, plugin_handle, refused, relu_graph, tensor

ADDITIVE = PluginLoadingMode.ADDITIVE
OURS = ["TRITON_ENGINE", "REFERENCE_ENGINE"]


def names(handle):
    return [engine.name for engine in handle.engines]


def ranking(handle, graph):
    ok(graph.build_operation_graph(handle))
    return filled(graph.get_ranked_engine_ids)


def test_an_engine_id_is_the_signed_fnv_hash_of_its_name():
    assert [engine_id_of(name) % 2**64 for name in ("", "a", "foobar")] == [0, 0xAF63DC4C8601EC8C, 0x85944171F73967E8]
    assert engine_id_of("a") < 0


def test_absolute_paths_stand_alone_and_additive_ones_add_up():
    with plugin_handle("scalar_recorder.py") as handle:
        assert names(handle) == ["SCALAR_RECORDER"]
        assert filled(dnn.get_loaded_engine_plugin_paths, handle) == [PLUGINS / "scalar_recorder.py"]
    ok(dnn.set_engine_plugin_paths([PLUGINS / "faulty.py"]))
    with plugin_handle("scalar_recorder.py", "faulty.py", mode=ADDITIVE) as handle:
        assert names(handle) == ["FAULTY", "SCALAR_RECORDER", *OURS]


def test_a_folder_gives_its_files_and_packages(tmp_path, monkeypatch):
    shutil.copy(PLUGINS / "faulty.py", tmp_path)
    (tmp_path / "package").mkdir()
    shutil.copy(PLUGINS / "scalar_recorder.py", tmp_path / "package" / "inner.py")
    (tmp_path / "package" / "__init__.py").write_text("from .inner import ENGINES")
    for name in ("_helper.py", "notes.txt"):
        (tmp_path / name).write_text("raise SystemExit")
    monkeypatch.setenv("HIPDNN_PLUGIN_DIR", str(tmp_path))
    with dnn.create_handle(device="cpu") as handle:
        assert names(handle) == ["FAULTY", "SCALAR_RECORDER", *OURS]
    with plugin_handle("knob_recorder.py") as handle:
        assert names(handle) == ["KNOBS_A", "KNOBS_B"]


def test_an_installed_package_offers_engines_through_an_entry_point(tmp_path):
    shutil.copy(PLUGINS / "faulty.py", tmp_path / "their_engines.py")
    (info := tmp_path / "their_engines-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: their-engines\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[hipdnn_core.engines]\ntheirs = their_engines\n")
    script = "import hipdnn_core; print(*(e.name for e in hipdnn_core.create_handle(device='cpu').engines))"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).split() == [
        "FAULTY",
        *OURS,
    ]


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (None, "No such file"),
        ("def (", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("", "must define ENGINES"),
        ("ENGINES = [object]", "no hipdnn_core.Engine"),
        ("{faulty}\nFaulty.api_version = 2, 0, 0", "engine API 2"),
        ("{faulty}\nFaulty.name = 'REFERENCE_ENGINE'", "already has the id"),
    ],
)
def test_a_plugin_that_fails_is_reported_and_the_rest_load(tmp_path, source, reason):
    broken = tmp_path / "broken.py"
    if source is not None:
        broken.write_text(source.format(faulty=(PLUGINS / "faulty.py").read_text()))
    with (
        pytest.warns(RuntimeWarning, match=reason),
        plugin_handle(broken, "scalar_recorder.py", mode=ADDITIVE) as handle,
    ):
        assert names(handle) == ["SCALAR_RECORDER", *OURS]
        assert reason in handle.catalog.failures[str(broken)]
        assert filled(dnn.get_loaded_engine_plugin_paths, handle) == [PLUGINS / "scalar_recorder.py"]


def test_paths_cannot_change_under_a_live_handle():
    with dnn.create_handle(device="cpu"):
        refused(dnn.set_engine_plugin_paths([PLUGINS]), "HIPDNN_BACKEND_ERROR", "while a handle lives")
    refused(dnn.set_engine_plugin_paths("one.py"), "INVALID_VALUE", "list")


def test_ranking_follows_the_preferred_engine_and_the_environment(monkeypatch):
    a, b, reference = map(engine_id_of, ("KNOBS_A", "KNOBS_B", "REFERENCE_ENGINE"))
    with plugin_handle("knob_recorder.py", mode=ADDITIVE) as handle:
        assert ranking(handle, relu_graph()[0]) == [a, b, reference]
        assert ranking(handle, relu_graph()[0].set_preferred_engine_id_ext("KNOBS_B")) == [b, a, reference]
        assert ranking(handle, relu_graph()[0].set_preferred_engine_id_ext(77)) == [a, b, reference]
        monkeypatch.setenv("HIPDNN_HEUR_FALLBACK_ENGINE_ORDER", f"REFERENCE_ENGINE, ABSENT,{b % 2**64:#X}")
        with dnn.create_handle(device="cpu") as ordered:
            assert ranking(ordered, relu_graph()[0]) == [reference, b]


def ragged(x):
    return x.set_ragged_offset(tensor("offsets", [2, 1, 1, 1], DataType.INT64))


@pytest.mark.parametrize(
    ("change", "needed"),
    [
        (lambda graph, x: graph.set_override_shape_enabled(True), "1.1.0"),
        (lambda graph, x: x.set_as_runtime_parameter(), "1.2.0"),
        (lambda graph, x: x.set_alignment(4), "1.3.0"),
        (lambda graph, x: ragged(x), "1.3.0"),
        (lambda graph, x: ragged(x).set_ragged_offset_multiplier(2), "1.4.0"),
    ],
)
def test_an_older_plugin_is_left_out_without_being_asked(change, needed):
    graph, x, _ = relu_graph(dims=(1, 1, 1, 1))
    change(graph, x)
    with plugin_handle("knob_recorder.py") as handle:
        asked = handle.catalog.plugins[0].module.asked
        asked.clear()
        refused(graph.build(handle), "GRAPH_NOT_SUPPORTED", "KNOBS_A", f"needs {needed}")
        ok(graph.build_operation_graph(handle))
        refused(graph.create_execution_plan_ext(engine_id_of("KNOBS_A")), "GRAPH_NOT_SUPPORTED", needed)
        assert not asked


def test_an_exception_in_a_plugin_is_a_backend_error(monkeypatch):
    graph, x, y = relu_graph(dims=[4])
    with plugin_handle("faulty.py") as handle:
        module = handle.catalog.plugins[0].module
        monkeypatch.setattr(module, "fault", "cannot build")
        refused(graph.build(handle), "HIPDNN_BACKEND_ERROR", "FAULTY", "no compiler")
        module.fault = "crashes"
        ok(graph.build(handle))
        pack = dict(zip((x, y), np.zeros((2, 4), np.float32)))
        refused(graph.execute(handle, pack, np.empty(512, np.uint8)), "HIPDNN_BACKEND_ERROR", "in the plugin")
