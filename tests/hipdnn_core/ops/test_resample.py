import pytest

from hipdnn_core import DataType, GraphError, PaddingMode, ResampleMode
from hipdnn_core.testing.cases import Builder

POOL = {"resample_mode": ResampleMode.MAXPOOL, "window": [2, 3], "stride": [4, 5]}
POOL |= {"pre_padding": [2, 3], "post_padding": [4, 5]}


def test_results_default_to_channels_last():
    c = Builder(DataType.HALF, "packed")
    made = c.graph.node("resample", outputs=["index"], x=c.input((2, 3, 56, 56)), **POOL)
    c.lowered()
    assert {(t.dims, t.strides) for t in made.values()} == {((2, 3, 16, 13), (624, 1, 39, 3))}
    assert made["index"].dtype == DataType.INT32


@pytest.mark.parametrize(
    ("changes", "index", "message"),
    [
        ({"resample_mode": ResampleMode.NOT_SET}, None, "resample_mode is not set"),
        ({"window": [2, 30]}, None, "window 30 exceeds 28"),
        ({"stride_denominator": [3, 1]}, None, r"whole stride, not \[4/3, 5\]"),
        ({"resample_mode": ResampleMode.BILINEAR}, None, "window of BILINEAR must be 2, not 3"),
        ({"resample_mode": ResampleMode.NEAREST, "padding_mode": PaddingMode.NEG_INF_PAD}, None, "NEG_INF_PAD"),
        ({"generate_index": True}, None, "generate_index is set"),
        ({"resample_mode": ResampleMode.AVGPOOL_INCLUDE_PADDING}, DataType.INT8, "only MAXPOOL has an index"),
        ({"window": [12, 12]}, DataType.INT8, "cannot tell 144 places apart"),
        ({}, DataType.HALF, "must be INT8, UINT8, INT32 or INT64"),
    ],
)
def test_a_bad_node_is_refused_with_its_numbers(changes, index, message):
    c = Builder(DataType.HALF, "packed")
    made = c.graph.node("resample", outputs=["index"] * bool(index), x=c.input((1, 2, 20, 20)), **(POOL | changes))
    if index:
        made["index"].set_output(True).set_data_type(index)
    with pytest.raises(GraphError, match=message):
        c.lowered()


def test_the_gradient_of_a_maximum_needs_the_index():
    c = Builder(DataType.HALF, "packed")
    c.output(c.graph.node("resample_backward", dy=c.input((2, 3, 16, 13)), **POOL)["dx"], (2, 3, 56, 56))
    with pytest.raises(GraphError, match="needs the index"):
        c.lowered()
