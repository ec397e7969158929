"""Record a program at one length, warm an empty cache with no GPU, and serve other lengths without a compile."""

import logging
import re
import shlex
import shutil

import pytest

from cudnn_compat._tools.cli import main
from hipdnn_core import DataType, Device, DeviceKind, GraphError, find_device, find_target
from hipdnn_core.engines.gpu.backend import binaries
from hipdnn_core.engines.gpu.backend.tuning import keep_tuned_knobs
from hipdnn_core.engines.gpu.engine import plan_steps
from hipdnn_core.graph.layout import packed_strides
from hipdnn_core.testing import build_for
from hipdnn_core.testing.cases import Builder
from hipdnn_core.testing.warming import Search

MI300X = Device(DeviceKind.GPU, find_target("gfx942"))


def shapes_of_attention(queries, keys, batch=1):
    return [(batch, 4, queries, 16), (batch, 2, keys, 16), (batch, 2, keys, 16), (batch, 4, queries, 16)]


def attention(queries, keys, batch=1):
    c = Builder(DataType.HALF, "packed")
    *inputs, output = shapes_of_attention(queries, keys, batch)
    q, k, v = (c.new_input(dims, packed_strides(dims), c.dtype) for dims in inputs)
    c.output(c.graph.sdpa(q, k, v, causal_mask_bottom_right=True)[0], output)
    return c.lowered()


def relu(rows):
    c = Builder(DataType.HALF, "packed")
    c.output(c.graph.relu(c.new_input((rows, 3), (3, 1), c.dtype)), (rows, 3))
    return c.lowered()


def with_shapes(executable, shapes):
    return executable.with_shapes(range(1, len(shapes) + 1), shapes, [packed_strides(dims) for dims in shapes])


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HIPDNN_CACHE_DIR", str(tmp_path / "cache"))
    binaries.binary_of.cache_clear()


@pytest.fixture
def record(monkeypatch):
    def record(*graphs, knobs=None, device="cpu"):
        with monkeypatch.context() as patch:
            patch.setenv("HIPDNN_LOG_GRAPH_DIR", "graphs")
            return [build_for(graph, find_device(device), knobs) for graph in graphs]

    return record


@pytest.mark.slow
def test_attention_recorded_at_one_length_serves_all_up_to_100000_from_another_path(record, tmp_path, monkeypatch):
    graph = attention(37, 37)
    graph.override_shapes = True
    record(graph)
    assert main(["compile", "graphs", "--target", "gfx942", "--batch", "1", "--length", "1-100000", "-j", "2"]) == 0
    shutil.move(tmp_path / "cache", tmp_path / "image")
    monkeypatch.setenv("HIPDNN_CACHE_DIR", str(tmp_path / "image"))
    monkeypatch.setenv("HIPDNN_NO_COMPILE", "1")
    executable, kernels = build_for(graph, MI300X), set()
    for length in range(1, 100_001):
        for queries in (1, length):
            kernels.update(with_shapes(executable, shapes_of_attention(queries, length)).plan.binaries)
    for length in (*range(1, 20), *range(20, 100_000, 997)):
        for queries in (1, min(5, length), length):
            kernels.update(build_for(attention(queries, length), MI300X).plan.binaries)
    assert len(kernels) > 3


def test_a_miss_names_the_graph_the_kernel_and_a_command_that_mends_it(monkeypatch, caplog, capsys):
    monkeypatch.setenv("HIPDNN_NO_COMPILE", "1")
    monkeypatch.setenv("HIPDNN_LOG_GRAPH_DIR", "my graphs")
    with pytest.raises(GraphError, match=r"lacks the kernel \w+ of graph 'test_graph' \(relu on HALF 48x3\)") as miss:
        build_for(relu(48), MI300X)
    command = str(miss.value).partition("cudnn-compat compile")[2]
    assert main(["compile", *shlex.split(command)]) == 0
    assert "1 kernel(s) for gfx942 with 304 compute units, 1 of them new" in capsys.readouterr().out
    with caplog.at_level(logging.INFO, "hipdnn_core"):
        executable = build_for(relu(48), MI300X)
        with pytest.raises(GraphError, match=r"relu on HALF 7x3.*--length 7$"):
            with_shapes(executable, [(7, 3)] * 2)
        monkeypatch.setenv("HIPDNN_NO_COMPILE", "0")
        with_shapes(executable, [(7, 3)] * 2)
    hit, compiled = (message for message in caplog.messages if message.startswith("built"))
    assert re.fullmatch(r"built the plan \w+_cfg0 of .*relu on HALF 48x3\) on GPU \(gfx942\) in \S+ ms: cache hit", hit)
    assert re.search(r"relu on HALF 7x3.* ms: cache miss, compiled \w+$", compiled)


def test_a_range_is_warmed_with_the_recorded_knobs_and_a_bad_file_is_named(record, tmp_path, monkeypatch, capsys):
    record(relu(48), knobs={"warps": 2}, device="interpreter")
    (tmp_path / "graphs" / "notes.json").write_text("{}")
    assert main(["compile", "graphs", "--target", "gfx942", "--batch", "1", "--length", "1001-1003", "-j", "1"]) == 1
    assert re.findall(r"FAILED (\S+):", capsys.readouterr().out) == ["graphs/notes.json"]
    monkeypatch.setenv("HIPDNN_NO_COMPILE", "1")
    assert {build_for(relu(n), MI300X, {"warps": 2}).plan.binaries[0].threads for n in (1001, 1002, 1003)} == {128}


def test_a_cache_that_is_too_small_is_a_failure(record, monkeypatch, capsys):
    record(relu(48))
    monkeypatch.setenv("HIPDNN_CACHE_LIMIT_MB", "0")
    assert main(["compile", "graphs", "--target", "gfx942", "--batch", "1", "--length", "48"]) == 1
    assert "1 kernel(s) were not kept" in capsys.readouterr().out


def test_one_file_serves_a_class_of_sizes(record, tmp_path, monkeypatch):
    (executable,) = record(attention(1, 33), device="interpreter")
    monkeypatch.setenv("HIPDNN_LOG_GRAPH_DIR", "graphs")
    for keys in range(34, 300):
        with_shapes(executable, shapes_of_attention(1, keys))
    files = [file for file in (tmp_path / "graphs").iterdir() if "workspace" in file.read_text()]
    assert len(files) == 4, "up to 64, 128, 256 and 512 keys"


def test_a_winner_of_tuning_holds_for_its_class_however_a_size_is_reached():
    def warps(executable):
        return executable.plan.explain()[0].details["warps"]

    device = find_device("interpreter:gfx942")
    assert keep_tuned_knobs(plan_steps(relu(1600), device, {}), MI300X, {"steps": "0.warps=1"})
    usual = warps(build_for(relu(800), device))
    expected = {1024: usual, 1025: 1, 1600: 1, 2048: 1, 2064: usual, 800: usual}
    assert usual != 1 and {rows: warps(build_for(relu(rows), device)) for rows in expected} == expected
    for first in (800, 1600):
        executable = build_for(relu(first), device)
        assert {rows: warps(with_shapes(executable, [(rows, 3)] * 2)) for rows in expected} == expected
    assert warps(with_shapes(build_for(relu(800), device, {"warps": 2}), [(1600, 3)] * 2)) == 2


def test_the_search_finds_narrow_classes_among_thresholds_and_divisibilities():
    def kernels(point):
        batch, length = point
        tile = sum(batch * length > limit for limit in (16, 300, 304, 70_000))
        return frozenset({(tile, length % 64 == 0, length % 2, batch == 1, length > 4097)})

    found = Search(kernels, [(1, 24), (1, 5000)]).run((2, 37))
    assert set(found.values()) == {kernels((batch, length)) for batch in range(1, 25) for length in range(1, 5001)}
