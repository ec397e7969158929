"""Results that are whole numbers must come out whole, or a floor after them is one too low."""

import numpy as np
import pytest

from hipdnn_core import DataType, ReductionMode
from hipdnn_core.testing import build_for, run_plan
from hipdnn_core.testing.cases import Builder


def floored(c, result, dims, device):
    uid = c.output(c.graph.floor(result), dims).uid
    return run_plan(build_for(c.lowered(), device), c.inputs)[uid]


def test_the_floor_of_a_quotient(on_each_engine):
    count = 4096 if on_each_engine.ordinal >= 0 else 256
    c, i, d = Builder(DataType.FLOAT, "packed"), np.arange(count)[None], np.arange(1, 257)[:, None]
    quotient = c.graph.div(c.input(i.shape, values=i), c.input(d.shape, values=d))
    np.testing.assert_array_equal(floored(c, quotient, (256, count), on_each_engine), i // d)


def test_a_block_mask_in_attention(on_each_engine):
    """Query i sees the keys of its own block of 41, and V holds each key's block."""
    c, blocks = Builder(DataType.HALF, "packed"), np.arange(123) // 41
    size, hidden = c.scalar(41), c.scalar(-np.inf)

    def own_block(g, score):
        row, column = (g.floor(g.div(g.gen_index(score, axis=axis), size)) for axis in (2, 3))
        return g.binary_select(score, hidden, g.cmp_eq(row, column))

    dims = (1, 1, 123, 16)
    q, v = c.input(dims, values=np.zeros(dims)), c.input(dims, values=np.broadcast_to(blocks[:, None], dims))
    uid = c.output(c.graph.sdpa(q, q, v, score_mod=own_block)[0], dims).uid
    got = run_plan(build_for(c.lowered(), on_each_engine), c.inputs)[uid]
    np.testing.assert_array_equal(got, c.inputs[v.uid])


def test_the_floor_of_a_root(on_each_engine):
    c, n = Builder(DataType.FLOAT, "packed"), np.arange(4096)
    np.testing.assert_array_equal(floored(c, c.graph.sqrt(c.input(n.shape, values=n * n)), n.shape, on_each_engine), n)


def test_a_reciprocal_is_correctly_rounded(on_each_engine):
    c, n = Builder(DataType.FLOAT, "packed"), np.arange(1, 4096, dtype=np.float32)
    uid = c.output(c.graph.reciprocal(c.input(n.shape, values=n)), n.shape).uid
    np.testing.assert_array_equal(run_plan(build_for(c.lowered(), on_each_engine), c.inputs)[uid], 1 / n)


@pytest.mark.parametrize("count", [41, 47])
def test_the_floor_of_an_average(on_each_engine, count):
    c, n = Builder(DataType.FLOAT, "packed"), np.arange(64)[:, None]
    mean = c.graph.reduction(c.input((64, count), values=n.repeat(count, 1)), ReductionMode.AVG).set_dim((64, 1))
    np.testing.assert_array_equal(floored(c, mean, (64, 1), on_each_engine), n)
