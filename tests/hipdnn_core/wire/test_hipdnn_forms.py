"""Graphs as hipDNN's own files spell them, against PyTorch in float64."""

import json
from itertools import pairwise

import ml_dtypes
import numpy as np
import pytest
import torch

import hipdnn_core as dnn
from cudnn_compat.cudnn_frontend.graph import Graph as CudnnGraph
from hipdnn_core import DataType, GraphError, packed_strides, read_graph, write_graph, write_graph_json
from hipdnn_core.testing import build_for, run_plan, verify_graph
from hipdnn_core.testing.cases import Builder
from tests import native_graphs
from tests.cudnn_compat.face_graphs import new_graph

LENGTHS, RAGGED = [8, 12, 16], (3, 16, 4, 64)


def attention_file(tensors, **attributes):
    """`tensors` gives each port its dims, and maybe a type. Uids count from 1; `offsets` is that of q, k, v and o."""
    uids, listed = {port: uid for uid, port in enumerate(tensors, 1)}, []
    for port, (dims, *dtype) in tensors.items():
        listed.append({"uid": uids[port], "name": port, "dims": dims, "strides": packed_strides(dims)})
        listed[-1] |= {"data_type": dtype[0] if dtype else "float", "virtual": False}
        if "offsets" in uids and port in "qkvo":
            listed[-1]["ragged_offset_tensor_uid"] = uids["offsets"]
    node = {"type": "SdpaAttributes", "name": "", "compute_data_type": "float", "inputs": {}, "outputs": {}}
    for port in tensors.keys() - {"offsets"}:
        node["outputs" if port in ("o", "stats", "amax_o") else "inputs"][f"{port}_tensor_uid"] = uids[port]
    node["attributes"] = {"attn_scale_value": 0.125, **attributes}
    types = dict.fromkeys(("io_data_type", "compute_data_type", "intermediate_data_type"), "float")
    return json.dumps({"name": "", "tensors": listed, "nodes": [node], **types})


def run(graph, device, *inputs):
    return list(run_plan(build_for(graph, device), dict(enumerate(inputs, 1))).values())


def noise(*shapes):
    random = np.random.default_rng(0)
    return [random.standard_normal(dims, np.float32) for dims in shapes]


def attend(q, k, v, **options):
    tensors = (torch.from_numpy(each.astype(np.float64)) for each in (q, k, v))
    return torch.nn.functional.scaled_dot_product_attention(*tensors, scale=0.125, enable_gqa=True, **options).numpy()


def ragged_file():
    lists = {"offsets": [(4, 1, 1, 1), "int32"]} | dict.fromkeys(("seq_len_q", "seq_len_kv"), ((3, 1, 1, 1), "int32"))
    return attention_file(dict.fromkeys("qkv", (RAGGED,)) | lists | {"o": [RAGGED]}, padding_mask=True)


def ragged_graph(kind):
    q, k, v = (native_graphs.tensor(name, RAGGED, uid=uid) for uid, name in enumerate("qkv", 1))
    offsets, *lengths = (native_graphs.tensor("", (n, 1, 1, 1), DataType.INT32, 4 + i) for i, n in enumerate([4, 3, 3]))
    graph, options = native_graphs.new_graph(kind), dnn.SdpaAttributes().set_attn_scale_value(0.125)
    o, _ = graph.sdpa(q, k, v, options.set_seq_len_q(lengths[0]).set_seq_len_kv(lengths[1]))
    for tensor in (q, k, v, o.set_output(True).set_uid(7)):
        tensor.set_ragged_offset(offsets)
    return graph.to_binary()[0]


@pytest.mark.parametrize("source", ["file", "native"])
def test_ragged_tokens_come_before_heads_with_lengths_too(on_each_engine, source):
    graph = read_graph(ragged_file() if source == "file" else ragged_graph(dnn.Graph))
    assert graph.key() == read_graph(write_graph(graph)).key()
    assert json.loads(write_graph_json(graph))["nodes"][0]["type"] == "SdpaAttributes"
    starts, data = np.cumsum([0, *LENGTHS]), noise(*[(36, 4, 64)] * 3)
    (o,) = run(graph, on_each_engine, *data, starts * 256, LENGTHS, LENGTHS)
    for start, end in pairwise(starts):
        want = attend(*(each[start:end].swapaxes(0, 1) for each in data)).swapaxes(0, 1)
        np.testing.assert_allclose(o.reshape(-1, 4, 64)[start:end], want, atol=1e-4)


def test_verify_draws_lengths_that_fit_shared_offsets(device):
    assert verify_graph(read_graph(ragged_file()), device)


def test_for_cudnn_the_same_graph_has_whole_heads(on_cpu):
    data, lengths = noise(*[RAGGED] * 3), [4, 4, 4]
    (o,) = run(read_graph(ragged_graph(CudnnGraph)), dnn.find_device("cpu"), *data, np.arange(4) * 4096, *[lengths] * 2)
    np.testing.assert_allclose(o.reshape(RAGGED), attend(*data), atol=1e-4)


@pytest.mark.parametrize("right", [0, -1])
def test_a_bound_of_minus_one_is_none_and_stats_may_have_three_dims(on_each_engine, right):
    dims = (2, 2, 9, 16)
    tensors = dict.fromkeys("qkvo", (dims,)) | {"stats": [dims[:3]]}
    q, k, v = noise(*[dims] * 3)
    o, stats = run(read_graph(attention_file(tensors, left_bound=-1, right_bound=right)), on_each_engine, q, k, v)
    np.testing.assert_allclose(o, attend(q, k, v, is_causal=right == 0), atol=1e-4)
    weights = np.exp(0.125 * q @ k.mT)
    np.testing.assert_allclose(stats[..., 0], np.log((np.tril(weights) if right == 0 else weights).sum(-1)), atol=1e-4)


@pytest.mark.parametrize("ones", [(), (1, 1)])
@pytest.mark.parametrize("queries", [1, 40])
def test_fp8_descales_for_each_sequence_and_head(on_each_engine, ones, queries):
    shapes = (2, 4, queries, 32), (2, 2, 24, 32), (2, 2, 24, 32)
    tensors = {port: [dims, "fp8_e4m3"] for port, dims in zip("qkv", shapes)}
    tensors |= {f"descale_{port}": [(2, 2, *ones)] for port in "qkv"} | {"o": [shapes[0]], "amax_o": [(1,)]}
    data = [each.astype(ml_dtypes.float8_e4m3fn) for each in noise(*shapes)]
    scales = np.random.default_rng(1).uniform(0.25, 2, (3, 2, 2, 1, 1)).astype(np.float32)
    o, amax = run(read_graph(attention_file(tensors)), on_each_engine, *data, *scales)
    want = attend(*(x.astype(np.float32) * scale.repeat(x.shape[1] // 2, 1) for x, scale in zip(data, scales)))
    np.testing.assert_allclose(o, want, atol=5e-3)
    np.testing.assert_allclose(amax, np.abs(want).max(), atol=5e-3)


def test_a_norms_statistics_and_parameters_may_leave_out_ones(on_each_engine):
    c = Builder(DataType.FLOAT, "packed")
    x, scale, bias = c.input((2, 3, 4, 5)), c.input((1, 3)), c.input((3,))
    made = c.graph.node("batchnorm", ["mean"], x=x, scale=scale, bias=bias, epsilon=c.scalar(1e-5))
    c.output(made["y"], x.dims)
    c.output(made["mean"], (3,))
    y, mean = run_plan(build_for(c.lowered(), on_each_engine), c.inputs).values()
    x, scale, bias = (torch.from_numpy(c.inputs[uid]).squeeze(0) for uid in (1, 2, 3))
    np.testing.assert_allclose(y, torch.nn.functional.batch_norm(x, None, None, scale, bias, True), atol=1e-5)
    np.testing.assert_allclose(mean.ravel(), x.mean((0, 2, 3)), atol=1e-6)


def test_but_not_where_another_node_would_then_broadcast_them_otherwise():
    c = Builder(DataType.FLOAT, "packed")
    q = c.input((2, 2, 2, 16))
    stats = c.graph.node("sdpa", ["stats"], q=q, k=q, v=q)["stats"].set_dim((2, 2, 2))
    c.graph.add(stats, c.input((2, 2, 2))).set_output(True)
    with pytest.raises(GraphError, match=r"shares tensor .*STATS.* declare them"):
        c.lowered()


def clipped_gradient(kind):
    if kind is None:
        graph = new_graph()
        dy, x = (graph.tensor([6], uid=uid) for uid in (1, 2))
        graph.relu_backward(dy, x, lower_clip=0, upper_clip=6).set_output(True)
        graph.build()
        return graph.serialize()
    graph, options = native_graphs.new_graph(kind), native_graphs.pointwise("RELU_BWD")
    dy, x = (native_graphs.tensor("", (6,), uid=uid) for uid in (1, 2))
    graph.pointwise(dy, x, options.set_relu_lower_clip(0).set_relu_upper_clip(6)).set_output(True)
    return graph.to_json()[0]


@pytest.mark.parametrize(("kind", "at_the_clip"), [(dnn.Graph, 2), (CudnnGraph, 0), (None, 0)])
def test_the_gradient_at_relus_upper_clip_is_that_of_the_api(on_each_engine, kind, at_the_clip):
    """The values for cuDNN are those of release 9.19."""
    (dx,) = run(read_graph(clipped_gradient(kind)), on_each_engine, [2] * 6, [-1, 0, 3, 6, 7, np.nan])
    assert dx.tolist() == [0, 0, 2, at_the_clip, 0, 2]
