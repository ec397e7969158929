"""The keywords that 1.35 adds to `block_scale_quantize`."""

import ml_dtypes
import numpy as np
import pytest

import cudnn_compat as cudnn
from tests.cudnn_compat.face_graphs import new_graph, normal

TYPES, E4M3, FP4 = cudnn.data_type, ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn


def nvfp4(graph, x, **keywords):
    y, scale = graph.block_scale_quantize(x, block_size=16, **keywords)
    return y.set_data_type(TYPES.FP4_E2M1), scale.set_data_type(TYPES.FP8_E4M3)


def test_a_global_scale_gives_nvfp4s_two_levels(run):
    array, factor, graph = normal(1, 8, 64) / 1000, np.float32([[[2**19]]]), new_graph()
    x, global_scale = graph.tensor(array.shape), graph.tensor([1, 1, 1])
    y, scales = run(graph, {x: array, global_scale: factor}, *nvfp4(graph, x, global_scale=global_scale))
    want = (abs(array).reshape(1, 8, 4, 16).max(3) * factor / 6).astype(E4M3)
    np.testing.assert_array_equal(scales, want)
    np.testing.assert_array_equal(y, (array * factor / want.astype(np.float32).repeat(16, 2)).astype(FP4))


def grouped(rows, offsets):
    graph = new_graph()
    x, starts = graph.tensor([1, rows, 96]), graph.tensor([len(offsets), 1, 1], data_type=TYPES.INT32)
    y, scale = nvfp4(graph, x, group_offset=starts)
    scale.set_reordering_type(cudnn.tensor_reordering.F8_128x4)
    return graph, {x: normal(1, rows, 96), starts: np.int32(offsets).reshape(-1, 1, 1)}, y, scale


def test_the_scales_of_each_group_start_on_a_new_tile(run):
    plain = new_graph()
    x = plain.tensor([1, 200, 96])
    want_y, want_scales = run(plain, {x: normal(1, 200, 96)}, *nvfp4(plain, x))
    y, scales = run(*grouped(200, [0, 5, 5, 140]))
    np.testing.assert_array_equal(y, want_y)
    assert scales.shape == (1, 640, 8)
    want = np.zeros(scales.size, E4M3)
    r, c = np.ix_(np.r_[0:5, 128 : 128 + 135, 384 : 384 + 60], range(6))
    want[r // 128 * 128 * 8 + c // 4 * 512 + r % 32 * 16 + r % 128 // 32 * 4 + c % 4] = want_scales[0]
    np.testing.assert_array_equal(scales.ravel(), want)


def test_grouped_scales_need_room_for_the_padding():
    graph, _, _, scale = grouped(200, [0, 5, 5, 140])
    scale.set_dim([1, 256, 8])
    with pytest.raises(ValueError, match="needs at least 512 rows"):
        graph.validate()
