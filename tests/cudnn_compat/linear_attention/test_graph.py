"""The linear-attention methods of `pygraph`, used as NVIDIA's callers use them: no default types, and dims only."""

import numpy as np
import pytest
import torch

import cudnn_compat as cudnn
from hipdnn_core import DeviceKind
from hipdnn_core.testing.cases.linear_attention import Problem, draw_inputs
from tests.linear_attention_oracle import expected, rms_error


def declared(method, problem=Problem(inputs=""), dims=(), **arguments):  # noqa: B008
    """`dims` replaces or adds inputs."""
    graph = cudnn.pygraph()
    shapes = {port: x.shape for port, x in draw_inputs(method, problem, np.random.default_rng(0)).items()} | dict(dims)
    types = {"cu_seqlens": torch.int32, "state_indices": torch.int32, **dict.fromkeys("qkv", torch.bfloat16)}
    inputs = {
        {"do": "dO"}.get(port, port): graph.tensor(list(shape), data_type=types.get(port, torch.float32), name=port)
        for port, shape in shapes.items()
    }
    results = getattr(graph, method)(**inputs, **arguments)
    for result in filter(None, results):
        result.set_output(True)
    return graph, inputs, results


def test_results_are_a_list_with_inferred_dims_and_types():
    problem = Problem(heads=(1, 1, 2), value_dim=8, inputs="")
    graph, _, (o, state, checkpoints, composed) = declared(
        "gdn", problem, output_final_state=True, checkpoint_every_n_tokens=16, scale=None, name="layer"
    )
    graph.validate()
    assert composed is None and o.get_name() == "layer::O"
    assert [each.get_dim() for each in (o, state, checkpoints)] == [[38, 2, 8], [3, 2, 8, 16], [5, 2, 8, 16]]
    assert [each.get_data_type().name for each in (o, state, checkpoints)] == ["BFLOAT16", "FLOAT", "BFLOAT16"]
    present = [each is not None for each in declared("mamba2_bwd", Problem(inputs="d"))[2]]
    assert present == [True] * 5 + [False, False, True, False]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("lengths", [(1, 1), (40, 9)])
def test_strides_come_from_the_buffers_and_the_state_is_overwritten(lengths, device):
    place = "cuda" if device.kind is DeviceKind.GPU else "cpu"
    problem, tokens = Problem(lengths, inputs="initial_state"), sum(lengths)
    options = {"use_qk_l2norm": True, "output_final_state": True, "overwrite_initial_state": True}
    graph, inputs, (o, final_state, _, _) = declared("gdn", problem, **options)
    graph.build([cudnn.heur_mode.A])
    values = draw_inputs("gdn", problem, np.random.default_rng(0))
    bound = {
        port: torch.tensor(x, dtype=torch.int32 if port == "cu_seqlens" else torch.float32)
        for port, x in values.items()
    }
    bound = {port: x.to(place) for port, x in bound.items()}
    projection = torch.randn(tokens, 4, 2, 16, device=place).bfloat16()
    bound |= dict(zip("qkv", projection.unbind(1)))
    want = expected("gdn", {port: x.cpu().double() for port, x in bound.items()}, options)
    pack = {inputs[port]: x for port, x in bound.items()} | {o: projection[:, 3], final_state: bound["initial_state"]}
    graph.execute(pack, torch.empty(graph.get_workspace_size(), dtype=torch.uint8, device=place))
    assert rms_error(projection[:, 3].cpu().double(), want["o"]) < 2e-2
    assert rms_error(bound["initial_state"].cpu(), want["final_state"]) < 2e-2


def test_strides_come_from_the_buffers_under_overridden_shapes_too(device):
    place = "cuda" if device.kind is DeviceKind.GPU else "cpu"
    graph, inputs, (o, *_) = declared("gdn", Problem((9, 7), inputs=""), use_qk_l2norm=True)
    graph.build([cudnn.heur_mode.A])
    values = draw_inputs("gdn", Problem((5, 6), inputs=""), np.random.default_rng(0))
    types = {"cu_seqlens": torch.int32, **dict.fromkeys("qkv", torch.bfloat16)}
    bound = {port: torch.tensor(x, dtype=types.get(port, torch.float32), device=place) for port, x in values.items()}
    got = torch.full_like(bound["v"], torch.nan)
    pack = {inputs[port].get_uid(): x for port, x in bound.items()} | {o.get_uid(): got}
    shapes, strides = [list(x.shape) for x in pack.values()], [list(x.stride()) for x in pack.values()]
    pack[inputs["v"].get_uid()] = torch.stack([bound["v"], -bound["v"]], 1)[:, 0]
    workspace = torch.empty(graph.get_workspace_size(), dtype=torch.uint8, device=place)
    graph.execute(pack, workspace, override_uids=list(pack), override_shapes=shapes, override_strides=strides)
    want = expected("gdn", {port: x.cpu().double() for port, x in bound.items()}, {"use_qk_l2norm": True})
    assert rms_error(got.cpu().double(), want["o"]) < 2e-2


STATE = (3, 2, 16, 16)
PRECEDING = {"preceding_state_update": STATE, "preceding_transition": STATE}


@pytest.mark.parametrize(
    ("method", "dims", "options", "words"),
    [
        ("gdn", {"v": (38, 3, 16), "g": (38, 3)}, {}, "q is tensor 'q' .* 2 heads must divide the output's 3"),
        ("gdn", {"g": (38, 4)}, {}, "g is tensor 'g' .* the output's 2 heads"),
        ("gdn", {"initial_state": (3, 2, 16, 8)}, {}, r"initial_state is .* must be \[3, 2, 16, 16\]"),
        ("gdn", {"q": (1, 38, 2, 16)}, {}, r"q is .* \[tokens, heads, size\]"),
        ("kda", {"g": (38, 2)}, {}, r"g is .* \[tokens, heads, size\]"),
        ("gdp", {}, {"num_householder": 2}, r"k is .* \[76, 2, 16\] or \[38, 2, 2, 16\]"),
        ("gdp", {}, {"num_householder": 0}, "num_householder is 0"),
        ("gdp", {}, {"qk_l2norm_eps": 1e-3}, "qk_l2norm_eps requires use_qk_l2norm"),
        ("gdn", {"a_log": (2,)}, {}, "a_log requires safe_gate"),
        ("gdn", {"dt_bias": (2,)}, {}, "dt_bias requires safe_gate"),
        ("kda", {}, {"gate_lower_bound": -3}, "gate_lower_bound requires safe_gate"),
        ("gdn", {}, {"safe_gate": True, "gate_domain": "linear"}, "safe_gate .* linear gate_domain"),
        ("gdn", {}, {"allow_neg_eigval": True}, "allow_neg_eigval requires use_beta_sigmoid"),
        ("gdn2", {}, {"beta_guard": True}, "beta_guard requires use_qk_l2norm"),
        ("mamba2", {}, {"dt_min": 2, "dt_max": 1}, "dt_min is 2.0, which must not exceed dt_max, 1.0"),
        ("mamba2_bwd", {"z": (38, 2, 16)}, {}, "z requires o_pre"),
        ("gdn", {"state_indices": (3,)}, {}, "state_indices requires initial_state"),
        ("gdn", {}, {"overwrite_initial_state": True}, "requires initial_state and final_state"),
        ("gdn", {}, {"checkpoint_after_block": True}, "requires checkpoint_every_n_tokens"),
        ("gdn", {"initial_state": STATE, "state_indices": (3,), **PRECEDING}, {}, "combined with state_indices"),
    ],
)
def test_an_invalid_node_names_the_tensor_and_the_rule(method, dims, options, words):
    with pytest.raises(ValueError, match=words):
        declared(method, dims=dims, **options)[0].validate()
