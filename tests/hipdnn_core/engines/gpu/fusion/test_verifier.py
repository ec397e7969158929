"""The verifier, on planted faults of the planner."""

import pytest

from hipdnn_core import GraphError, find_device
from hipdnn_core.engines.gpu import engine
from hipdnn_core.engines.gpu.fusion import rules
from hipdnn_core.engines.gpu.fusion.planner import Planner
from hipdnn_core.testing import build_for
from tests.gpu_graphs import new_case

DEVICE = find_device("interpreter:gfx942")


def two_gemms():
    c = new_case()
    first = c.graph.matmul(c.input((1, 32, 32)), c.input((1, 32, 32)))
    c.output(c.graph.add(first, c.graph.matmul(first, c.input((1, 32, 32)))), (1, 32, 32))
    return c.lowered()


def test_an_epilogue_may_not_load_what_a_later_kernel_writes(monkeypatch):
    monkeypatch.setattr(rules, "fits_epilogue", lambda *_: True)
    monkeypatch.setattr(
        Planner, "operands", lambda planner, _, tensors: [planner.value(tensors[0]), planner.read(tensors[1])]
    )
    with pytest.raises(GraphError, match="loads what its own or a later kernel writes"):
        build_for(two_gemms(), DEVICE)


def test_an_epilogue_may_not_use_the_results_of_another_kernel(monkeypatch):
    monkeypatch.setattr(Planner, "operands", lambda planner, _, tensors: list(map(planner.value, tensors)))
    with pytest.raises(GraphError, match="uses the registers of another kernel"):
        build_for(two_gemms(), DEVICE)


@pytest.mark.parametrize(
    ("kept", "message"), [(1, "a temporary that no earlier kernel writes"), (0, "no kernel writes")]
)
def test_a_lost_step_is_found(kept, message):
    planner = engine.plan_steps(two_gemms(), DEVICE, {})
    planner.steps = [planner.steps[kept]]
    with pytest.raises(GraphError, match=message):
        engine.build_plan(planner, DEVICE, {})


def test_a_build_plans_its_graph_once(monkeypatch):
    planned, plan_steps = [], engine.plan_steps
    monkeypatch.setattr(engine, "plan_steps", lambda *given: planned.append(1) or plan_steps(*given))
    build_for(two_gemms(), DEVICE)
    assert len(planned) == 1
