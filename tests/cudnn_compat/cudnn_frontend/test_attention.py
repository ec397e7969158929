"""The C++ API's own ways to declare attention, against PyTorch in float64."""

import ml_dtypes
import numpy as np
import pytest
import torch

from cudnn_compat import cudnn_frontend as fe
from tests.native_graphs import new_graph, ok, tensor

SDPA, modifiers = fe.graph.SDPA_attributes, fe.graph.attn.score_modifiers
BOTTOM_RIGHT = fe.DiagonalAlignment_t.BOTTOM_RIGHT
ROW, COLUMN = np.indices((4, 6))
Q, K, V = (np.random.default_rng(n).standard_normal((1, 2, n, 8), np.float32) for n in (4, 6, 6))
V = V[..., ::-1].copy()


def run(graph, inputs, outputs):
    for output in outputs:
        output.set_output(True)
    with fe.create_handle(device="cpu") as handle:
        ok(graph.build(handle, [fe.HeurMode_t.A]))
        for output in outputs:
            assert output.get_stride() == tensor("", output.get_dim()).get_stride()
        results = [np.full(output.get_dim(), np.nan, output.get_data_type().numpy) for output in outputs]
        ok(graph.execute(handle, inputs | dict(zip(outputs, results)), None))
    return results


def operands(*arrays):
    return {tensor(f"operand {n}", array.shape): array for n, array in enumerate(arrays)}


def expected(change, q=Q, k=K, v=V):
    q, k, v = (torch.as_tensor(x).double() for x in (q, k, v))
    return change(q @ k.mT).softmax(-1).nan_to_num() @ v


def length(value):
    return fe.graph.Tensor_attributes(value)


@pytest.mark.parametrize(
    ("attributes", "visible"),
    [
        (SDPA().set_causal_mask(True), COLUMN <= ROW),
        (SDPA().set_causal_mask(True).set_diagonal_alignment(BOTTOM_RIGHT), COLUMN <= ROW + 2),
        (SDPA().set_causal_mask_bottom_right(True).set_sliding_window_length(2), abs(COLUMN - ROW - 1.5) < 1),
        (SDPA().set_score_mod(modifiers.causal_mask), COLUMN <= ROW),
        (
            SDPA().set_score_mod(lambda g, s: modifiers.causal_mask_bottom_right(g, s, 4, 6, None, length(5))),
            COLUMN <= ROW + 1,
        ),
        (
            SDPA().set_score_mod(lambda g, s: modifiers.padding_mask(g, s, length(5), length(3))),
            (COLUMN < 5) & (ROW < 3),
        ),
        (
            SDPA().set_score_mod(
                lambda g, s: modifiers.sliding_window_mask(g, s, BOTTOM_RIGHT, 2, 1, 4, 6, None, None)
            ),
            abs(COLUMN - ROW - 2) <= 1,
        ),
    ],
)
def test_masks(attributes, visible):
    graph, inputs = new_graph(fe.graph.Graph), operands(Q, K, V)
    (got,) = run(graph, inputs, graph.sdpa(*inputs, attributes)[:1])
    want = expected(lambda scores: scores.masked_fill(torch.from_numpy(~visible), -np.inf))
    np.testing.assert_allclose(got, want, atol=1e-5)


def test_softcap_and_its_gradients():
    cap, softcap = fe.graph.Tensor_attributes(1.5), modifiers.Softcap()
    graph, inputs = new_graph(fe.graph.Graph), operands(Q, K, V)
    forward = SDPA().set_is_inference(False).set_score_mod(lambda g, s: softcap.forward(g, s, cap))
    o, stats = run(graph, inputs, graph.sdpa(*inputs, forward))
    backward = fe.graph.SDPA_backward_attributes().set_score_mod(lambda g, s: softcap.forward(g, s, cap))
    backward.set_score_mod_bprop(lambda g, s: softcap.backward(g, s, cap))
    graph, inputs = new_graph(fe.graph.Graph), operands(Q, K, V, o, Q, stats)
    gradients = run(graph, inputs, graph.sdpa_backward(*inputs, backward))

    leaves = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in (Q, K, V)]
    want = expected(lambda scores: 1.5 * torch.tanh(scores / 1.5), *leaves)
    for got, wanted in zip((o, *gradients), (want.detach(), *torch.autograd.grad(want, leaves, torch.tensor(Q)))):
        np.testing.assert_allclose(got, wanted, atol=1e-5)


def test_fp8_takes_its_scales_in_cudnns_order():
    narrow = [x.astype(ml_dtypes.float8_e4m3fn) for x in (Q, K, V)]
    inputs = {tensor("", x.shape, fe.DataType_t.FP8_E4M3): x for x in narrow}
    inputs |= operands(*np.float32([0.5, 0.25, 3, 1 / 128, 128, 5]).reshape(6, 1, 1, 1, 1))
    graph = new_graph(fe.graph.Graph)
    o, stats, amax_s, amax_o = graph.sdpa_fp8(*inputs, fe.graph.SDPA_fp8_attributes())
    got, largest_p, largest = run(graph, inputs, (o, amax_s, amax_o))
    want = 3 * expected(lambda scores: scores / 8, *(x.astype(np.float32) for x in narrow)).numpy()
    assert stats is None and 1 / 6 < largest_p.item() < 1
    assert np.abs(got / 5 - want).max() < 2**-4 * 3 * np.abs(V).max()  # each probability is rounded to 3 bits
    np.testing.assert_allclose(5 * largest.item(), np.abs(got).max(), rtol=1e-6)


@pytest.mark.parametrize(
    ("method", "kind", "ports", "results"),
    [
        ("sdpa_fp8", SDPA, "q k v descale_q descale_k descale_v", "o stats amax_o"),
        (
            "sdpa_fp8_backward",
            fe.graph.SDPA_fp8_backward_attributes,
            "q q_t k k_t v o do_f16 do do_t stats descale_q descale_q_t descale_k descale_k_t descale_v descale_do "
            "descale_do_t",
            "dq dk dv amax_dq amax_dk amax_dv",
        ),
        (
            "sdpa_fp8_backward",
            fe.graph.SDPA_fp8_backward_attributes,
            "q k v o do stats descale_q descale_k descale_v descale_o descale_do descale_s descale_dp scale_s scale_dq "
            "scale_dk scale_dv scale_dp",
            "dq dk dv amax_dq amax_dk amax_dv amax_dp",
        ),
    ],
)
def test_the_number_of_arguments_picks_the_overload(method, kind, ports, results):
    graph, given = fe.graph.Graph(), {port: tensor(port, [1]) for port in ports.split()}
    made = getattr(graph, method)(*given.values(), kind())
    graph.visit((nodes := []).append)
    assert nodes[-1].inputs == given and made == tuple(map(nodes[-1].get, results.split()))
    assert made[-1].get_data_type() == fe.DataType_t.FLOAT
