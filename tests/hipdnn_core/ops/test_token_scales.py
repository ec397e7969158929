import numpy as np
import pytest

from hipdnn_core import DataType, GraphError, TensorReordering, find_device
from hipdnn_core.testing import build_for
from hipdnn_core.testing.cases import Builder

K, N, BLOCK = 128, 8, 16
E4M3 = DataType.FP8_E4M3


def tiled(scales):
    """One matrix in the F8_128x4 order, by the formula."""
    rows, columns = scales.shape
    blob = np.zeros(-(-rows // 128) * 128 * columns, scales.dtype)
    r, c = np.indices(scales.shape)
    blob[r // 128 * 128 * columns + c // 4 * 512 + r % 32 * 16 + r % 128 // 32 * 4 + c % 4] = scales
    return blob


def declared(tokens, scale_rows, starts):
    c = Builder(DataType.HALF, "packed")
    token, scales = c.input((1, tokens, K), E4M3), c.input((1, scale_rows, K // BLOCK), E4M3)
    values = c.graph.block_scale_dequantize(token, scales.set_reordering_type(TensorReordering.F8_128x4), [1, BLOCK])
    offsets = c.input((len(starts), 1, 1), DataType.INT32, np.reshape(starts, (-1, 1, 1)))
    c.output(c.graph.moe_grouped_matmul(values, c.input((len(starts), K, N)), offsets), (1, tokens, N), DataType.FLOAT)
    return c


def run(c, blob, device):
    """The inputs were declared in the order tokens, scales, offsets, weights."""
    xp = np if device.ordinal < 0 else __import__("cupy")
    (output,), executable = c.precisions, build_for(c.lowered(), device)
    arrays = c.inputs | {list(c.inputs)[1]: blob}
    pack = {uid: xp.asarray(array.view(np.uint8)) for uid, array in arrays.items()}
    pack[output] = xp.full(executable.graph.tensors[output].dims, np.nan, np.float32)
    executable.run(pack, xp.empty(executable.plan.workspace_size + 1, np.uint8), device, 0)
    return pack[output][0] if xp is np else pack[output][0].get()


@pytest.mark.parametrize("engine", ["reference", "kernels"])
@pytest.mark.parametrize(
    ("tokens", "scale_rows", "starts", "by_groups"),
    [
        (256, 256, [0, 100, 100, 130], True),  # only the buffer's size tells
        (300, 300, [0, 100, 220], True),
        (300, 640, [0, 1, 150], True),
        (256, 256, [0, 100, 100, 130], False),
        (300, 384, [0, 100, 220], False),
    ],
)
def test_scales_are_read_as_they_were_tiled(tokens, scale_rows, starts, by_groups, engine, device):
    c = declared(tokens, scale_rows, starts)
    token, _, _, weights = (array.astype(np.float64) for array in c.inputs.values())
    scales = c.random.integers(1, 16, (tokens, K // BLOCK)).astype(E4M3.numpy)
    blob = np.concatenate([tiled(part) for part in np.split(scales, starts[1:] if by_groups else [])])
    blob = np.resize(blob, max(blob.size, scale_rows * K // BLOCK))
    groups = np.split(token[0] * scales.astype(np.float64).repeat(BLOCK, 1), starts[1:])
    expected = np.concatenate([rows @ weight for rows, weight in zip(groups, weights)])
    got = run(c, blob, device if engine == "kernels" else find_device("cpu"))
    np.testing.assert_allclose(got, expected, atol=1e-5 * np.abs(expected).max())


def test_the_reference_engine_reads_nothing_beyond_a_buffer():
    with pytest.raises(GraphError, match="bytes"):
        run(declared(300, 300, [0, 1, 150]), np.zeros(384 * K // BLOCK, np.uint8), find_device("cpu"))


def test_other_scales_need_whole_tiles():
    c = Builder(DataType.HALF, "packed")
    scales = c.input((1, 300, 4), E4M3).set_reordering_type(TensorReordering.F8_128x4)
    c.output(c.graph.block_scale_dequantize(c.input((1, 300, 64), E4M3), scales, [1, BLOCK]), (1, 300, 64))
    with pytest.raises(GraphError, match=r"\[1, 384, 4\] in the F8_128x4 order"):
        build_for(c.lowered(), find_device("cpu"))
