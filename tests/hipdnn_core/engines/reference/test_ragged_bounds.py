import numpy as np
import pytest

import cudnn_compat as cudnn
from tests.cudnn_compat.face_graphs import new_graph

TOKEN = 16


def attend(o, inputs=(0, 8, 16), outputs=(0, 8, 16), lengths=(8, 8), as_address=False):
    """Two sequences of at most 8 tokens. Offsets count tokens here."""
    graph = new_graph()
    dims, strides = [2, 2, 8, 8], [8 * TOKEN, 8, TOKEN, 1]
    first, second, counts = (graph.tensor([n, 1, 1, 1], data_type=cudnn.data_type.INT64) for n in (3, 3, 2))
    q = graph.tensor(dims, strides, name="q").set_ragged_offset(first)
    result, _ = graph.sdpa(q, q, q, generate_stats=False, use_padding_mask=True, seq_len_q=counts, seq_len_kv=counts)
    result.set_output(True).set_name("o").set_dim(dims).set_stride(strides).set_ragged_offset(second)
    graph.build()
    data = np.ones(16 * TOKEN, np.float32)
    pack = {first: np.array(inputs) * TOKEN, second: np.array(outputs) * TOKEN, counts: np.array(lengths)}
    graph.execute(pack | {q: data.ctypes.data if as_address else data, result: o}, None)


@pytest.mark.parametrize(
    ("size", "changes", "words"),
    [
        (32, {}, "'o'.* need its bytes 0 to 512, but it has 128 bytes"),
        (255, {}, "'o'.* need its bytes 512 to 1024, but it has 1020 bytes"),
        (256, {"outputs": (0, 2**26, 2**26 + 8)}, "'o'.* but it has 1024 bytes"),
        (256, {"outputs": (-8, 0, 8)}, "'o'.* need its bytes -512 to 0"),
        (256, {"inputs": (0, 2**26, 2**26 + 8)}, "'q'.* but it has 1024 bytes"),
        (256, {"inputs": (0, 2**50, 2**50 + 8), "as_address": True}, "'q'.* not the host's memory"),
        (256, {"outputs": (0, 5, 13)}, "sequence 0 of tensor 'o'.* length 8, but .* room for 5"),
        (256, {"inputs": (0, 8, 11)}, "sequence 1 of tensor 'q'.* length 8, but .* room for 3"),
    ],
)
def test_what_lies_outside_is_refused_and_nothing_is_written(on_cpu, size, changes, words):
    memory = np.full(1024, np.nan, np.float32)
    with pytest.raises(ValueError, match=words):
        attend(memory[256:][:size], **changes)
    assert np.isnan(memory).all()


def test_a_buffer_need_only_hold_the_tokens_that_exist(on_cpu):
    o = np.full(5 * TOKEN, np.nan, np.float32)
    attend(o, inputs=(0, 0, 0), outputs=(0, 5, 5), lengths=(5, 0))
    np.testing.assert_allclose(o, 1, rtol=1e-6)
