import numpy as np
import pytest
import torch

import cudnn_compat as cudnn
from tests.cudnn_compat.face_graphs import blank, built_linear, new_graph, normal

pytestmark = pytest.mark.usefixtures("on_cpu")


@pytest.mark.parametrize("method", ["execute", "execute_plan_at_index"])
def test_a_pack_may_be_a_list_or_keyed_by_name(method):
    made = built_linear()
    run = getattr(made.graph, method)
    made.check(lambda pack: run([pack[3], pack[1], pack[2]], tensor_uids=(3, 1, 2)))
    made.check(lambda pack: run(tensor_dict={"a": pack[1], np.int64(2): pack[2], "y": pack[3]}))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"tensor_dict": [0, 0], "tensor_uids": [1, 2, 3]}, ValueError, "3 buffers"),
        ({"tensor_dict": [0, 0], "tensor_uids": [1, 1]}, ValueError, "twice"),
        ({"tensor_dict": [0, 0]}, TypeError, "must be a dict"),
        ({"tensor_dict": {"z": 0}}, ValueError, "'z'"),
        ({"tensor_dict": {}, "context": 1}, ValueError, "context"),
        ({"tensor_dict": {}, "handle": 0}, RuntimeError, "not a live handle"),
        ({"tensor_dict": {}, "override_uids": [1]}, ValueError, "1 uids, 0 shapes"),
    ],
)
def test_a_bad_call_says_what_is_wrong(arguments, error, message):
    with pytest.raises(error, match=message):
        built_linear().graph.execute(**arguments)


def test_a_destroyed_handle_is_refused_everywhere():
    handle = cudnn.create_handle()
    made = built_linear(handle=handle)
    cudnn.destroy_handle(handle)
    cudnn.destroy_handle(handle)
    for call in (made.graph.build, lambda: made.check(made.graph.execute), lambda: cudnn.set_stream(handle, 0)):
        with pytest.raises(RuntimeError, match="destroyed"):
            call()


@pytest.mark.parametrize(
    ("kind", "given", "factor"),
    [("COMPILE_TIME_CONST", None, 2.5), ("RUNTIME_PARAM", None, 2.5), ("RUNTIME_PARAM", np.float32([4]), 4)],
)
def test_tensor_scalar_needs_no_buffer_and_a_runtime_one_may_have_one(kind, given, factor):
    graph = new_graph()
    x, scalar = graph.tensor([2, 3]), graph.tensor_scalar(2.5, cudnn.scalar_type[kind])
    y = graph.mul(x, scalar).set_output(True)
    graph.build()
    result = blank(2, 3)
    graph.execute({x: normal(2, 3), scalar: given, y: result})
    assert (result == np.float32(factor) * normal(2, 3)).all()
    assert scalar.get_has_compile_time_constant() == (kind == "COMPILE_TIME_CONST")


def test_a_gpu_graph_needs_a_gpu():
    with pytest.raises(cudnn.cudnnGraphNotSupportedError, match="needs a GPU"):
        built_linear().graph.populate_cuda_graph(cudnn.create_handle(), {}, 0, 1)


@pytest.mark.parametrize("given", [np.float32([0.3]), np.array(0.3), torch.full((1, 1), 0.3)], ids=str)
def test_a_wider_float_on_the_host_gives_a_scalar_its_value(given):
    graph = new_graph()
    x, scalar = graph.tensor([2, 3]), graph.tensor([1, 1], data_type=cudnn.data_type.HALF, is_pass_by_value=True)
    y = graph.mul(x, scalar).set_output(True)
    graph.build()
    result = blank(2, 3)
    graph.execute({x: normal(2, 3), scalar: given, y: result})
    assert (result == np.float16(0.3) * normal(2, 3)).all()
