"""The GPU engine against the reference: every row of the case table, and random graphs."""

from random import Random

import pytest

from hipdnn_core import OPS, Device, DeviceKind, find_target, read_graph, write_graph
from hipdnn_core.testing import build_for, build_reference, run_plan
from hipdnn_core.testing.cases import CASES
from tests import random_graphs

FAMILIES = ["gfx942", "sm_90", "gfx1201"]


def check(case, dtype, layout, device, skew=0):
    built = case.on(dtype, layout)
    graph = built.lowered()
    got = run_plan(build_for(read_graph(write_graph(graph)), device), built.inputs, skew)
    built.check(got, run_plan(build_reference(graph), built.inputs))


def interpreting(device, arch):
    return device if device.kind is DeviceKind.GPU else Device(device.kind, find_target(arch))


def test_every_op_has_a_row():
    graphs = [case.on(case.types[0], case.layouts[0]).lowered() for case in CASES.values()]
    assert {node.op.name for graph in graphs for node in graph.live_nodes} == set(OPS)


@pytest.mark.parametrize("name", CASES)
def test_a_row_matches_the_reference(name, device):
    random, case = Random(name), CASES[name]  # by name, so that a new row changes nothing for the others
    dtype, layout, arch = (random.choice(options) for options in (case.types, case.layouts, FAMILIES[:2]))
    check(case, dtype, layout, interpreting(device, arch), skew=random.choice([1, 2, 3]) * (random.random() < 0.15))


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_row_matches_in_every_type_and_layout(name, device):
    case = CASES[name]
    for row, dtype in enumerate(case.types):
        for column, layout in enumerate(case.layouts):
            check(case, dtype, layout, interpreting(device, FAMILIES[(row + column) % len(FAMILIES)]))


@pytest.mark.parametrize("seed", [*range(40), *(pytest.param(n, marks=pytest.mark.slow) for n in range(40, 200))])
def test_a_random_graph_matches_the_reference(seed, device):
    random_graphs.check(seed, interpreting(device, FAMILIES[seed // 3 % len(FAMILIES)]))


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_any_setting_of_the_knobs_is_right(name, device):
    random, case = Random(name), CASES[name]
    sides = [0, 16, 32, 64, 128, 256]
    values = {"tile_m": sides, "tile_n": sides, "tile_k": sides, "splits": [0, 1, 3], "kernel_cfg": range(4)}
    knobs = {knob: random.choice(options) for knob, options in values.items()}
    built = case.on(random.choice(case.types), random.choice(case.layouts))
    graph = built.lowered()
    plan = build_for(graph, interpreting(device, random.choice(FAMILIES[:2])), knobs)
    built.check(run_plan(plan, built.inputs), run_plan(build_reference(graph), built.inputs))
