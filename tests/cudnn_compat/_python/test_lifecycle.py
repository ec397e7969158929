"""Random orders of calls. `execute` builds what is missing, so it is right unless the filters bar the plans."""

import gc
import random
import tracemalloc
from collections import Counter

import pytest

import cudnn_compat as cudnn
from tests.cudnn_compat.face_graphs import blank, built_linear, linear, normal, workspace_of

pytestmark = pytest.mark.usefixtures("on_cpu")

CLEAN_ERRORS = ValueError, RuntimeError, cudnn.cudnnGraphNotSupportedError


def random_call(choose, graph, stored):
    index = choose([-1, 0, 1, 2, 3, 9])
    calls = {
        **dict.fromkeys(["validate", "build_operation_graph", "check_support", "build", "key", "serialize"], ()),
        **dict.fromkeys(["get_workspace_size", "get_engine_count", "get_behavior_notes", "explain", "inspect"], ()),
        **dict.fromkeys(["build_plan_at_index", "get_workspace_size_plan_at_index", "select_plan"], (index,)),
        "create_execution_plans": ([cudnn.heur_mode.A],),
        "create_execution_plan": (choose([0, 1, 2]), {cudnn.knob_type.KERNEL_CFG: index}),
        "build_plans": (choose(list(cudnn.build_plan_policy)),),
        "deselect_engines": ([choose(["eng0", "v0", "v1", "SPY", "REFERENCE"])],),
        "deselect_workspace_greater_than": (choose([0, 100, 1 << 20]),),
        "deserialize": (choose([stored, stored[: len(stored) // 2], b"junk"]),),
        "execute": ({},),
        "neg": (graph.find_tensor(1),),
    }
    return choose(list(calls.items()))


def runs(made, handle):
    try:
        made.check(lambda pack: made.graph.execute(pack, workspace_of(4096), handle))
    except cudnn.cudnnGraphNotSupportedError as error:
        assert "barred" in str(error)
        return False
    return True


def test_no_order_of_calls_breaks_a_graph(spy):
    stored, spare, seen = built_linear().graph.serialize(as_bytes=True), cudnn.create_handle(), Counter()
    for seed in range(60):
        chance, handle = random.Random(seed), cudnn.create_handle()
        made, has_filters = linear(handle=handle), False
        for step in range(30):
            if chance.random() < 0.01:
                cudnn.destroy_handle(handle)
            name, arguments = random_call(chance.choice, made.graph, stored)
            before = repr(made.graph), made.graph.get_execution_plan_count()
            try:
                getattr(made.graph, name)(*arguments)
            except CLEAN_ERRORS:
                if name != "execute":  # whose build stays when the buffers are refused
                    assert (repr(made.graph), made.graph.get_execution_plan_count()) == before, (seed, step, name)
                seen["failed"] += 1
            has_filters = has_filters or name.startswith("deselect")
            if chance.random() < 0.4:  # the other calls must meet unbuilt graphs too
                ran = runs(made, spare)
                assert ran or has_filters, (seed, step, name)
                seen[ran] += 1
    assert seen["failed"] > 200 and seen[True] > 200 and seen[False] > 10


@pytest.mark.parametrize(
    ("what", "count"),
    [
        ("executes", 200),
        ("graphs", 200),
        pytest.param("executes", 34_000, marks=pytest.mark.slow),
        pytest.param("graphs", 3_400, marks=pytest.mark.slow),
    ],
)
def test_repeating_leaks_no_memory(what, count):
    kept, pack = built_linear(), {1: normal(1, 4, 8), 2: normal(1, 8, 5), 3: blank(1, 4, 5)}

    def repeat():
        for turn in range(count):
            if what == "graphs":
                cudnn.destroy_handle(cudnn.create_handle())
                (made := built_linear(rows=1 + turn % 200)).check(made.graph.execute)
            else:
                kept.graph.execute(pack)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        first, second, third = repeat(), repeat(), repeat()
    finally:
        tracemalloc.stop()
    assert min(second - first, third - second) < 4096  # a leak grows each time, and a table of the interpreter once
