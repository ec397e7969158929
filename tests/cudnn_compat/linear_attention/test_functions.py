"""`cudnn.linear_attention` and its operators, against the float64 oracle."""

import inspect
from pathlib import Path

import numpy as np
import pytest
import torch

from cudnn_compat import linear_attention
from hipdnn_core import DeviceKind
from hipdnn_core.testing.cases.linear_attention import FAMILY_PROBLEMS, Problem, draw_inputs
from tests.linear_attention_oracle import GRADIENTS, expected, rms_error

NAMES = {
    "gdn": "gated_delta_net",
    "kda": "kimi_delta_attention",
    "gdn2": "gated_delta_net_v2",
    "gdp": "gated_delta_product",
    "mamba2": "mamba2",
}
KEYWORDS = {"use_qk_l2norm": "use_qk_l2norm_in_kernel", "use_beta_sigmoid": "use_beta_sigmoid_in_kernel", "do": "dO"}
MAMBA_KEYWORDS = {"v": "x", "g": "dt", "a": "A", "k": "B", "q": "C", "d": "D", "do": "dy"}
RECORDED = Path(__file__).with_name("signatures_1_35.txt").read_text().splitlines()[1:]


@pytest.fixture
def place(device):
    return "cuda" if device.kind is DeviceKind.GPU else "cpu"


def drawn(op, problem, place):
    values = draw_inputs(op, problem, np.random.default_rng(0))
    types = {port: torch.int32 if x.dtype.kind == "i" else torch.float32 for port, x in values.items()}
    return {port: torch.tensor(x, dtype=types[port], device=place) for port, x in values.items()}


def call(family, tensors, suffix="", function=None, **options):
    """With those of the tensors and options that the function has."""
    ours = getattr(linear_attention, NAMES[family] + suffix)
    names = MAMBA_KEYWORDS if family == "mamba2" else KEYWORDS
    arguments = {names.get(key, key): value for key, value in (tensors | options).items()}
    return (function or ours)(**{key: x for key, x in arguments.items() if key in inspect.signature(ours).parameters})


def oracle(op, tensors, options):
    return expected(op, {port: x.detach().cpu().double() for port, x in tensors.items()}, options)


def assert_near(got, want):
    assert got.shape == want.shape
    assert rms_error(got.detach().cpu(), want.detach().cpu() if torch.is_tensor(want) else want) < 1e-4


@pytest.mark.parametrize("line", RECORDED, ids=lambda line: line.partition("(")[0])
def test_a_signature_is_nvidias(line):
    name, _, parameters = line.partition("(")
    if name.startswith("cudnn::"):
        schema = getattr(torch.ops.cudnn, name.removeprefix("cudnn::")).default._schema
        ours = ", ".join(each.name + f"={each.default_value!r}" * each.has_default_value() for each in schema.arguments)
        assert f"{ours})" == parameters
    else:
        ours = inspect.signature(getattr(linear_attention, name)).parameters.values()
        assert str(inspect.Signature([each.replace(annotation=each.empty) for each in ours])) == f"({parameters}"


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("family", NAMES)
def test_results_and_gradients_match(family, compiled, place):
    problem = FAMILY_PROBLEMS[family]
    tensors = drawn(f"{family}_bwd", problem, place)
    leaves = {port: x.requires_grad_() for port, x in tensors.items() if port in GRADIENTS}
    function = getattr(linear_attention, NAMES[family])
    if compiled:
        torch.compiler.reset()
        function = torch.compile(function, fullgraph=True, backend="aot_eager", dynamic=family == "gdn")
    o, state = call(family, tensors, function=function, output_final_state=True, **problem.options)
    torch.autograd.backward([o, state], [tensors["do"], tensors["d_final_state"]])
    want = oracle(family, tensors, problem.options) | oracle(f"{family}_bwd", tensors, problem.options)
    assert_near(o, want["o"])
    assert_near(state, want["final_state"])
    for port, leaf in leaves.items():
        assert_near(leaf.grad, want[GRADIENTS[port]])


def test_the_operator_has_a_gradient_without_the_pre_gate_output(place):
    tensors = drawn("mamba2_bwd", Problem(inputs="z"), place)
    z = tensors["z"].requires_grad_()
    results = torch.ops.cudnn.mamba2_fwd(*(tensors[port] for port in ("v", "g", "a", "k", "q", "cu_seqlens")), z=z)
    assert [result.numel() for result in results[1:]] == [0] * 4
    results[0].backward(tensors["do"])
    assert_near(z.grad, oracle("mamba2_bwd", tensors, {})["dz"])


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("lengths", [(1, 1), (40, 9)])
def test_a_pool_is_updated_in_place(lengths, compiled, place):
    tensors = drawn("kda", Problem(lengths, inputs=""), place)
    tensors["initial_state"] = pool = torch.randn(5, 2, 16, 16, device=place)
    tensors["state_indices"] = torch.tensor([3, 1], device=place)
    want, before = oracle("kda", tensors, {}), pool.clone()
    function = torch.compile(linear_attention.kimi_delta_attention, fullgraph=True, backend="aot_eager")
    o, state = call("kda", tensors, function=function if compiled else None, output_final_state=True)
    assert state is pool and torch.equal(pool[::2], before[::2])
    assert_near(o, want["o"])
    assert_near(pool, want["final_state"])


def test_results_that_are_asked_for_follow_the_state(place):
    tensors = drawn("gdn", Problem((40, 9)), place)
    options = {"checkpoint_every_n_tokens": 32}
    _, state, checkpoints, context = call("gdn", tensors, output_context=True, plan_name="gdn_frost", **options)
    assert state.numel() == context.numel() == 0 and len(checkpoints) == 49 // 32 + 2
    assert_near(checkpoints[:3], oracle("gdn", tensors, options)["state_checkpoints"])


@pytest.mark.parametrize("family", ["gdn", "gdn2", "mamba2"])
def test_three_ranks_with_summaries_match_one_sequence(family, place):
    whole = drawn(f"{family}_bwd", Problem((60,), inputs=""), place)
    want = oracle(family, whole, {}) | oracle(f"{family}_bwd", whole, {})
    offsets = whole["cu_seqlens"] // 3
    ranks = [
        {port: x[start : start + 20] if len(x) == 60 else x for port, x in whole.items()} | {"cu_seqlens": offsets}
        for start in (0, 20, 40)
    ]
    states, transitions = map(torch.cat, zip(*(call(family, rank, "_summary") for rank in ranks)))
    backward = [call(family, rank, "_summary_bwd", output_transition=True) for rank in ranks]
    d_states, d_transitions = map(torch.cat, zip(*backward))
    for index, rank in enumerate(ranks):
        rows = slice(20 * index, 20 * index + 20)
        preceding = {"preceding_state_update": states[:index], "preceding_transition": transitions[:index]}
        o, _, _, composed = call(family, rank | preceding)
        assert_near(o, want["o"][rows])
        names = MAMBA_KEYWORDS if family == "mamba2" else KEYWORDS
        gradients = getattr(torch.ops.cudnn, f"{NAMES[family]}_bwd")(
            **{names.get(port, port): x for port, x in rank.items()},
            **({} if family == "mamba2" else {"scale": 0.25}),
            following_state_grad=d_states[index + 1 :],
            following_transition=d_transitions[index + 1 :],
            composed_initial_state=composed,
        )
        assert_near(gradients[1 if family == "mamba2" else 3], want["dg"][rows])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"q": torch.ones(38, 16)}, r"q has dims \[38, 16\]"),
        ({"q": torch.ones(38, 3, 16)}, "k is .* 2 heads must divide the output's 3"),
        ({"initial_state": torch.ones(2, 2, 16, 16)}, r"initial_state is .* must be \[3, 2, 16, 16\]"),
        ({"v": torch.ones(38, 2, 16).half()}, "v is HALF"),
        ({"gate_domain": "exp"}, "gate_domain must be 'log' or 'linear'"),
        ({"initial_state": None, "overwrite_initial_state": True}, "require initial_state"),
        ({"preceding_transition": torch.ones(1, 2, 16, 16)}, "preceding_transition requires preceding_state_update"),
    ],
)
def test_bad_input_is_named(change, words):
    with pytest.raises(ValueError, match=words):
        call("gdn", drawn("gdn", Problem(), "cpu") | change)


def test_a_wrong_call_is_a_type_error():
    for args, keywords in [((1,) * 5, {}), ((1,) * 6, {"q": 1}), ((1,) * 6, {"w": 1}), ((1,) * 40, {})]:
        with pytest.raises(TypeError, match="gated_delta_net"):
            linear_attention.gated_delta_net(*args, **keywords)
