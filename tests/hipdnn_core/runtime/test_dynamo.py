import subprocess
import sys

import pytest
import torch

import cudnn_compat as cudnn
import hipdnn_core as dnn
from tests import native_graphs
from tests.cudnn_compat.face_graphs import new_graph


def python_api(call):
    graph = new_graph()
    x = graph.tensor([4], uid=1)
    y = graph.relu(x).set_output(True).set_uid(2)
    graph.build()
    return lambda a, b: call(graph, x, y, a, b)


def native_api():
    graph, handle = native_graphs.relu_graph(dims=(4,))[0], dnn.create_handle()
    native_graphs.ok(graph.build(handle))
    return lambda a, b: graph.execute(handle, {1: a, 2: b}, None)


WAYS = {
    "uids": lambda: python_api(lambda graph, x, y, a, b: graph.execute({1: a, 2: b}, None)),
    "tensors": lambda: python_api(lambda graph, x, y, a, b: graph.execute({x: a, y: b}, None)),
    "index": lambda: python_api(lambda graph, x, y, a, b: graph.execute_plan_at_index({1: a, 2: b}, None, 0)),
    "native": native_api,
}


def traced_graphs(function, x):
    graphs = []
    torch.compiler.reset()
    result = torch.compile(function, backend=lambda graph, _: graphs.append(graph) or graph)(x)
    assert torch.equal(result, (2 * x).relu() + 1)
    files = {code().co_filename for code in torch._dynamo.convert_frame.input_codes.seen if code()}
    assert __file__ in files and not [file for file in files if file.startswith((*cudnn.__path__, *dnn.__path__))]
    return len(graphs)


def breaks_once(way):
    run = WAYS[way]()

    def model(x):
        doubled, y = 2 * x, torch.empty_like(x)
        run(doubled, y)
        return y + 1

    assert traced_graphs(model, torch.tensor([-1.0, 2, -3, 4], device=where())) == 2


def where():
    return "cuda" if dnn.current_device().ordinal >= 0 else "cpu"


@pytest.mark.parametrize("way", WAYS)
def test_execute_is_one_graph_break(on_each_engine, way):
    breaks_once(way)


def test_so_is_a_call_of_the_wrapper(on_cpu):
    x = torch.tensor([-1.0, 2, -3, 4])
    with cudnn.Graph(handle="auto", compute_data_type=cudnn.data_type.FLOAT) as graph:
        y = graph.relu(x).set_output(True).set_data_type(cudnn.data_type.FLOAT)
    graph.set_io_tuples([x], [y])
    assert traced_graphs(lambda x: graph(2 * x) + 1, x) == 2


@pytest.mark.slow
def test_also_where_torch_is_imported_after_us(on_cpu):
    program = "import cudnn_compat; import tests.hipdnn_core.runtime.test_dynamo as test; test.breaks_once('uids')"
    subprocess.run([sys.executable, "-c", program], check=True)
