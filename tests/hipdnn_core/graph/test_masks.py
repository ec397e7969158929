"""The bytes of BOOLEAN tensors beside a norm, checked against NumPy's own bit packing."""

import numpy as np
import pytest

import cudnn_compat as cudnn

pytestmark = pytest.mark.usefixtures("on_cpu")

TYPES = cudnn.data_type
X = np.random.default_rng(0).standard_normal((5, 24)).astype(np.float32)
ONES, ZERO = np.ones((1, 24), np.float32), np.zeros((1, 1), np.float32)


def new_graph():
    return cudnn.pygraph(io_data_type=TYPES.FLOAT, intermediate_data_type=TYPES.FLOAT, compute_data_type=TYPES.FLOAT)


def run(graph, buffers):
    graph.build([cudnn.heur_mode.A])
    graph.execute(buffers, np.empty(graph.get_workspace_size(), np.uint8))


def stored(mask, packed):
    return np.packbits(mask, bitorder="little") if packed else mask.astype(np.uint8).ravel()


@pytest.mark.parametrize(
    ("data_type", "relu", "packed"),
    [(TYPES.BOOLEAN, True, True), (TYPES.BOOLEAN, False, False), (TYPES.BYTE_BOOLEAN, True, False)],
)
def test_written_mask(data_type, relu, packed):
    graph = new_graph()
    x, scale, zero = map(graph.tensor_like, (X, ONES, ZERO))
    y, _ = graph.rmsnorm(cudnn.norm_forward_phase.INFERENCE, x, scale, epsilon=zero)
    mask = graph.cmp_gt(graph.relu(y) if relu else y, zero).set_output(True).set_data_type(data_type)
    want = stored(X > 0, packed)
    got = np.full_like(want, 0xFF)
    run(graph, {x: X, scale: ONES, zero: ZERO, mask: got})
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize(("data_type", "packed"), [(TYPES.BOOLEAN, True), (TYPES.BYTE_BOOLEAN, False)])
def test_read_mask(data_type, packed):
    graph, inverse = new_graph(), np.ones((5, 1), np.float32)
    x, scale, saved = map(graph.tensor_like, (X, ONES, inverse))
    mask = graph.tensor(X.shape, (24, 1), data_type)
    _, _, dbias = graph.rmsnorm_backward(graph.mul(x, mask), x, scale, saved, True)
    got = np.full_like(ONES, np.nan)
    run(graph, {x: X, scale: ONES, saved: inverse, mask: stored(X > 0, packed), dbias.set_output(True): got})
    np.testing.assert_allclose(got[0], X.clip(0).sum(0), rtol=1e-6)
