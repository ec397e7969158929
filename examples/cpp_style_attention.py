"""Causal attention through the C++-shaped API. Each comment is the C++ that the lines below it stand for."""

import numpy as np

from cudnn_compat import cudnn_frontend as fe
from hipdnn_core.testing import GraphTensorBundle

b, h, s, d = 2, 4, 64, 32
dim, stride = [b, h, s, d], [h * s * d, s * d, d, 1]

# auto graph = std::make_shared<fe::graph::Graph>();
# graph->set_io_data_type(fe::DataType_t::HALF).set_intermediate_data_type(...).set_compute_data_type(...);
graph = fe.graph.Graph()
graph.set_io_data_type(fe.DataType_t.HALF)
graph.set_intermediate_data_type(fe.DataType_t.FLOAT).set_compute_data_type(fe.DataType_t.FLOAT)

# auto Q = graph->tensor(fe::graph::Tensor_attributes().set_name("Q").set_uid(1).set_dim(dim).set_stride(stride));
Q = graph.tensor(fe.graph.Tensor_attributes().set_name("Q").set_uid(1).set_dim(dim).set_stride(stride))
# auto K = graph->tensor_like(Q, "K"); K->set_uid(2);
K = graph.tensor_like(Q, "K").set_uid(2)
V = graph.tensor_like(Q, "V").set_uid(3)

# auto options = fe::graph::SDPA_attributes().set_generate_stats(false).set_attn_scale(scale).set_causal_mask(true);
options = fe.graph.SDPA_attributes().set_generate_stats(False).set_attn_scale(d**-0.5).set_causal_mask(True)
# auto [O, Stats] = graph->sdpa(Q, K, V, options);
Output, Stats = graph.sdpa(Q, K, V, options)
# O->set_output(true).set_dim(dim).set_stride(stride).set_uid(4);
Output.set_output(True).set_dim(dim).set_stride(stride).set_uid(4)

# cudnnCreate(&handle);
handle = fe.create_handle()
# REQUIRE(graph->build(handle, {fe::HeurMode_t::A}).is_good());
graph.build(handle, [fe.HeurMode_t.A]).raise_if_bad()

# int64_t workspace_size = 0;
# REQUIRE(graph->get_workspace_size(workspace_size).is_good());
workspace_size = fe.Out(0)
graph.get_workspace_size(workspace_size).raise_if_bad()

# The cudaMalloc and cudaMemcpy calls. A bundle puts its tensors wherever the handle runs.
buffers = GraphTensorBundle(graph)
for uid in (1, 2, 3):
    buffers.randomize_tensor(uid, -2, 2, seed=0)
variant_pack = buffers.to_device_variant_pack(handle)
workspace = buffers.allocate_workspace(handle, workspace_size.value)

# REQUIRE(graph->execute(handle, variant_pack, workspace).is_good());
graph.execute(handle, variant_pack, workspace).raise_if_bad()

q, k, v, got = (buffers[uid].astype(np.float64) for uid in (1, 2, 3, 4))
weights = np.tril(np.exp(q @ k.mT * d**-0.5))
error = np.abs(got - weights / weights.sum(-1, keepdims=True) @ v).max()
print(f"Ran on {handle.device}. Largest difference from NumPy: {error:.1e}")
