"""Recording into a caller's graph, on a real GPU. `tests/rocm/test_hip_graphs.py` needs none."""

import pytest
import torch

import cudnn_compat as cudnn
from tests.cudnn_compat.face_graphs import built_linear


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_a_populated_graph_replays_and_takes_other_buffers():
    handle, target = cudnn.create_handle(), torch.cuda.CUDAGraph(keep_graph=True)
    made = built_linear(handle=handle)
    with torch.cuda.graph(target):
        pass

    for record in (made.graph.populate_cuda_graph, made.graph.update_cuda_graph):
        a, b = torch.randn(1, 4, 8), torch.randn(1, 8, 5)
        pack = {1: a.cuda(), 2: b.cuda(), 3: torch.full((1, 4, 5), torch.nan, device="cuda")}
        record(handle, pack, 0, target.raw_cuda_graph())
        assert pack[3].isnan().all()
        target.instantiate()
        target.replay()
        torch.testing.assert_close(pack[3].cpu(), (a @ b).relu())
