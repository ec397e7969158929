"""Knobs and tables."""

import pytest

from hipdnn_core import TARGETS, GraphError, find_device
from hipdnn_core.engines.gpu.backend.build import build_kernels
from hipdnn_core.engines.gpu.backend.tuning import refinements
from hipdnn_core.engines.gpu.configs.tables import Borrowed, Table
from hipdnn_core.engines.gpu.engine import plan_steps
from hipdnn_core.testing import build_for
from tests.gpu_graphs import new_case

MI300X = find_device("interpreter:gfx942")


def two_gemms():
    c = new_case()
    first = c.graph.matmul(c.input((1, 64, 64)), c.input((1, 64, 64)))
    c.output(c.graph.matmul(first, c.input((1, 64, 64))), (1, 64, 64))
    return c.lowered()


def test_each_step_can_have_its_own_settings():
    plan = build_for(two_gemms(), MI300X, {"warps": 2, "steps": "1.warps=8 1.tile_m=16"}).plan
    assert [(step.details["step"], step.details["warps"]) for step in plan.explain()] == [(0, 2), (1, 8)]
    assert plan.explain()[1].details["m"] == 16


def test_amds_launch_settings_reach_the_compiler_and_are_searched():
    planner = plan_steps(two_gemms(), MI300X, {})
    options = dict(build_kernels(planner, MI300X, {"waves_per_eu": 3, "mfma_size": 32})[0].entry.source.options)
    assert (options["waves_per_eu"], options["matrix_instr_nonkdim"]) == (3, 32)
    assert {"waves_per_eu", "mfma_size"} <= set(refinements(planner.steps[0].step, MI300X.target))


@pytest.mark.parametrize(
    ("knobs", "message"),
    [
        ({"variant": "cpoy"}, "cannot have the word 'cpoy'"),
        ({"steps": "0.variant=plain+cpoy"}, "cannot have the word 'cpoy'"),
        ({"steps": "2.warps=4"}, "steps are 0 to 1"),
        ({"steps": "0.wraps=4"}, "not STEP.KNOB=VALUE"),
        ({"steps": "0.warps=3"}, "'warps' cannot be 3"),
    ],
)
def test_a_mistyped_setting_is_an_error(knobs, message):
    with pytest.raises(GraphError, match=message):
        build_for(two_gemms(), MI300X, knobs)


@pytest.mark.parametrize(
    "word",
    [
        "plain",
        "copy",
        "flat",
        "pairs",
        "pack",
        "early",
        "swap",
        "store",
        "row",
        "strip4",
        "held",
        "loop",
        "ahead",
        "late",
    ],
)
def test_the_variants_of_the_first_release_are_still_words(word):
    c = new_case()
    c.output(c.graph.relu(c.input((8, 8))), (8, 8))
    assert len(build_for(c.lowered(), MI300X, {"variant": word}).plan.explain()) == 1


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_every_target_has_every_table_and_none_of_amds_claims_to_be_measured(target):
    origins = [kind.of(target).origin for kind in Table.__subclasses__()]
    assert origins and (not target.is_amd or all(isinstance(origin, Borrowed) for origin in origins))
