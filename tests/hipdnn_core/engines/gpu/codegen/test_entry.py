"""A launch is checked against its kernel's signature."""

import pytest

from hipdnn_core.engines.gpu.codegen.entry import Entry
from hipdnn_core.engines.gpu.ir.launch import Config, Launch, Record

KERNEL = "pointwise.kernels.pointwise"
RIGHT = {"y": None, "rows": 1, "columns": 1, "BM": 1, "BN": 1, "ONE_ROW": True, "WIDE": False}


def text_of(kernel, arguments):
    return Entry(Launch(kernel, 1, Config(), arguments)).source.text


def test_an_absent_function_is_passed_as_none():
    assert "y=0, Y=None" in text_of(KERNEL, RIGHT)


@pytest.mark.parametrize(
    ("kernel", "arguments", "message"),
    [
        (KERNEL, RIGHT | {"colums": 1}, "has no parameter colums"),
        (KERNEL, {name: value for name, value in RIGHT.items() if name != "BN"}, "is given no BN"),
        (KERNEL, RIGHT | {"rows": Record("resample.kernels.Axis", {"places": 1, "widow": 2})}, "no parameter widow"),
        ("pointwise.kernels.pointless", RIGHT, "defines no pointless"),
    ],
)
def test_a_launch_that_does_not_match_is_an_error(kernel, arguments, message):
    with pytest.raises(TypeError, match=message):
        text_of(kernel, arguments)
