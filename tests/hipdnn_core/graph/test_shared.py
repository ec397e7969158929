import copy
import gc
import pickle

import numpy as np
import pytest

import cudnn_compat as cudnn
from hipdnn_core.testing.memory import Arena
from tests.cudnn_compat.face_graphs import built_linear, linear, new_graph


def doubled(graph, value, ordinal):
    """Runs y = x + x on new buffers, and gives the one for y."""
    x, y = Arena(16), Arena(16)
    x.memory[x.start :][:16].view(np.float32)[:] = value
    graph.execute({1: x.place(ordinal), 2: y.place(ordinal)}, None)
    y.fetch()
    y.source = x  # a stale plan would use this again
    return y


def test_a_deep_copy_of_a_graph_that_has_run_is_independent(on_each_engine):
    graph = new_graph()
    x = graph.tensor([4], uid=1)
    graph.add(x, x).set_output(True).set_uid(2)
    graph.build()
    first = doubled(graph, 1, on_each_engine.ordinal)
    twin = copy.deepcopy(graph)
    second = doubled(twin, 5, on_each_engine.ordinal)
    graph.relu(x).set_output(True)
    del graph
    gc.collect()
    third = doubled(twin, 7, on_each_engine.ordinal)
    for y, want in ((first, 2), (second, 10), (third, 14)):
        y.fetch()
        assert y.memory[y.start :][:16].view(np.float32).tolist() == [want] * 4


def test_a_deep_copy_keeps_its_ops_and_its_handle(on_cpu):
    handle = cudnn.create_handle()
    made = linear(handle=handle)
    twin = copy.deepcopy(made.graph)
    assert [node.op for node in twin._program.model.nodes] == [node.op for node in made.graph._program.model.nodes]
    twin.build()
    made.check(lambda pack: twin.execute(pack, None))
    assert made.graph.get_execution_plan_count() == 0
    cudnn.destroy_handle(handle)
    with pytest.raises(RuntimeError, match="destroyed"):
        made.check(lambda pack: twin.execute(pack, None))


@pytest.mark.parametrize("make", [linear, built_linear])
def test_pickling_points_to_serialize(on_cpu, make):
    with pytest.raises(TypeError, match="`serialize`"):
        pickle.dumps(make().graph)
