import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import cudnn_compat as cudnn
from hipdnn_core import GraphError, Handle, KernelCache, Program
from hipdnn_core.testing import build_reference, run_plan
from tests.cudnn_compat.face_graphs import built_linear
from tests.gpu_graphs import new_case

ELSEWHERE = """
import sys, cudnn_compat as cudnn
from tests.cudnn_compat.face_graphs import built_linear

(cache := cudnn.create_kernel_cache()).deserialize(sys.stdin.read())
built_linear(rows=7, kernel_cache=cache, device_property=cudnn.create_device_properties("gfx942"))
print(cache.size(), "triton" in sys.modules)
"""


def build_with(cache, rows=5):
    return built_linear(rows=rows, kernel_cache=cache, device_property=cudnn.create_device_properties("gfx942"))


@pytest.fixture
def filled():
    build_with(cache := cudnn.create_kernel_cache())
    return cache


def test_another_process_with_an_empty_disk_cache_compiles_nothing_even_for_other_sizes(filled, tmp_path):
    environment, root = {**os.environ, "HIPDNN_CACHE_DIR": str(tmp_path)}, Path(__file__).parents[3]
    command = [sys.executable, "-c", ELSEWHERE]
    assert (
        subprocess.check_output(command, input=filled.serialize(), text=True, env=environment, cwd=root) == "1 False\n"
    )


def test_eight_threads_build_with_one_cache():
    cache = cudnn.create_kernel_cache()
    assert cache.size() == cache.revision() == 0
    with ThreadPoolExecutor(8) as pool:
        graphs = [made.graph for made in pool.map(lambda rows: build_with(cache, rows), [5, 7] * 4)]
    assert all("1 kernel(s)" in graph.explain() for graph in graphs)
    assert cache.size() == 1 and cache.revision() > 0


def test_eight_threads_build_and_run_with_one_cache_and_an_index_past_the_end_harms_none(device):
    cache = KernelCache()

    def build_and_run(rows):
        c = new_case()
        c.output(c.graph.relu(c.graph.matmul(c.input((1, rows, 24)), c.input((1, 24, 40)))), (1, rows, 40))
        graph = c.lowered()
        program = Program(graph.copy()[0])
        program.kernel_cache = cache
        program.lower(Handle(device))
        program.create_plans()
        program.build_plans()
        with pytest.raises(GraphError, match=f"{len(program.plans)} is out of bounds"):
            program.build_plan_at(len(program.plans))
        c.check(run_plan(program.executable(), c.inputs), run_plan(build_reference(graph), c.inputs))
        return program.executable().plan.kernels()

    with ThreadPoolExecutor(8) as pool:
        kernels = set().union(*pool.map(build_and_run, [5, 7, 33, 70] * 2))
    assert cache.size() == len(kernels)


def test_only_a_new_cache_can_be_loaded(filled):
    (loaded := cudnn.create_kernel_cache()).deserialize(filled.serialize())
    assert loaded.serialize() == filled.serialize()
    for cache in (filled, loaded):
        with pytest.raises(RuntimeError, match="in use already"):
            cache.deserialize(filled.serialize())


def test_damage_is_refused_and_leaves_the_cache_new(filled):
    text, cache = filled.serialize(), cudnn.create_kernel_cache()
    changed = text[:-50] + ("B" if text[-50] == "A" else "A") + text[-49:]
    for damaged in ("", "[]", "{}", text[:-9], changed):
        with pytest.raises(ValueError, match="damaged"):
            cache.deserialize(damaged)
    with pytest.raises(cudnn.cudnnGraphNotSupportedError, match="format 2"):
        cache.deserialize(json.dumps({**json.loads(text), "version": 2}))
    cache.deserialize(text)
    assert cache.size() == 1


def test_a_graph_takes_only_a_real_cache():
    with pytest.raises(TypeError, match="create_kernel_cache"):
        cudnn.pygraph(kernel_cache={})
