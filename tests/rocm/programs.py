"""Programs that `test_stand_in.py` runs under the alias, each in a process with the stand-in's GPUs."""

import sys
import threading
from pathlib import Path

import cudnn
import cupy
import numpy as np
import pytest

from tests.rocm import stand_in_gpu as gpu

HALF, FLOAT = cudnn.data_type.HALF, cudnn.data_type.FLOAT
ROWS, DEPTH, COLUMNS = 70, 64, 48


def declared(handle=None):
    graph = cudnn.pygraph(io_data_type=HALF, intermediate_data_type=FLOAT, compute_data_type=FLOAT, handle=handle)
    a = graph.tensor([1, ROWS, DEPTH], [ROWS * DEPTH, DEPTH, 1], uid=1)
    b = graph.tensor([1, DEPTH, COLUMNS], [DEPTH * COLUMNS, COLUMNS, 1], uid=2)
    factor = graph.tensor([1, 1, 1], [1, 1, 1], FLOAT, is_pass_by_value=True, uid=3)
    graph.mul(graph.matmul(a, b), factor).set_output(True).set_uid(4)
    return graph


def built(handle=None):
    graph = declared(handle)
    graph.build([cudnn.heur_mode.A])
    return graph


def buffers():
    random = np.random.default_rng(0)
    a, b = (random.integers(-3, 4, dims).astype(np.float16) for dims in ((1, ROWS, DEPTH), (1, DEPTH, COLUMNS)))
    out = np.full((1, ROWS, COLUMNS), np.nan, np.float16)
    return {1: cupy.asarray(a), 2: cupy.asarray(b), 3: np.full((1, 1, 1), 1.5, np.float32), 4: cupy.asarray(out)}


def execute(graph, handle=None):
    pack = buffers()
    graph.execute(pack, cupy.empty(graph.get_workspace_size(), np.uint8), handle=handle)
    return pack, gpu.launches.pop()


def launch():
    """The bytes that HIP would copy for each argument go to the interpreter, so a wrong one gives a wrong product."""
    from hipdnn_core.engines.gpu.backend import compiler, interpreter
    from hipdnn_core.engines.gpu.backend.build import build_kernels
    from hipdnn_core.engines.gpu.engine import plan_steps

    handle, stream = cudnn.create_handle(), cupy.cuda.Stream()
    cudnn.set_stream(handle=handle, stream=stream.ptr)
    graph = built(handle)
    pack, seen = execute(graph, handle)
    assert (seen.device, seen.kernel.arch, seen.stream) == (0, gpu.cards[0].arch.partition(":")[0], stream.ptr)

    program = graph._program
    (kernel,) = build_kernels(plan_steps(program.graph, program.device, {}), program.device, {})
    tiles, facts = kernel.launch.config, compiler.compiled(kernel.entry.source, program.device.target).metadata
    assert seen.grid == (-(-ROWS // tiles.m) * -(-COLUMNS // tiles.n), 1, 1)
    assert (seen.block, seen.lds) == ((facts.num_warps * gpu.cards[0].wave_size, 1, 1), facts.shared)
    assert seen.arguments[-2:] == [bytes(8)] * 2
    interpreter.interpret(kernel.entry.source, seen.grid, (int.from_bytes(each, "little") for each in seen.arguments))
    np.testing.assert_array_equal(pack[4].get(), pack[1].get() @ pack[2].get() * 1.5)

    workspace = cupy.empty(graph.get_workspace_size(), np.uint8)
    before = gpu.counter("allocations"), gpu.counter("waits"), len(gpu.modules)
    graph.execute(pack, workspace, handle=handle)
    assert (gpu.counter("allocations"), gpu.counter("waits"), len(gpu.modules)) == before
    assert [again.arguments for again in gpu.launches] == [seen.arguments]


def two_devices():
    handles = []
    for ordinal in (0, 1, 2):
        with cupy.cuda.Device(ordinal):
            handles.append(cudnn.create_handle())
    graphs = [built(handle) for handle in handles[:2]]
    for graph, ordinal, arch in [(graphs[1], 1, "gfx1201"), (graphs[0], 0, "gfx942"), (graphs[0], 2, "gfx942")]:
        graph.execute({1: 0x1000, 2: 0x2000, 3: buffers()[3], 4: 0x4000}, 0, handle=handles[ordinal])
        seen = gpu.launches.pop()
        assert (seen.device, seen.kernel.arch, cupy.cuda.runtime.getDevice()) == (ordinal, arch, 0)
    with pytest.raises(Exception, match=r"gfx942.*gfx1201|gfx1201.*gfx942"):
        graphs[0].execute({1: 0x1000, 2: 0x2000, 3: buffers()[3], 4: 0x4000}, 0, handle=handles[1])
    thread = threading.Thread(
        target=graphs[1].execute, args=({1: 16, 2: 16, 3: buffers()[3], 4: 0x4000}, 0, handles[1])
    )
    thread.start()
    thread.join()
    assert [seen.device for seen in gpu.launches] == [1]


def errors():
    gpu.planted_errors["load"] = gpu.NO_BINARY
    with pytest.raises(RuntimeError, match=r"driver failed while loading the kernel .*hipErrorNoBinaryForGpu") as error:
        built()
    assert "cupy" not in type(error.value).__module__
    gpu.planted_errors = {"launch": gpu.LAUNCH_FAILURE}
    graph = built()
    with pytest.raises(RuntimeError, match=r"driver failed while launching .*hipErrorLaunchFailure") as error:
        execute(graph)
    assert "cupy" not in type(error.value).__module__
    gpu.planted_errors = {}
    execute(graph)


def store():
    graph = declared()
    graph.validate()
    Path("graph").write_bytes(bytes(graph.serialize()))


def load():
    handle = cudnn.create_handle()
    graph = cudnn.pygraph(handle=handle)
    graph.deserialize(handle, Path("plan").read_bytes())
    print(execute(graph, handle)[1].kernel.arch)


def load_without_triton():
    sys.modules["triton"] = None
    try:
        load()
    except cudnn.cudnnGraphNotSupportedError as error:
        print(error)


def tune():
    from cudnn_compat._tools.cli import main

    warps = int(sys.argv[2])
    gpu.milliseconds = lambda seen: 0.005 if seen.block[0] == 64 * warps else 0.01
    built()
    sys.exit(main(["tune", *map(str, Path("logged").iterdir())]))


def bench():
    from cudnn_compat._tools.cli import main

    gpu.milliseconds = lambda seen: seen.block[0] / 64_000
    store()
    sys.exit(main(["bench", "graph", "missing", "--knobs", "warps=2", "--knobs", "warps=8"]))


def first_plan():
    graph = built()
    print(graph.get_plan_name_at_index(0), execute(graph)[1].block[0])


globals()[sys.argv[1]]()
