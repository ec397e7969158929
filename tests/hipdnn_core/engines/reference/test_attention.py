import tracemalloc

import numpy as np
import pytest

from hipdnn_core import DataType, find_device
from hipdnn_core.testing import build_for, run_plan
from hipdnn_core.testing.cases import CASES, LAYOUTS, Builder
from hipdnn_core.testing.cases.attention import RECIPES
from hipdnn_core.testing.cases.attention_recipe import Recipe
from tests.attention_oracle import assert_near, random_recipe, torch_results


def run(c):
    return run_plan(build_for(c.lowered(), find_device("cpu")), c.inputs)


def check(recipe, dtype, layout):
    declared = recipe.declare(Builder(dtype, layout))
    got = run(declared.c)
    declared.c.check(got, torch_results(declared, got))


@pytest.mark.parametrize("name", RECIPES)
def test_rows_agree_with_torch(name):
    for turn, dtype in enumerate(CASES[name].types):
        check(RECIPES[name], dtype, LAYOUTS[turn])


@pytest.mark.parametrize("seed", range(150))
def test_random_options_agree_with_torch(seed):
    declared = random_recipe(np.random.default_rng(seed)).declare(Builder(DataType.DOUBLE, LAYOUTS[seed % 3]))
    got = run(declared.c)
    assert_near(got, torch_results(declared, got), 1e-11)


@pytest.mark.parametrize("backward", [False, True])
def test_several_blocks_of_rows_agree_with_torch(backward):
    band = {"left": 900, "right": 5, "bottom_right": True}
    recipe = Recipe(backward, batch=1, queries=1100, keys=1200, bias=(1, 1, 1, 1200), score_mod=True, **band)
    check(recipe, DataType.FLOAT, "packed")


def test_the_score_matrix_is_never_held():
    c = Builder(DataType.HALF, "packed")
    Recipe(batch=1, heads=(1, 1, 1), queries=8192, keys=8192, depth=(8, 8)).declare(c)
    tracemalloc.start()
    run(c)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8192 * 8192
