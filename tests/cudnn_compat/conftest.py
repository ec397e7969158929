from pathlib import Path

import pytest

import hipdnn_core
from hipdnn_core.testing import build_for, run_plan


@pytest.fixture
def spy(on_cpu, monkeypatch):
    """The calls that reach the spy engine, whose three plans come before the reference engine's one."""
    monkeypatch.setenv("HIPDNN_PLUGIN_DIR", str(Path(__file__).with_name("spy_engine.py")))
    calls = hipdnn_core.Handle().engines[0].calls
    calls.clear()
    return calls


@pytest.fixture(params=["reference", "kernels"])
def run(request, device):
    """Runs a `pygraph` on one of the two engines: `run(graph, {tensor: array}, *outputs)` gives the outputs."""
    chosen = hipdnn_core.find_device("cpu") if request.param == "reference" else device

    def run_graph(graph, inputs, *outputs):
        for output in outputs:
            output.set_output(True)
        graph.build_operation_graph()
        plan = build_for(graph._program.graph, chosen)
        results = run_plan(plan, {tensor.uid: array for tensor, array in inputs.items()})
        return [results[output.uid] for output in outputs]

    return run_graph
