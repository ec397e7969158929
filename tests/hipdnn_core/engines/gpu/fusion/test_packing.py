import numpy as np
import pytest

from hipdnn_core import DataType
from hipdnn_core.engines.gpu.engine import GpuEngine
from hipdnn_core.program.plans import offered_plans
from hipdnn_core.testing import run_plan
from hipdnn_core.testing.cases import Builder


@pytest.mark.parametrize(
    ("dims", "strides", "owns_its_bytes"),
    [
        ((3, 5, 64), (320, 64, 1), True),
        ((2, 4, 7), (28, 7, 1), True),
        ((3, 40, 7), (400, 1, 48), True),
        ((3, 5, 7), (35, 7, 1), False),
        ((3, 5, 8), (45, 9, 1), False),
        ((3, 5, 8), (80, 16, 2), False),
    ],
)
@pytest.mark.parametrize("bits", [1, 4])
def test_only_shared_bytes_are_written_atomically(bits, dims, strides, owns_its_bytes, device):
    c = Builder(DataType.INT8 if bits == 4 else DataType.BOOLEAN, "packed")
    uid = c.output(c.graph.identity(c.input(dims)), dims, DataType.INT4 if bits == 4 else None, strides).get_uid()
    graph = c.lowered()
    graph.tensors[uid].is_bit_packed = bits == 1
    built = offered_plans(graph, device, [GpuEngine()])[0].build(graph, device)  # lowering again would unpack it
    assert len(built.plan.explain()) == (2 if owns_its_bytes else 1)
    np.testing.assert_array_equal(run_plan(built, c.inputs)[uid].astype(np.int8), c.inputs[1])
