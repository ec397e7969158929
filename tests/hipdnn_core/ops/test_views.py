import numpy as np
import pytest

import hipdnn_core as dnn
from hipdnn_core import DataType, Graph, ReshapeMode, TensorAttributes
from tests.native_graphs import ok, refused


def tensor(dims=(2, 3, 4), strides=(12, 1, 3)):
    return TensorAttributes().set_dim(dims).set_stride(strides).set_data_type(DataType.HALF)


def reshape(graph, x, dims, strides=(), mode=ReshapeMode.VIEW_ONLY):
    return graph.reshape(x, dnn.ReshapeAttributes().set_dim(dims).set_stride(strides).set_reshape_mode(mode))


def transpose(graph, x, permutation):
    return graph.transpose(x, dnn.TransposeAttributes().set_permutation(permutation))


def sliced(graph, x, bounds, steps=()):
    return graph.slice(x, dnn.SliceAttributes().set_slices(bounds).set_strides(steps))


def joined(graph, parts, axis, in_place=None):
    return graph.concatenate(parts, dnn.ConcatenateAttributes().set_axis(axis).set_in_place_index(in_place))


@pytest.mark.parametrize(
    ("declare", "dims", "strides"),
    [
        (lambda g: reshape(g, tensor(), [2, 2, 6]), [2, 2, 6], [12, 1, 2]),
        (lambda g: transpose(g, tensor(), [2, 0, 1]), [4, 2, 3], [3, 12, 1]),
        (lambda g: transpose(g, tensor([2, 3], [0, 1]), [1, 0]), [3, 2], [2, 1]),
        (lambda g: sliced(g, tensor(), [(1, 2), (0, 3), (1, 4)], [1, 2]), [1, 2, 3], [12, 2, 3]),
        (lambda g: sliced(g, tensor(), [(1, 1)]), [0, 3, 4], [12, 1, 3]),
        (lambda g: joined(g, [tensor(), tensor()], -2), [2, 6, 4], [24, 1, 6]),
    ],
)
def test_inference(declare, dims, strides):
    y = declare(graph := Graph()).set_output(True)
    ok(graph.validate())
    assert (y.get_dim(), y.get_stride(), y.get_data_type()) == (dims, strides, DataType.HALF)


@pytest.mark.parametrize(
    ("declare", "code", "words"),
    [
        (lambda g: reshape(g, tensor(), []), "ATTRIBUTE_NOT_SET", "set the dims"),
        (lambda g: reshape(g, tensor(), [5, 5]), "INVALID_VALUE", "24 != 25"),
        (lambda g: reshape(g, tensor(), [4, 6], [8, 1]), "INVALID_VALUE", "beyond the 24 elements"),
        (lambda g: transpose(g, tensor(), [0, 1, 1]), "INVALID_VALUE", "each axis"),
        (lambda g: sliced(g, tensor(), [(0, 1)] * 4), "INVALID_VALUE", "4 starts"),
        (lambda g: sliced(g, tensor(), [(0, 1)], [0]), "INVALID_VALUE", "positive"),
        (lambda g: joined(g, [], 0), "INVALID_VALUE", "at least one"),
        (lambda g: joined(g, [tensor()], 3), "INVALID_VALUE", "no axis 3"),
        (lambda g: joined(g, [tensor()], 0, 1), "INVALID_VALUE", "in_place_index is 1"),
        (lambda g: joined(g, [tensor(), tensor([2, 3, 5])], 1), "INVALID_VALUE", "only on axis 1"),
    ],
)
def test_refusals(declare, code, words):
    declare(graph := Graph()).set_output(True)
    refused(graph.validate(), code, words)


def test_an_input_may_already_lie_in_the_concatenation():
    whole, tail = np.arange(10, dtype=np.float16).reshape(2, 5), np.full((2, 2), -1, np.float16)
    parts = [tensor([2, 3], [5, 1]).set_uid(1), tensor([2, 2], [2, 1]).set_uid(2)]
    joined(graph := Graph(), parts, 1, in_place=0).set_output(True).set_uid(3)
    with dnn.create_handle(device="cpu") as handle:
        ok(graph.build(handle))
        ok(graph.execute(handle, {1: whole, 2: tail, 3: whole}, None))
    assert whole.tolist() == [[0, 1, 2, -1, -1], [5, 6, 7, -1, -1]]
