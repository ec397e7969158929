"""Custom and grouped reductions, against NumPy and PyTorch."""

import itertools

import ml_dtypes
import numpy as np
import pytest
import torch

import cudnn_compat as cudnn
from cudnn_compat import custom_reduction_identity as identity
from cudnn_compat import reduction_modifiers as modifiers
from tests.cudnn_compat.face_graphs import FLOAT, blank, new_graph, normal

TYPES = cudnn.data_type


def searching(array, axis, search, **options):
    graph = new_graph()
    x = graph.tensor(array.shape, data_type=array.dtype)
    streams = [x, graph.gen_index(x, axis).set_data_type(TYPES.INT32)]
    keywords = getattr(modifiers, search)(x.get_data_type(), **options)
    return graph, {x: array}, *graph.custom_reduction(streams, reduction_dims=[axis], **keywords)


@pytest.mark.parametrize("search", ["argmax", "argmin"])
@pytest.mark.parametrize(("dims", "axis"), [((6, 70), 1), ((33, 5, 3), 0), ((2, 9001), 1)])
def test_a_search_takes_the_first_of_equal_values_and_of_nans_as_torch_does(run, search, dims, axis):
    array = np.round(normal(*dims)).astype(np.float16)
    array.flat[[4, 40]] = np.nan
    values, indices = run(*searching(array, axis, search))
    want = getattr(torch, search)(torch.tensor(array), axis, keepdim=True).numpy()
    np.testing.assert_array_equal(indices, want)
    np.testing.assert_array_equal(values, np.take_along_axis(array, want, axis))


def test_a_search_can_ignore_nan(run):
    array = np.float32([[np.nan, -np.inf, np.nan], [np.nan] * 3, [1, np.nan, 2]])
    assert run(*searching(array, 1, "argmax", rule="ignore_nan"))[1].ravel().tolist() == [1, 0, 2]


@pytest.mark.parametrize(
    "array",
    [
        np.int64([[2**60, 2**60 + 1, -5]]),
        np.float64([[1, 1 + 2**-40, 0]]),
        np.array([[-448, -2, -3]], ml_dtypes.float8_e4m3fn),
    ],
    ids=lambda array: array.dtype.name,
)
def test_a_search_compares_in_the_type_of_the_values(run, array):
    assert run(*searching(array, 1, "argmax"))[1].item() == 1


@pytest.mark.parametrize("dims", [(3, 4, 700), (3, 4, 0)])
def test_a_sum_is_taken_in_its_compute_type(run, dims):
    array, graph = np.full(dims, 1.001, np.float16), new_graph()
    x = graph.tensor(dims, data_type=TYPES.HALF)
    zero = identity.from_bits(TYPES.HALF, 0)
    (y,) = graph.custom_reduction(
        [x], reduction_dims=[0, 2], identity_values=[zero], compute_data_type=FLOAT, **modifiers.sum()
    )
    assert y.dim == [1, 4, 1]
    np.testing.assert_array_equal(
        run(graph, {x: array}, y)[0], array.sum((0, 2), float, keepdims=True).astype(np.float16)
    )


def online_softmax(graph, lhs, rhs):
    top = graph.max(lhs[0], rhs[0])
    base = graph.tensor_scalar(2.0, cudnn.scalar_type.COMPILE_TIME_CONST)
    terms = [graph.mul(total, graph.pow(base, graph.sub(own, top))) for own, total in (lhs, rhs)]
    return [top, graph.add(*terms)]


def log_sum_exp2(reducer=online_softmax):
    graph = new_graph()
    x, ones = graph.tensor([5, 300], uid=1), graph.tensor([5, 300], [0, 0], uid=2)
    identities = [identity(FLOAT, -1e30), identity(FLOAT, 0)]
    top, total = graph.custom_reduction([x, ones], reducer, "online softmax", [1], identities)
    return graph, x, ones, graph.mul(total, graph.pow(cudnn.tensor(2.0), top)).set_uid(3)


def test_a_reducer_of_ones_own_may_mix_streams_and_use_scalars(run):
    graph, x, ones, y = log_sum_exp2()
    (got,) = run(graph, {x: normal(5, 300), ones: np.ones((5, 300), np.float32)}, y)
    np.testing.assert_allclose(got, (2.0 ** normal(5, 300).astype(float)).sum(1, keepdims=True), rtol=1e-5)


def test_a_stored_graph_keeps_its_reducer_and_the_key_covers_it(on_cpu):
    graph, *_, y = log_sum_exp2()
    assert graph.key() == log_sum_exp2()[0].key() != log_sum_exp2(lambda graph, lhs, rhs: lhs)[0].key()
    y.set_output(True)
    (loaded := cudnn.pygraph()).deserialize(graph.serialize())
    loaded.execute({1: normal(5, 300), 2: np.ones(1, np.float32), 3: (result := blank(5, 1))})
    np.testing.assert_allclose(result, (2 ** normal(5, 300)).sum(1, keepdims=True), rtol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reduction_dims": [2]}, r"reduction dims \[2\]"),
        ({"reduction_dims": []}, r"reduction dims \[\]"),
        ({"identity_values": []}, "not 1 with 0"),
        ({"identity_values": [identity(TYPES.INT32, 0)]}, "its identity must be a scalar of that type"),
        ({"compute_data_type": TYPES.INT32}, "its compute type must be a float"),
        ({"reducer": lambda graph, lhs, rhs: lhs + rhs}, "must return a list of 1"),
        ({"reducer": lambda graph, lhs, rhs: [graph.add(lhs[0], graph.tensor([3]))]}, "only use its operands"),
        ({"reducer": lambda graph, lhs, rhs: [graph.add(*lhs, *rhs).set_output(True)]}, "part of a reducer"),
    ],
)
def test_a_bad_custom_reduction_is_refused_with_its_rule(on_cpu, change, message):
    graph = new_graph()
    keywords = {"reduction_dims": [1], "identity_values": [identity(FLOAT, 0)], **modifiers.sum(), **change}
    with pytest.raises((ValueError, cudnn.cudnnGraphNotSupportedError), match=message):
        graph.custom_reduction([graph.tensor([2, 3])], **keywords)[0].set_output(True)
        graph.build()


def test_an_identity_keeps_its_bits_and_its_range():
    assert (identity(FLOAT, 1.5).raw_hex, identity(TYPES.INT32, -1).raw_hex) == ("3FC00000", "FFFFFFFF")
    assert identity.from_bits(TYPES.BFLOAT16, 0xFF80).raw_hex == "FF80"
    with pytest.raises(ValueError, match="300 is out of range for INT8"):
        identity(TYPES.INT8, 300)


GROUPED = {
    "ADD": lambda x, axes: x.sum(axes),
    "AVG": lambda x, axes: x.mean(axes) if x.size else x.sum(axes),
    "MAX": lambda x, axes: x.max(axes, initial=-np.inf),
    "NORM2": lambda x, axes: np.sqrt((x * x).sum(axes)),
}


def grouped(array, offsets, mode, kept):
    graph, offsets = new_graph(), np.int32(offsets).reshape(-1, 1, 1)
    x, starts = graph.tensor(array.shape), graph.tensor(offsets.shape, data_type=TYPES.INT32)
    return graph, {x: array, starts: offsets}, graph.reduction(x, starts, cudnn.reduction_mode[mode], out_dims=kept)


@pytest.mark.parametrize(("mode", "columns"), [("ADD", 20), ("AVG", 1), ("MAX", 20), ("NORM2", 1)])
@pytest.mark.parametrize("groups", [4, 3], ids=["open", "closed"])
def test_a_grouped_reduction_has_an_entry_for_each_group_of_rows(run, mode, columns, groups):
    array, bounds = normal(1, 600, 20), [2, 50, 50, 580, 600]
    array[0, :2] = np.nan  # in no group
    (got,) = run(*grouped(array, bounds[:4], mode, [groups, 1, columns]))
    parts = [array[0, start:end].astype(float) for start, end in itertools.pairwise(bounds[: groups + 1])]
    want = [GROUPED[mode](part, (0, 1) if columns == 1 else 0) for part in parts]
    np.testing.assert_allclose(got, np.reshape(want, got.shape), atol=1e-4)


def test_a_grouped_reduction_that_keeps_the_rows_gives_the_identity_outside_the_group(run):
    (got,) = run(*grouped(normal(1, 9, 20), [0, 4], "MAX", [2, 9, 1]))
    in_group = np.arange(9) // 4 > 0
    np.testing.assert_array_equal(got[..., 0], np.where([~in_group, in_group], normal(1, 9, 20).max(2), -np.inf))


def test_offsets_out_of_range_are_clamped(run):
    (got,) = run(*grouped(np.ones((1, 9, 2), np.float32), [-7, 2**30, 3], "ADD", [3, 1, 1]))
    assert got.ravel().tolist() == [18, 0, 12]
