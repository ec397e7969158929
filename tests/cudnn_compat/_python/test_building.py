from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cudnn_compat as cudnn
from tests.cudnn_compat.face_graphs import built_linear, linear, workspace_of

pytestmark = pytest.mark.usefixtures("on_cpu")

Numeric, Behavior = cudnn.numerical_note, cudnn.behavior_note
KERNEL_CFG = cudnn.knob_type.KERNEL_CFG


def chosen(made):
    """The name of the plan that `execute` runs."""
    made.check(lambda pack: made.graph.execute(pack, workspace_of(made.graph.get_workspace_size())))
    return made.graph.explain().splitlines()[1].split()[1].rstrip(":")


@pytest.mark.parametrize(
    ("method", "argument", "plan"),
    [
        ("deselect_engines", [], "SPY_v0"),
        ("deselect_engines", ["v0", "v1"], "SPY_v2"),
        ("deselect_engines", ["SPY"], "REFERENCE_ENGINE"),
        ("deselect_workspace_greater_than", 64, "SPY_v0"),
        ("deselect_workspace_greater_than", 63, "SPY_v2"),
        ("deselect_numeric_notes", [Numeric.NONDETERMINISTIC], "SPY_v1"),
        ("deselect_numeric_notes", [Numeric.TENSOR_CORE, Numeric.BATCH_INVARIANT], "SPY_v2"),
        ("select_numeric_notes", [Numeric.STRICT_NAN_PROP], "REFERENCE_ENGINE"),
        ("select_behavior_notes", [Behavior.RUNTIME_COMPILATION], "SPY_v0"),
        ("deselect_behavior_notes", [Behavior.RUNTIME_COMPILATION], "REFERENCE_ENGINE"),
        ("deselect_behavior_notes", [Behavior.REQUIRES_BIAS_INT8x32_REORDER], "SPY_v0"),
    ],
)
def test_a_filter_changes_which_plan_runs(spy, method, argument, plan):
    made = linear()
    getattr(made.graph, method)(argument)
    made.graph.build()
    assert (chosen(made), made.graph.get_execution_plan_count()) == (plan, 4)


@pytest.mark.parametrize(
    ("method", "note"),
    [("select_numeric_notes", Numeric.FFT), ("select_behavior_notes", Behavior.REQUIRES_BIAS_INT8x32_REORDER)],
)
def test_a_filter_that_bars_every_plan_is_a_refusal_that_names_it(method, note):
    graph = built_linear().graph
    getattr(graph, method)([note])
    for step in (graph.check_support, graph.build_plans, lambda: graph.build_plan_at_index(0)):
        with pytest.raises(cudnn.cudnnGraphNotSupportedError, match=note.name):
            step()


@pytest.mark.parametrize(
    ("method", "argument"),
    [
        ("deselect_engines", "SPY"),
        ("select_numeric_notes", [Behavior.RUNTIME_COMPILATION]),
        ("create_execution_plans", ["A"]),
        ("build_plans", 1),
        ("build_plan_at_index", 0.0),
    ],
)
def test_an_argument_of_the_wrong_kind_is_a_type_error(method, argument):
    with pytest.raises(TypeError):
        getattr(built_linear().graph, method)(argument)


@pytest.mark.parametrize("index", [-1, 1, 2**70])
@pytest.mark.parametrize(
    "method",
    [
        "build_plan_at_index",
        "select_plan",
        "get_plan_name_at_index",
        "get_behavior_notes_for_plan_at_index",
        "get_workspace_size_plan_at_index",
        "get_engine_and_knobs_at_index",
        "get_knobs_for_engine",
        "create_execution_plan",
        "explain",
    ],
)
def test_an_index_past_either_end_is_a_clean_error(method, index):
    with pytest.raises(RuntimeError, match=str(index)):
        getattr(built_linear().graph, method)(index)


def test_building_or_pinning_a_plan_selects_it(spy):
    made = built_linear()
    made.graph.build_plan_at_index(1)
    assert (chosen(made), made.graph.get_workspace_size()) == ("SPY_v1", 4096)
    assert made.graph.get_behavior_notes() == [Behavior.RUNTIME_COMPILATION]
    assert made.graph.get_behavior_notes_for_plan_at_index(3) == []
    made.graph.select_plan(2).build_plans(cudnn.build_plan_policy.ALL)
    assert chosen(made) == "SPY_v2"
    with pytest.raises(cudnn.cudnnGraphNotSupportedError, match="SPY_v2 is barred"):
        made.graph.deselect_engines(["v2"]).build_plans()


def test_every_plan_can_be_recorded_and_made_again(spy):
    recorded = built_linear().graph.plans
    assert recorded == [*((0, {KERNEL_CFG: n}) for n in range(3)), (1, {KERNEL_CFG: 0})]
    made = linear()
    made.graph.build_operation_graph()
    assert made.graph.get_engine_count() == 2
    assert made.graph.get_knobs_for_engine(0) == [cudnn.knob(KERNEL_CFG, 2, 0, 1)]
    for engine, knobs in reversed(recorded):
        made.graph.create_execution_plan(engine, knobs)
        made.graph.build_plan_at_index(made.graph.get_execution_plan_count() - 1)
        chosen(made)
    assert [call["variant"] for call in spy] == [2, 1, 0]
    assert made.graph.backend_plan_entries() == recorded[::-1]


@pytest.mark.parametrize("knobs", [{KERNEL_CFG: 3}, {KERNEL_CFG: -1}, {cudnn.knob_type.SWIZZLE: 0}])
def test_a_knob_that_the_engine_lacks_is_refused_by_name(spy, knobs):
    graph = built_linear().graph
    with pytest.raises(cudnn.cudnnGraphNotSupportedError, match=next(iter(knobs)).name):
        graph.create_execution_plan(0, knobs)
    assert graph.get_execution_plan_count() == 4


def test_a_failed_build_leaves_tensors_and_plans_as_they_were():
    fresh, built = linear(), built_linear()
    for made in (fresh, built):
        before = made.graph.key(), made.graph.inspect(), made.graph.get_execution_plan_count()
        with pytest.raises(cudnn.cudnnGraphNotSupportedError):
            made.graph.deselect_engines(["ENGINE"]).build()
        assert (made.graph.key(), made.graph.inspect(), made.graph.get_execution_plan_count()) == before
    built.check(built.graph.execute)


def test_a_node_added_after_building_drops_the_plans():
    made = built_linear()
    made.graph.neg(made.y).set_output(True)
    assert made.graph.get_execution_plan_count() == 0
    with pytest.raises(ValueError, match="no buffer for tensor 'pointwise_2"):
        made.check(made.graph.execute)


def test_a_vectorised_tensor_is_refused():
    made = linear()
    assert made.a.set_vector_count_and_dimension(4, 1).get_vector_count() == 4
    with pytest.raises(cudnn.cudnnGraphNotSupportedError, match=r"'a'.*vector count 4"):
        made.graph.build()


def test_one_plan_runs_on_many_threads():
    made = built_linear()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: made.check(made.graph.execute), range(200)))


def test_the_gpu_engines_tiles_are_knobs_that_can_be_recorded(monkeypatch):
    monkeypatch.setenv("HIPDNN_DEVICE", "interpreter:gfx942")
    made, kinds = linear(), cudnn.knob_type
    made.graph.build_operation_graph()
    assert {kinds.TILE_M, kinds.SPLIT_K_SLC} <= {each.type for each in made.graph.get_knobs_for_engine(0)}
    knobs = {KERNEL_CFG: 1, kinds.TILE_M: 2, kinds.TILE_N: 4, kinds.SPLIT_K_SLC: 3}
    made.graph.create_execution_plan(0, knobs)
    made.graph.build_plans()
    assert made.graph.get_engine_and_knobs_at_index(0) == (0, knobs)
    details = made.graph._program.executable().plan.explain()[0].details
    assert (details["m"], details["n"], details["splits"]) == (32, 128, 3)
    made.check(lambda pack: made.graph.execute(pack, np.empty(made.graph.get_workspace_size(), np.uint8)))
