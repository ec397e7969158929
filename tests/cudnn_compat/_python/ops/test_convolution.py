import numpy as np
import pytest

import cudnn_compat as cudnn

CONVOLUTION = cudnn.convolution_mode.CONVOLUTION
ONES = {"padding": [0, 0], "stride": [1, 1], "dilation": [1, 1]}


def graph_with(*shapes):
    graph = cudnn.pygraph(io_data_type=cudnn.data_type.HALF, compute_data_type=cudnn.data_type.FLOAT)
    return graph, *(graph.tensor(dims, np.empty(dims, np.uint8).strides) for dims in shapes)


def key_of(method, *args, **keywords):
    graph, a, b = graph_with((1, 4, 9, 9), (6, 4, 3, 3))
    getattr(graph, method)(a, b, *args, **keywords)
    return graph.key()


@pytest.mark.parametrize("method", ["conv_fprop", "conv_dgrad", "conv_wgrad"])
def test_both_overloads_take_any_split_into_positions_and_keywords(method):
    tail = {"stride": [2, 3], "dilation": [1, 2], "convolution_mode": CONVOLUTION}
    tail |= {"compute_data_type": cudnn.data_type.FLOAT, "name": "conv"}
    keys = set()
    for arguments in ({"padding": [1, 0], **tail}, {"pre_padding": [1, 0], "post_padding": [1, 0], **tail}):
        items = list(arguments.items())
        keys |= {key_of(method, *dict(items[:n]).values(), **dict(items[n:])) for n in range(len(items) + 1)}
    assert len(keys) == 1
    assert key_of(method, [1, 0], [0, 1], *tail.values()) not in keys


@pytest.mark.parametrize("extra", ["groups", "post_padding"])
def test_a_keyword_of_neither_overload_is_named(extra):
    with pytest.raises(TypeError, match=extra):
        key_of("conv_fprop", **ONES, **{extra: [1, 1]})


def test_results_default_to_channels_last():
    graph, x, w = graph_with((2, 4, 9, 8), (6, 2, 3, 3))
    y = graph.conv_fprop(x, w, [1, 0], [2, 1], [1, 2])
    dx = graph.conv_dgrad(y, w, [1, 0], [2, 1], [1, 2]).set_dim(x.get_dim())
    dw = graph.conv_wgrad(x, y, [1, 0], [2, 1], [1, 2]).set_dim(w.get_dim())
    graph.validate()
    assert (y.get_dim(), y.get_stride()) == ([2, 6, 5, 4], [120, 1, 24, 6])
    assert (dx.get_stride(), dw.get_stride()) == ([288, 1, 32, 4], [18, 1, 6, 2])


@pytest.mark.parametrize(
    ("x", "w", "changes", "message"),
    [
        ((1, 5, 8, 8), (6, 2, 3, 3), {}, "5 channels .* multiple of the 2"),
        ((1, 4, 8, 8), (5, 2, 3, 3), {}, "5 filters .* 2 groups"),
        ((1, 4, 8, 8), (6, 4, 3), {}, "same rank"),
        ((4, 8), (6, 8), {}, "at least one spatial dim"),
        ((1, 4, 8, 4), (6, 4, 3, 3), {"dilation": [2, 2]}, "dim 3.* spans 5.* only 4"),
        ((1, 4, 8, 8), (6, 4, 3, 3), {"stride": [1, 0]}, r"stride is \[1, 0\]"),
        ((1, 4, 8, 8), (6, 4, 3, 3), {"padding": [-1, 0]}, r"pre_padding is \[-1, 0\]"),
        ((1, 4, 8, 8), (6, 4, 3, 3), {"dilation": [1]}, "each of 2 spatial dims"),
        ((1, 4, 8, 8), (6, 4, 3, 3), {"stride": []}, "stride is not set"),
    ],
)
def test_a_bad_convolution_is_refused_with_its_numbers(x, w, changes, message):
    graph, x, w = graph_with(x, w)
    graph.conv_fprop(x, w, **(ONES | changes))
    with pytest.raises(ValueError, match=message):
        graph.validate()


@pytest.mark.parametrize(("dims", "message"), [([], "cannot be inferred"), ([1, 2, 9, 9], r"dims \[1, 3, 4, 4\]")])
def test_the_data_gradient_needs_dims_that_fit(dims, message):
    graph, dy, w = graph_with((1, 3, 3, 3), (3, 2, 3, 3))
    graph.conv_dgrad(dy, w, [0, 0], [2, 2], [1, 1]).set_dim(dims)
    with pytest.raises(ValueError, match=message):
        graph.validate()
