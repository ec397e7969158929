import gc
import mmap
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch

from hipdnn_core import DataType, Device, DeviceKind, GraphError, Handle, Program, find_target
from hipdnn_core.testing import build_for, run_plan
from tests.gpu_graphs import checked_plan, new_case

STORED = Path(__file__).parents[2] / "wire" / "stored"


def scaled_chain(rows=64):
    """Two launches, a workspace, a runtime scalar and, on Hopper, tensor descriptors."""
    c = new_case()
    x, weight, scale = c.input((1, rows, 64)), c.input((1, 64, 64)), c.scalar(0.5, rank=3)
    hidden = c.graph.mul(c.graph.matmul(x, weight), scale).set_data_type(DataType.HALF)
    c.output(c.graph.matmul(hidden, weight), (1, rows, 64))
    return c


class Call:
    """With the identity as the weight, the result is x times the scalar."""

    def __init__(self, executable, scale):
        self.executable, self.scale, self.device = executable, np.float32([scale]), executable.device
        self.where = "cuda" if self.device.kind is DeviceKind.GPU else "cpu"
        self.x = torch.randint(-8, 8, (1, 64, 64), device=self.where).half()
        self.y, self.weight = torch.full_like(self.x, np.nan), torch.eye(64, device=self.where).half()
        self.workspace = torch.empty(executable.plan.workspace_size, dtype=torch.uint8, device=self.where)

    def __call__(self):
        stream = torch.cuda.current_stream().cuda_stream if self.where == "cuda" else 0
        self.executable.run({1: self.x, 2: self.weight, 3: self.scale, 4: self.y}, self.workspace, self.device, stream)

    def is_right(self):
        return torch.equal(self.y, self.x * float(self.scale[0]))


def test_threads_share_one_plan(device):
    executable, together = build_for(scaled_chain().lowered(), device), threading.Barrier(8)
    on_gpu = device.kind is DeviceKind.GPU

    def work(scale):
        with torch.cuda.stream(torch.cuda.Stream()) if on_gpu else nullcontext():
            call = Call(executable, scale)
            together.wait()
            for _ in range(500 if on_gpu else 1):
                call()
            return call.is_right()

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(1, 9)))


def test_new_buffers_and_scalars_reach_the_kernels(device):
    executable = build_for(scaled_chain().lowered(), device)
    calls = [Call(executable, scale) for scale in (2, -3, 0.25)]
    for call in calls:
        call()
    assert all(call.is_right() for call in calls)


def test_a_missing_scalar_is_noticed_before_anything_is_launched(device):
    call = Call(build_for(scaled_chain().lowered(), device), 2)
    addresses = {1: call.x.data_ptr(), 2: call.weight.data_ptr(), 4: call.y.data_ptr()}
    with pytest.raises(GraphError, match="runtime scalar"):
        call.executable.plan.execute(addresses, call.workspace.data_ptr(), device, 0)
    assert call.y.isnan().all()


@pytest.mark.parametrize("skew", [1, 2, 3])
def test_buffers_may_start_past_an_aligned_address(skew, device):
    checked_plan(scaled_chain(), device, skew=skew)


def test_a_stored_plan_runs_without_being_built(device, monkeypatch):
    case = scaled_chain()
    program = Program(case.lowered().copy()[0])
    program.lower(Handle(device))
    program.create_plans()
    program.build_plans()
    monkeypatch.setattr(program.executable().engine, "build", None)
    (loaded := Program()).deserialize(program.serialize(), Handle(device))
    assert loaded.executable().plan.explain() == program.executable().plan.explain()
    np.testing.assert_array_equal(*(run_plan(each.executable(), case.inputs)[4] for each in (loaded, program)))


@pytest.mark.parametrize(
    "path", sorted(STORED.glob("*/chain.*.bin")), ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_a_released_plan_still_opens_whole(path, device):
    arch = path.suffixes[0][1:]
    runs_here = device.kind is DeviceKind.GPU and device.target.arch == arch
    handle = Handle(device if runs_here else Device(DeviceKind.GPU, find_target(arch)))
    (program := Program()).deserialize(path.read_bytes(), handle, stored_plan_only=True)
    plan = program.executable().plan
    assert [binary.code[:4] for binary in plan.binaries] == [b"\x7fELF"] * 2
    assert (len(plan.schedule.scalars), plan.workspace_size) == (1, 64 * 64 * DataType.HALF.bits // 8 + 256)
    assert [len(call.descriptors) for call in plan.schedule.calls] == [2 * (arch == "sm_90")] * 2
    if runs_here:
        (call := Call(program.executable(), 2))()
        assert call.is_right()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_plan_runs_inside_stream_capture():
    call, graph = Call(build_for(scaled_chain().lowered(), Handle().device), 3), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    call.x.neg_()
    graph.replay()
    assert call.is_right()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_capture_outlives_a_loaded_plan():
    (program := Program(scaled_chain().lowered().copy()[0])).compile(Handle().device)
    (loaded := Program()).deserialize(program.serialize(), Handle(), stored_plan_only=True)
    call, graph = Call(loaded.executable(), 3), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    plan = weakref.ref(call.executable.plan)
    del program, loaded, call.executable
    gc.collect()
    assert plan() is None
    graph.replay()
    assert call.is_right()


@pytest.mark.slow
def test_executes_and_graphs_leak_nothing(device):
    on_gpu = device.kind is DeviceKind.GPU
    call = Call(build_for(scaled_chain().lowered(), device), 2)

    def memory_after(executes, graphs):
        for _ in range(executes):
            call()
        for turn in range(graphs):
            build_for(scaled_chain(64 + turn % 50).lowered(), device)
        gc.collect()
        return tracemalloc.get_traced_memory()[0], on_gpu and torch.cuda.mem_get_info()[0]

    memory_after(5, 50)
    tracemalloc.start()
    try:
        before, after = memory_after(5, 50), memory_after(*((100_000, 500) if on_gpu else (50, 500)))
    finally:
        tracemalloc.stop()
    assert after[0] - before[0] < 200_000
    assert after[1] >= before[1]


@pytest.mark.slow
def test_graphs_that_are_run_and_dropped_leak_nothing(device):
    """Coarser than tracing, which is too slow for 10,000 builds and does not see the driver's memory."""
    on_gpu = device.kind is DeviceKind.GPU
    call = Call(build_for(scaled_chain().lowered(), device), 2)

    def memory_after(executes, graphs):
        """Python's blocks, the process's bytes, which include the driver's, and the card's free bytes."""
        for _ in range(executes):
            call()
        for turn in range(graphs):
            call.executable = build_for(scaled_chain(64 - turn % 50).lowered(), device)
            call()
        sys._clear_type_cache()  # it holds on to names, by chance
        gc.collect()
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
        return np.array([sys.getallocatedblocks(), resident, on_gpu and torch.cuda.mem_get_info()[0]])

    executes, graphs = (100_000, 10_000) if on_gpu else (100, 100)
    before = memory_after(5, 50)
    blocks, resident, free = memory_after(executes, graphs) - before
    assert blocks < graphs // 2 and resident < 8 << 20 and free >= 0, (blocks, resident, free)
