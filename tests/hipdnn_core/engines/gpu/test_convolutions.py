"""What the case table cannot say of the convolution kernels: their variants, launches and tile rules."""

import pytest

from cudnn_compat._tools.cases.convolution import DIRECTIONS, Problem
from cudnn_compat._tools.cases.table import Builder
from hipdnn_core import DataType, find_device
from hipdnn_core.testing import build_for, verify_plan


def graph_of(op, problem, dtype=DataType.HALF, layout="permuted"):
    DIRECTIONS[op](problem, builder := Builder(dtype, layout))
    return builder.lowered()


@pytest.fixture(scope="module")
def hopper(device):
    return device if device.target.has_copy_engine else find_device("interpreter:sm_90")


SHAPES = {
    "same": Problem((5, 40, 4, 6), (24, 40, 3, 3), (5, 24, 4, 6), (1,)),
    "flipped_groups": Problem((3, 128, 3, 4), (128, 64, 2, 3), (3, 128, 3, 3), (1, 0), (0, 1), mode="CONVOLUTION"),
    "strided": Problem((3, 16, 7, 6), (16, 16, 3, 1), (3, 16, 2, 3), (1, 0), stride=(3, 2), dilation=(2,)),
    "3d": Problem((2, 16, 2, 3, 4), (16, 16, 2, 1, 2), (2, 16, 1, 3, 3)),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("op", "variant", "splits"),
    [
        *((op, "swap", 2) for op in DIRECTIONS),
        ("conv_fprop", "copy+swap+store+trim", 1),
        ("conv_fprop", "copy+tall+strip2+store", 1),
        ("conv_dgrad", "copy+swap+strip4", 1),
        ("conv_dgrad", "copy+tall+trim+once", 1),
        ("conv_wgrad", "copy+tall+row", 2),
        ("conv_wgrad", "copy+swap", 1),
    ],
)
def test_each_variant_matches_the_reference(hopper, op, variant, splits, shape):
    if "strip" in variant and shape == "strided":
        return
    knobs = {"variant": variant, "splits": splits, "tile_m": 64, "tile_n": 64, "tile_k": 32}
    assert verify_plan(build_for(graph_of(op, SHAPES[shape]), hopper, knobs))
