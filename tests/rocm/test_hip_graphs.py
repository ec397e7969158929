"""HIP graphs and captures, through the real CuPy wheel over the stand-in library."""

PRELUDE = """
import ctypes, gc
import cupy, pytest
from tests.rocm import stand_in_gpu as gpu
from tests.cudnn_compat.face_graphs import cudnn

handle = cudnn.create_handle()
graph = cudnn.pygraph(handle=handle, **dict.fromkeys(
    ["io_data_type", "intermediate_data_type", "compute_data_type"], cudnn.data_type.FLOAT))
square = graph.tensor([1, 16, 16], [256, 16, 1], uid=1)
graph.matmul(graph.matmul(square, square), square).set_output(True).set_uid(2)
graph.build([cudnn.heur_mode.A])
first, second = ({uid: base + 0x1000 * uid for uid in (1, 2)} for base in (0x10000, 0x20000))
WORKSPACE = 0x30000
"""

RECORDING = """
def chain():
    count = ctypes.c_size_t()
    gpu.library.hipGraphGetNodes(target, None, ctypes.byref(count))
    return [gpu.library.launch_in_chain(target, ctypes.c_size_t(place)) for place in range(count.value)]

target = ctypes.c_void_p()
gpu.library.hipGraphCreate(ctypes.byref(target), 0)
with pytest.raises(RuntimeError, match="must hold just what populating it added"):
    graph.update_cuda_graph(handle, first, WORKSPACE, target.value)
with pytest.raises(ValueError, match="no buffer"):
    graph.populate_cuda_graph(handle, {}, WORKSPACE, target.value)
assert (chain(), gpu.launches) == ([], [])

for record, pack, numbers in [(graph.populate_cuda_graph, first, [0, 1]), (graph.update_cuda_graph, second, [2, 3])]:
    record(handle, pack, WORKSPACE, target.value)
    assert chain() == numbers and len(gpu.launches) == numbers[-1] + 1
    assert gpu.launches[-1].stream == gpu.counter("captured_stream") != 0
    assert set(pack.values()) <= {int.from_bytes(argument, "little") for argument in gpu.launches[-1].arguments}

with pytest.raises(RuntimeError, match="must be empty"):
    graph.populate_cuda_graph(handle, first, WORKSPACE, target.value)

ctypes.c_long.in_dll(gpu.library, "nodes_until_failure").value = 3  # two are captured, and one is copied
with pytest.raises(RuntimeError, match="hipGraphAddKernelNode"):
    graph.update_cuda_graph(handle, first, WORKSPACE, target.value)
assert chain() == [2, 3]
assert gpu.library.hipGetLastError() == 0, "torch would find it"

callers_launch = (ctypes.c_void_p * 8)(0, 0, 0, 0x1234, 0, 0, ctypes.addressof(target), 0)
gpu.library.hipGraphAddKernelNode(ctypes.byref(ctypes.c_void_p()), target, None, ctypes.c_size_t(0), callers_launch)
with pytest.raises(RuntimeError, match="must hold just what populating it added, but has 3"):
    graph.update_cuda_graph(handle, first, WORKSPACE, target.value)
"""

DROPPING = """
def captured(work):
    stream = cupy.cuda.runtime.streamCreate()
    cupy.cuda.runtime.streamBeginCapture(stream)
    work()
    gc.collect()
    cupy.cuda.runtime.streamEndCapture(stream)

def load_and_drop():
    cudnn.pygraph(handle=handle).deserialize(handle, stored)

stored, loaded = graph.serialize(), len(gpu.modules)
captured(load_and_drop)
assert len(gpu.modules) == loaded

with pytest.raises(RuntimeError, match="hipErrorStreamCaptureInvalidated"):
    captured(lambda: gpu.library.hipModuleUnload(None))
"""

NO_ATOMICS = """
gpu.planted_errors["launch"] = gpu.ILLEGAL_STATE
with pytest.raises(RuntimeError, match="hipErrorIllegalState.*PCIe atomics.*TRITON_HIP_USE_ASYNC_COPY=0"):
    graph.execute(first, WORKSPACE, handle=handle)
"""


def test_populate_and_update_leave_a_chain_of_kernel_nodes_or_else_the_graph_as_it_was(on_rocm):
    on_rocm("gfx942", "-c", PRELUDE + RECORDING)


def test_dropping_a_stored_plan_leaves_a_capture_whole(on_rocm):
    on_rocm("gfx942", "-c", PRELUDE + DROPPING)


def test_a_launch_that_needs_pcie_atomics_is_explained(on_rocm):
    on_rocm("gfx942", "-c", PRELUDE + NO_ATOMICS)
