"""Attention's warp-specialized kernels. Gluon has no interpreter, so without a Hopper GPU they are only compiled."""

from dataclasses import replace

import pytest

from hipdnn_core import DataType, Device, DeviceKind, find_target
from hipdnn_core.checking.comparison import TOLERANCES
from hipdnn_core.testing import build_for, build_reference, run_plan
from hipdnn_core.testing.cases import Builder
from hipdnn_core.testing.cases.attention_recipe import Recipe
from tests.attention_oracle import assert_near

BASE = Recipe(heads=(4, 2, 2), queries=300, keys=540, depth=(96, 96), scale=0.125)
LENGTHS = (300, 0, 131), (70, 540, 259)
RECIPES = {
    "causal": replace(BASE, depth=(128, 128), right=0, bottom_right=True),
    "ragged": replace(BASE, batch=3, lengths=LENGTHS, ragged=True, right=0),
    "window_sink": replace(BASE, queries=520, keys=300, left=100, right=3, sink=True),
    "padded": replace(BASE, batch=3, lengths=LENGTHS, right=0, bottom_right=True, depth=(80, 80)),
    "score_mod": replace(BASE, score_mod=True, alibi=True, scale_from="host"),
    "three_consumers": replace(BASE, queries=380, depth=(72, 72)),
    "unequal_head_dims": replace(BASE, depth=(192, 128), scale=0.0625),
    "wide_heads": replace(BASE, depth=(256, 256), scale=0.0625, right=0),
}


def with_few_units(device):
    """Then a small problem fills the card, and each persistent program takes several tiles."""
    return replace(device, target=device.target.sized(5, device.target.shared_memory))


def built(name, backward, device, dtype=DataType.BFLOAT16, **knobs):
    c = Builder(dtype, "packed")
    replace(RECIPES[name], backward=backward).declare(c)
    executable = build_for(c.lowered(), with_few_units(device), {"kernel_cfg": 0, **knobs})
    kernels = [step.kernel for step in executable.plan.explain() if "dsink" not in step.kernel]
    return c, executable, ["gluon" in kernel for kernel in kernels]


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("name", RECIPES)
def test_matches_the_reference(name, backward, device):
    if not (device.kind is DeviceKind.GPU and device.target.has_tma):
        pytest.skip("needs a Hopper GPU")
    c, executable, are_gluon = built(name, backward, device, DataType.HALF if len(name) % 2 else DataType.BFLOAT16)
    assert all(are_gluon)
    got, want = run_plan(executable, c.inputs), run_plan(build_reference(c.lowered()), c.inputs)
    # The weights' rounding follows the size of a row, and the first rows under a causal mask are far above the rest.
    for uid, precision in c.precisions.items():
        assert_near(got, {uid: want[uid]}, TOLERANCES[precision])


@pytest.mark.slow
@pytest.mark.parametrize(("name", "backward"), [("ragged", False), ("causal", True)])
def test_compiles(name, backward):
    assert all(built(name, backward, Device(DeviceKind.GPU, find_target("sm_90")))[2])


def test_the_interpreter_takes_the_portable_kernel():
    assert not any(built("causal", False, Device(DeviceKind.INTERPRETER, find_target("sm_90")))[2])
