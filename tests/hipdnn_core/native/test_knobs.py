import numpy as np
import pytest

from hipdnn_core import EngineConfig, KnobSetting, KnobValueType, engine_id_of
from tests.native_graphs import filled, ok, plugin_handle, refused, relu_graph

A, B = engine_id_of("KNOBS_A"), engine_id_of("KNOBS_B")


@pytest.fixture
def lowered():
    with plugin_handle("knob_recorder.py") as handle:
        recorder = handle.catalog.plugins[0].module
        recorder.configs.clear()
        graph, _, y = relu_graph()
        y.set_output(False)  # a graph with no output still builds
        ok(graph.build_operation_graph(handle))
        yield graph, recorder


def settings(knobs):
    return [KnobSetting(*item) for item in knobs.items()]


def typed(knobs):
    return [(key, type(value), value) for key, value in knobs.items()]


@pytest.mark.parametrize(
    ("engine", "knobs"),
    [
        (A, {"test.int_knob": 80}),
        (A, {"test.float_knob": 0.75}),
        (A, {"test.string_knob": "accurate"}),
        (A, {"test.string_knob": "accurate", "test.int_knob": 80, "test.float_knob": 0.75}),
        (B, {"test.shared.deterministic": 1}),
        (A, {"test.deprecated_knob": 5}),
        (A, {}),
        (A, {"test.int_knob": 0, "test.float_knob": 0.0}),
        (B, {"test.engine_b.block_size": 64, "test.engine_b.label": "ünï", "test.engine_b.free": "any type"}),
    ],
)
def test_settings_reach_the_engine_as_a_config_buffer(lowered, engine, knobs):
    graph, recorder = lowered
    ok(graph.create_execution_plan_ext(engine, settings(knobs)))
    (config,) = map(EngineConfig.from_bytes, recorder.configs)
    assert (config.engine_id, typed(config.knobs)) == (engine, typed(knobs))
    assert graph.get_execution_plan_count() == 1
    ok(graph.build_plans())
    assert recorder.built[-1] == knobs


def test_an_unknown_knob_is_dropped_and_a_deprecated_one_kept_each_with_a_warning(lowered, caplog):
    graph, recorder = lowered
    ok(graph.create_execution_plan_ext(A, settings({"nonexistent.knob": 42})))
    assert EngineConfig.from_bytes(recorder.configs[-1]) == EngineConfig(A, {})
    ok(graph.create_execution_plan_ext(A, settings({"test.deprecated_knob": np.int64(5)})))
    assert ["nonexistent.knob" in caplog.messages[-2], "deprecated" in caplog.messages[-1]] == [True, True]
    refused(graph.add_engine(A, settings({"nonexistent.knob": 42})), "INVALID_VALUE", "nonexistent.knob")


@pytest.mark.parametrize(
    ("engine", "knob", "value"),
    [
        (A, "test.int_knob", 110),
        (A, "test.int_knob", 55),
        (A, "test.int_knob", 50.0),
        (A, "test.float_knob", 1),
        (A, "test.float_knob", float("nan")),
        (A, "test.string_knob", "slow"),
        (A, "test.deprecated_knob", 11),
        (B, "test.engine_b.block_size", 24),
        (B, "test.engine_b.label", "longer"),
        (B, "test.engine_b.free", 2**63),
        (B, "test.engine_b.free", None),
    ],
)
def test_a_bad_value_is_refused_and_the_plans_stay(lowered, engine, knob, value):
    graph, recorder = lowered
    ok(graph.create_execution_plans())
    refused(graph.create_execution_plan_ext(engine, [KnobSetting(knob, value)]), "INVALID_VALUE", knob, repr(value))
    assert (graph.get_execution_plan_count(), recorder.configs) == (2, [])


def test_knobs_are_listed_without_the_unsound_ones(lowered):
    graph, _ = lowered
    kinds = [knob.value_type for knob in filled(graph.get_knobs_for_engine, A)]
    assert kinds[:3] == [KnobValueType.INT64, KnobValueType.FLOAT64, KnobValueType.STRING]
    knobs = filled(graph.get_knob_lookup_for_engine, B, into=dict)
    assert [key.rpartition(".")[2] for key in knobs] == ["block_size", "label", "free", "deterministic"]
    assert knobs["test.engine_b.free"].default_value == 0
    refused(graph.create_execution_plan_ext(12345, []), "INVALID_VALUE", "12345")
