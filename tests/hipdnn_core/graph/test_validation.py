import tracemalloc

import pytest

from tests.cudnn_compat.face_graphs import new_graph


@pytest.mark.parametrize("where", ["input", "output"])
def test_an_absurd_rank_gets_a_cheap_and_short_refusal(where):
    graph, dims = new_graph(), [2] * 100_000
    tracemalloc.start()
    try:
        y = graph.relu(graph.tensor(dims if where == "input" else [2])).set_output(True)
        y.set_dim(dims if where == "output" else [2])
        with pytest.raises(ValueError, match="has rank 100000; the limit is 16") as raised:
            graph.validate()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 16 * 2**20
    assert len(str(raised.value)) < 200
