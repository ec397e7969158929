"""hipDNN's GDN and KDA nodes, through its API and its tables."""

import json

import numpy as np
import pytest
import torch

import hipdnn_core as dnn
from hipdnn_core.testing.cases.linear_attention import Problem, draw_inputs
from tests.linear_attention_oracle import expected, rms_error
from tests.native_graphs import filled, new_graph, ok, tensor


@pytest.mark.parametrize(("method", "table"), [("gdn", "GdnAttributes"), ("kda_ext", "KdaAttributes")])
def test_a_node_with_a_k_major_state_is_stored_in_its_table_and_runs(method, table):
    op, problem = method.removesuffix("_ext"), Problem((5, 3), value_dim=8, inputs="initial_state")
    drawn = draw_inputs(op, problem, np.random.default_rng(0))
    values = {port: x.astype(np.int32 if port == "cu_seqlens" else np.float32) for port, x in drawn.items()}
    want = expected(op, {port: torch.tensor(x).double() for port, x in values.items()}, {"scale": 0.5})
    inputs = {port: tensor(port, x.shape, uid=uid) for uid, (port, x) in enumerate(values.items())}
    inputs["cu_seqlens"].set_data_type(dnn.DataType.INT32)
    state = inputs.pop("initial_state").set_stride([256, 128, 1, 8])
    values["initial_state"] = values["initial_state"].swapaxes(2, 3).copy()
    attributes = getattr(dnn, table)().set_initial_state(state).set_scale(0.5).set_output_final_state(True)
    graph = new_graph()
    o, final_state, checkpoints = getattr(graph, method)(*inputs.values(), attributes)
    o.set_uid(10).set_output(True)
    final_state.set_uid(11).set_output(True)
    assert checkpoints is None

    with dnn.create_handle(device="cpu") as handle:
        ok(graph.build(handle))
        text, error = graph.to_json()
        ok(error)
        assert [node["type"] for node in json.loads(text)["nodes"]] == [table]
        loaded = dnn.Graph()
        ok(loaded.deserialize(handle, bytes(filled(graph.serialize, into=bytearray))))
        ok(loaded.build(handle))
        results = {uid: np.full(want[port].shape, np.nan, np.float32) for uid, port in ((10, "o"), (11, "final_state"))}
        ok(loaded.execute(handle, dict(enumerate(values.values())) | results, None))
    assert rms_error(results[10], want["o"]) < 1e-6 and rms_error(results[11], want["final_state"]) < 1e-6
