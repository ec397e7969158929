"""Recording into a HIP graph, through the real CuPy wheel over the stand-in library."""

PROGRAM = """
import ctypes
import cupy, pytest
from tests.rocm import stand_in_gpu as gpu
from tests.cudnn_compat.face_graphs import built_linear, cudnn

def nodes():
    count = ctypes.c_size_t()
    gpu.library.hipGraphGetNodes(target, None, ctypes.byref(count))
    return count.value

handle, target = cudnn.create_handle(), ctypes.c_void_p()
gpu.library.hipGraphCreate(ctypes.byref(target), 0)
graph = built_linear(handle=handle).graph
first, second = ({uid: base + 0x1000 * uid for uid in (1, 2, 3)} for base in (0x10000, 0x20000))

with pytest.raises(RuntimeError, match="must hold just what populating it added"):
    graph.update_cuda_graph(handle, first, 0, target.value)
with pytest.raises(ValueError, match="no buffer"):
    graph.populate_cuda_graph(handle, {}, 0, target.value)
assert (nodes(), gpu.launches) == (0, [])

for record, pack in [(graph.populate_cuda_graph, first), (graph.update_cuda_graph, second)]:
    record(handle, pack, 0, target.value)
    launch = gpu.launches.pop()
    assert (nodes(), gpu.launches) == (1, [])
    assert launch.stream == gpu.counter("captured_stream") != 0
    assert set(pack.values()) <= {int.from_bytes(argument, "little") for argument in launch.arguments}

with pytest.raises(RuntimeError, match="must be empty"):
    graph.populate_cuda_graph(handle, first, 0, target.value)
"""


def test_populate_and_update_capture_the_launch_into_one_node(on_rocm):
    on_rocm("gfx942", "-c", PROGRAM)
