"""A third party's engine: float32 matrix products on the CPU, a block of rows at a time.

Any program loads it with `HIPDNN_PLUGIN_DIR=examples/engine_plugin.py`. Run as a script, it verifies itself.
"""

import ctypes

import numpy as np

import hipdnn_core as dnn
from hipdnn_core.testing import GraphVerificationHarness

BLOCK_ROWS = dnn.Knob("blocked.rows", "Rows of A in one block.", 64, dnn.IntConstraint(16, 256, step=16))


def view(tensor, addresses):
    memory = (ctypes.c_char * tensor.nbytes).from_address(addresses[tensor.uid])
    return np.ndarray(tensor.dims, np.float32, memory, strides=[4 * step for step in tensor.strides])


class BlockedPlan(dnn.Plan):
    def __init__(self, graph, rows):
        self.node, self.rows = graph.nodes[0], rows

    def execute(self, addresses, workspace, device, stream):
        a, b, c = (view(self.node[port], addresses) for port in "abc")
        for first in range(0, c.shape[-2], self.rows):
            c[..., first : first + self.rows, :] = a[..., first : first + self.rows, :] @ b

    def payload(self):
        return str(self.rows).encode()


class BlockedEngine(dnn.Engine):
    name = "BLOCKED_MATMUL"
    knobs = (BLOCK_ROWS,)
    behavior_notes = frozenset({dnn.BehaviorNote.SUPPORTS_EXECUTION_PLAN_SERIALIZATION})

    def serves(self, device):
        return device.kind is dnn.DeviceKind.CPU

    def candidates(self, graph, device):
        node = graph.nodes[0]
        if len(graph.nodes) > 1 or node.op.name != "matmul" or len(node.inputs) > 2:
            raise node.unsupported("this engine has only a plain matmul on its own")
        for tensor in graph.tensors.values():
            if tensor.dtype != dnn.DataType.FLOAT or tensor.is_virtual or tensor.is_scalar or tensor.reordering:
                raise node.unsupported(f"{tensor} is not plain float32 data")
            if min(tensor.strides) < 0 or not tensor.volume:
                raise node.unsupported(f"{tensor} is empty or has a negative stride")
        return [dnn.Candidate(f"rows{rows}", {BLOCK_ROWS.knob_id: rows}) for rows in (64, 256)]

    def build(self, graph, device, knobs):
        return BlockedPlan(graph, knobs.get(BLOCK_ROWS.knob_id, BLOCK_ROWS.default_value))

    def load(self, graph, device, payload):
        return BlockedPlan(graph, int(payload))


ENGINES = [BlockedEngine()]

if __name__ == "__main__":
    dnn.set_engine_plugin_paths([__file__], dnn.PluginLoadingMode.ABSOLUTE).raise_if_bad()
    graph = dnn.Graph().set_io_data_type(dnn.DataType.FLOAT).set_compute_data_type(dnn.DataType.FLOAT)
    a = dnn.TensorAttributes().set_name("A").set_dim([3, 100, 40]).set_stride([4000, 40, 1])
    b = dnn.TensorAttributes().set_name("B").set_dim([1, 40, 24]).set_stride([960, 1, 40])
    c = graph.matmul(a, b, dnn.MatmulAttributes()).set_output(True)

    harness, name = GraphVerificationHarness(dnn.create_handle(device="cpu")), dnn.Out()
    harness.register_validator(c, 1e-5)
    harness.verify_graph(graph)
    harness.execute_graph_with_knobs(graph, [dnn.KnobSetting(BLOCK_ROWS.knob_id, 32)])
    graph.get_plan_name(name).raise_if_bad()
    print(f"{name.value} matches the reference engine")
