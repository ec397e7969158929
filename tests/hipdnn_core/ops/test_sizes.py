"""A graph that is resized must be the graph that its program would have declared at those sizes."""

import pytest

from hipdnn_core import DataType, NormFwdPhase, read_graph, write_graph_json
from hipdnn_core.graph.layout import packed_strides
from hipdnn_core.ops.sizes import Family, Size
from hipdnn_core.testing.cases import CASES, Builder
from hipdnn_core.testing.cases.attention_recipe import Recipe


def attention(batch, length, keys, capacity=None, pitch=1):
    """Q is a slice of a packed projection, K and V of a cache, and the mask's rows are padded to `pitch`."""
    c = Builder(DataType.HALF, "packed")
    q = c.new_input((batch, 4, length, 64), (length * 768, 64, 768, 1), c.dtype)
    k, v = (c.new_input((batch, 2, keys, 64), packed_strides((batch, 2, capacity or keys, 64)), c.dtype) for _ in "kv")
    mask = c.new_input((batch, 1, length, keys), packed_strides((batch, 1, length, keys + -keys % pitch)), c.dtype)
    c.output(c.graph.sdpa(q, k, v, attn_mask=mask)[0], q.dims, strides=(length * 256, 64, 256, 1))
    return c.lowered()


def layer(batch, rows):
    c = Builder(DataType.HALF, "packed")
    x, residual = c.input((batch, rows, 64)), c.input((batch, rows, 32))
    product = c.graph.add(c.graph.matmul(x, c.input((1, 64, 32))), c.input((1, 1, 32)))
    summed = c.graph.add(product, residual)
    normed = c.graph.rmsnorm(x=summed, scale=c.input((1, 1, 32)), epsilon=c.scalar(1e-5, 3), **INFERENCE)[0]
    c.output(normed, (batch, rows, 32))
    return c.lowered()


INFERENCE = {"forward_phase": NormFwdPhase.INFERENCE}


def resized(graph, *values, broadcasts=True):
    family = Family(graph, broadcasts)
    return family.at(dict(zip(sorted(family.sizes, key=list(Size).index), values, strict=True)))


@pytest.mark.parametrize("layout", [{}, {"capacity": 4096}, {"pitch": 8}])
@pytest.mark.parametrize("old", [(2, 5, 37), (4, 64, 65), (2, 2, 2)])
@pytest.mark.parametrize("new", [(1, 1, 1), (3, 1, 1001), (7, 64, 64)])
def test_attention_keeps_its_layout_though_a_size_equals_a_head_count(old, new, layout):
    assert resized(attention(*old, **layout), *new).key() == attention(*new, **layout).key()


def test_a_mask_of_one_row_is_read_both_ways():
    assert resized(attention(1, 1, 9), 2, 3, 11, broadcasts=False).tensors[4].dims == (2, 1, 3, 11)
    assert resized(attention(1, 1, 9), 2, 3, 11).tensors[4].dims == (1, 1, 1, 11)


@pytest.mark.parametrize("old", [(2, 32), (1, 64), (3, 1)])
def test_rows_spread_to_the_residual_but_not_to_weights_or_biases(old):
    assert resized(layer(*old), 5, 77).key() == layer(5, 77).key()


def test_pages_lengths_and_offsets_follow_their_sizes():
    recipe = Recipe(lengths=((3, 37), (45, 7)), ragged=True, page=16)
    graph = resized(recipe.declare(Builder(DataType.HALF, "packed")).c.lowered(), 5, 9, 100)
    (node,) = graph.nodes
    assert node["page_table_k"].dims == (5, 1, 7, 1)
    assert (node["seq_len_kv"].volume, node["q"].ragged_offset.volume, node["o"].dims) == (5, 6, (5, 2, 9, 16))


def test_a_class_ends_at_each_power_of_two_and_holds_one_layout():
    keys = [Family(attention(2, 3, keys)).class_key() for keys in (32, 33, 50, 64, 65)]
    assert [key == keys[1] for key in keys] == [False, True, True, True, False]
    assert Family(attention(2, 3, 50, pitch=8)).class_key() != keys[1]


def test_each_case_is_itself_at_its_own_sizes_and_keeps_its_class_in_a_file():
    for case in CASES.values():
        family = Family(case.on(case.types[0], case.layouts[-1]).lowered())
        assert family.at(family.sizes).key() == family.graph.key(), case.name
        assert Family(read_graph(write_graph_json(family.graph))).class_key() == family.class_key(), case.name


def test_tiled_block_scales_grow_by_whole_tiles():
    graph = resized(CASES["block_scale_dequantize/mx_matmul"].on(DataType.HALF, "packed").lowered(), 3, 257)
    assert [tensor.dims for tensor in graph.inputs] == [(3, 257, 160), (3, 384, 8), (1, 160, 40), (1, 8, 128)]


@pytest.mark.parametrize("row", ["causal_conv1d/decode_in_pool", "causal_conv1d/packed_with_states", "gdn/packed"])
def test_a_recurrence_varies_its_sequences_and_its_tokens(row):
    assert len(Family(CASES[row].on(DataType.BFLOAT16, "packed").lowered()).free_sizes) == 2
