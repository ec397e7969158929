"""Runs a plan with outputs bound over inputs."""

import numpy as np

from hipdnn_core import DeviceKind
from hipdnn_core.graph.layout import reach
from hipdnn_core.runtime import host_memory
from hipdnn_core.testing.memory import Arena, TensorArena


def run_over(executable, inputs, over):
    """The outputs by uid. `over` gives some of their uids an input's uid, and a distance in bytes past its address."""
    graph, device = executable.graph, executable.device
    ordinal = device.ordinal if device.kind is DeviceKind.GPU else -1
    places = {}
    for uid in inputs.keys() & graph.tensors.keys():
        tensor = graph.tensors[uid]
        ends = [distance + graph.tensors[out].nbytes for out, (host, distance) in over.items() if host == uid]
        if ends:
            assert reach(tensor.dims, tensor.strides)[0] == 0
            arena = Arena(max(tensor.nbytes, *ends))
            host_memory.write(arena.host_address, tensor.dtype, tensor.strides, inputs[uid])
        else:
            (arena := TensorArena(tensor, length=np.size(inputs[uid]))).write(inputs[uid])
        places[uid] = arena, 0
    for tensor in graph.outputs:
        host, distance = over.get(tensor.uid, (None, 0))
        places[tensor.uid] = (TensorArena(tensor) if host is None else places[host][0]), distance
    starts = {arena: arena.place(ordinal) for arena in {arena for arena, _ in places.values()}}
    workspace = Arena(executable.plan.workspace_size)
    addresses = {uid: starts[arena] + distance for uid, (arena, distance) in places.items()}
    executable.run(addresses, workspace.place(ordinal), device, 0)
    outputs = {}
    for tensor in graph.outputs:
        arena, distance = places[tensor.uid]
        arena.fetch()
        address = arena.host_address + distance
        outputs[tensor.uid] = host_memory.read(address, tensor.dtype, tensor.dims, tensor.strides).copy()
    return outputs
