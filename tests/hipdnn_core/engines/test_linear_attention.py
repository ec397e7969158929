"""Linear attention on both engines, against the float64 oracle."""

from dataclasses import replace

import numpy as np
import pytest

from hipdnn_core import DataType, GateDomain, find_device
from hipdnn_core.testing.cases.linear_attention import FAMILY_PROBLEMS, PROBLEMS, Problem, draw_inputs
from tests.linear_attention_oracle import check, expected, rms_error, run

NORM = {"use_qk_l2norm": True}
FOLDED = "preceding_state_update preceding_transition following_state_grad following_transition composed_initial_state"
AROUND_CHUNKS = Problem((0, 1, 15, 16, 17, 31, 32, 33, 63, 64, 65, 129), (1, 1, 1), options=NORM)
STEEP = Problem((130, 20), (1, 1, 1), options=NORM, log_decay=-5)
DECODE = Problem((1, 2, 0, 1), (1, 1, 2), 24, 40, options=NORM)

FORMS = {
    "gdn around chunks": AROUND_CHUNKS,
    "kda around chunks": AROUND_CHUNKS,
    "gdn steep": STEEP,
    "kda steep": STEEP,
    "mamba2 steep": replace(STEEP, options={"dt_softplus": False}),
    "gdn no states or norm": Problem((40, 70), (2, 2, 1), inputs="", options={"scale": 0.5}),
    "gdn keys of v's heads": Problem((40,), (1, 2, 2), options=NORM),
    "gdn olmo's sizes": Problem((40,), (1, 1, 1), 96, 192, options=NORM),
    "kda largest sizes": Problem((40,), (1, 1, 1), 256, 256, options=NORM),
    "gdn2 odd sizes": Problem((40, 30), (1, 1, 1), 5, 3, options={"use_beta_sigmoid": True, **NORM}),
    "gdn unused tokens": Problem((40, 3), inputs="a_log", options={"safe_gate": True, **NORM}, padding=(3, 70)),
    "mamba2 unused tokens": replace(FAMILY_PROBLEMS["mamba2"], lengths=(40,), padding=(2, 5)),
    "kda linear gate": Problem(options={"gate_domain": GateDomain.LINEAR, **NORM}),
    "kda lower bound": Problem(inputs="dt_bias", options={"safe_gate": True, "gate_lower_bound": -2, **NORM}),
    "gdn2 guard": Problem(options={"beta_guard": True, **NORM}, log_decay=-0.01),
    "gdp epsilon": Problem(heads=(2, 1, 1), options={"num_householder": 2, "qk_l2norm_eps": 4.0, **NORM}),
    "mamba2 clamp": Problem(inputs="d", options={"dt_min": 0.0625, "dt_max": 0.25, "d_per_channel": True}),
    "kda context parallel": Problem(inputs=f"initial_state d_final_state {FOLDED}", options=NORM),
    "mamba2 context parallel": Problem(inputs=FOLDED),
}
"""Each is run forward and backward."""
FORWARD_FORMS = {
    **{f"{family} decode": DECODE for family in ("gdn", "kda", "gdn2")},
    "gdp decode": DECODE.with_options(num_householder=2),
    "mamba2 decode": replace(DECODE, inputs="initial_state dt_bias d z", options={}, padding=(1, 1)),
    "gdn pool": Problem((40, 0, 33), inputs="initial_state state_indices", options=NORM),
    "kda checkpoints": Problem((70, 0, 32, 5), options={"checkpoint_every_n_tokens": 32, **NORM}),
    "gdn checkpoints off the chunks": Problem((20, 7), options={"checkpoint_every_n_tokens": 7, **NORM}),
    **{
        f"gdp checkpoints after {n}": Problem(
            (40, 16, 3), options={"checkpoint_every_n_tokens": n, "checkpoint_after_block": True, "num_householder": 2}
        )
        for n in (5, 32)
    },
}
RUNS = {
    **{name: (name.split("/")[0], problem) for name, problem in PROBLEMS.items()},
    **{name: (name.split()[0], problem) for name, problem in (FORMS | FORWARD_FORMS).items()},
    **{f"{name} backward": (f"{name.split()[0]}_bwd", problem) for name, problem in FORMS.items()},
}


@pytest.fixture(params=["reference", "kernels"])
def engine(request, device):
    return find_device("cpu") if request.param == "reference" else device


@pytest.mark.parametrize("name", RUNS)
def test_the_reference_matches_the_oracle(name):
    check(*RUNS[name], find_device("cpu"), DataType.DOUBLE)


@pytest.mark.parametrize("name", RUNS)
def test_the_kernels_match_the_oracle(name, device):
    check(*RUNS[name], device)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [DataType.HALF, DataType.FLOAT])
@pytest.mark.parametrize("family", FAMILY_PROBLEMS)
@pytest.mark.parametrize("suffix", ["", "_bwd"])
def test_the_kernels_match_the_oracle_at_a_models_sizes(family, suffix, dtype, device):
    problem = replace(FAMILY_PROBLEMS[family], lengths=(200, 64), key_dim=128, value_dim=128)
    check(family + suffix, problem, device, dtype)


@pytest.mark.parametrize("op", ["gdn_summary", "kda_summary"])
def test_a_transition_keeps_its_precision_as_it_decays(op):
    """Over a chunk of 64 it falls far below fp16's range."""
    check(op, Problem((64,), (1, 1, 1), options=NORM, log_decay=-0.4), find_device("interpreter:sm_90"))


@pytest.mark.parametrize("op", ["gdp", "gdp_bwd"])
def test_the_updates_of_a_token_may_have_an_axis_of_their_own(op, engine):
    def by_token(values):
        return values | {port: values[port].reshape(-1, 3, *values[port].shape[1:]) for port in ("k", "v", "beta")}

    check(op, FAMILY_PROBLEMS["gdp"], engine, layout="padded", change=by_token)


@pytest.mark.parametrize("op", ["gdn", "kda", "kda_bwd"])
def test_a_gate_of_minus_infinity_clears_the_state(op, engine):
    def with_resets(values):
        values["g"][[5, 40]] = -np.inf
        return values

    check(op, Problem((70,), (1, 1, 1), options=NORM), engine, change=with_resets)


@pytest.mark.parametrize("op", ["gdn_bwd", "kda_bwd", "mamba2", "mamba2_bwd"])
def test_unused_tokens_may_hold_anything(op, engine):
    problem = replace(FAMILY_PROBLEMS[op.removesuffix("_bwd")], lengths=(20,), padding=(2, 3))
    values = draw_inputs(op, problem, np.random.default_rng(0))
    _, clean = run(op, values, problem.options, engine)
    for port in values.keys() & {"q", "k", "v", "g", "beta", "do", "z", "o_pre"}:
        values[port][:2] = values[port][-3:] = np.nan
    for port, result in run(op, values, problem.options, engine)[1].items():
        assert np.isfinite(result).all() and np.array_equal(result, clean[port]), port


@pytest.mark.parametrize("lengths", [(), (0, 0)])
@pytest.mark.parametrize("op", ["gdn", "gdn_bwd"])
def test_no_tokens_hand_the_states_on(op, lengths, engine):
    problem = replace(FAMILY_PROBLEMS["gdn"], lengths=lengths)
    inputs, got = run(op, draw_inputs(op, problem, np.random.default_rng(0)), problem.options, engine)
    if op == "gdn":
        assert np.array_equal(got["final_state"], inputs["initial_state"])
    else:
        assert np.array_equal(got["d_initial_state"], inputs["d_final_state"])
        assert not got["d_a_log"].any() and not got["d_dt_bias"].any()


@pytest.mark.parametrize("lengths", [(1, 1, 1), (40, 20, 30)])
def test_a_pools_other_rows_stay_untouched(lengths, engine):
    problem = Problem(lengths, inputs="initial_state state_indices", options=NORM)
    values = draw_inputs("gdn", problem, np.random.default_rng(0)) | {"state_indices": np.array([2, -1, 2**32])}
    inputs, got = run("gdn", values, NORM, engine)
    del inputs["state_indices"]
    inputs["initial_state"] = (
        inputs["initial_state"][[2, 0, 0]] * inputs["g"].new_tensor([1, 0, 0])[:, None, None, None]
    )
    want = expected("gdn", inputs, NORM)
    assert np.isnan(got["final_state"][:2]).all()
    assert rms_error(got["final_state"][2], want["final_state"][0]) < 2e-2
    assert rms_error(got["o"], want["o"]) < 2e-2


@pytest.mark.parametrize("offsets", [(0, 90, 10, 2**31 - 1), (-5, 2**30, -(2**31), 70), (70, 40, 20, 0)])
@pytest.mark.parametrize("op", ["kda", "gdn_bwd"])
def test_bad_offsets_write_nothing_outside_the_buffers(op, offsets, engine):
    """`run` raises for a changed byte around any buffer."""
    problem = Problem((40, 0, 30), (1, 1, 1), options=NORM)
    values = draw_inputs(op, problem, np.random.default_rng(0)) | {"cu_seqlens": np.array(offsets)}
    assert run(op, values, NORM, engine)[1]


@pytest.mark.parametrize("op", ["gdn", "kda", "gdn_bwd"])
@pytest.mark.parametrize("length", [1, 70])
def test_batch_invariant_bits_do_not_depend_on_the_neighbours(op, length, device):
    options = {"batch_invariant": True, **NORM}
    together = draw_inputs(op, Problem((45, length), (1, 1, 1), options=options), np.random.default_rng(0))

    def own(port, array):
        return array[1:] if port.endswith("state") else array[45:]

    alone = {port: own(port, value) for port, value in together.items()} | {"cu_seqlens": np.array([0, length])}
    got, want = (run(op, values, options, device)[1] for values in (together, alone))
    for port in want:
        assert np.array_equal(own(port, got[port]), want[port]), port
