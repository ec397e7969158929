"""The tolerances find small outputs that are wrong, and leave a kernel free to round where it may."""

import numpy as np
import pytest

from hipdnn_core import DataType
from hipdnn_core.checking.comparison import TOLERANCES
from hipdnn_core.testing import Mismatch, assert_close, build_reference, run_plan
from hipdnn_core.testing.cases import Builder
from hipdnn_core.testing.cases.attention_recipe import Recipe
from tests.attention_oracle import assert_near


@pytest.mark.parametrize("factor", [0, 1.1])
@pytest.mark.parametrize("size", [1e-3, 1, 1e3])
def test_an_error_of_a_tenth_is_found_at_any_size(size, factor):
    want = size * np.random.default_rng(0).standard_normal((4, 50))
    assert_near({1: want * 1.001}, {1: want}, TOLERANCES[DataType.BFLOAT16])
    with pytest.raises(AssertionError, match="output 1"):
        assert_near({1: want * factor}, {1: want}, TOLERANCES[DataType.BFLOAT16])


def test_a_large_row_does_not_excuse_a_distant_small_one():
    want = np.ones((200, 64))
    want[0], want[0, 5] = 50, 0
    got = want.copy()
    got[0, 5] = 0.2
    assert_close(got, want, DataType.BFLOAT16, is_local=True)
    got[100, 5] += 0.2
    with pytest.raises(Mismatch, match=r"wrong in 1 of 12800 elements; at \(100, 5\)"):
        assert_close(got, want, DataType.BFLOAT16, is_local=True)


def test_the_worst_element_is_named():
    with pytest.raises(Mismatch, match=r"wrong in 2 of 3 elements; at \(2,\) it is 9.0, not 1.0"):
        assert_close(np.array([2.0, 1, 9]), np.ones(3), DataType.FLOAT)


def test_the_reference_rounds_only_the_results_of_attention_backward():
    recipe = Recipe(backward=True, right=0)
    narrow = recipe.declare(Builder(DataType.BFLOAT16, "packed"))
    wide = recipe.declare(Builder(DataType.FLOAT, "packed"))
    wide.c.inputs = {uid: values.astype(np.float32) for uid, values in narrow.c.inputs.items()}
    got, exact = (run_plan(build_reference(each.c.lowered()), each.c.inputs) for each in (narrow, wide))
    for uid, values in exact.items():
        np.testing.assert_array_equal(got[uid], values.astype(got[uid].dtype))
