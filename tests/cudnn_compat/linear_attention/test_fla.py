"""`cudnn.fla`, on a stand-in for flash-linear-attention that has its two entry points."""

import sys
from types import ModuleType

import pytest
import torch
import torch.nn.functional as F

from cudnn_compat import fla
from tests.linear_attention_oracle import expected, rms_error


def chunk(q, k, v, g, beta, scale=None, initial_state=None, output_final_state=False, cp_context=None, **kwargs):
    return "fla's own"


@pytest.fixture
def modules(monkeypatch):
    made = {name: ModuleType(name) for name in ("fla", "fla.ops", "fla.ops.gated_delta_rule", "fla.ops.kda", "model")}
    for name, module in made.items():
        monkeypatch.setitem(sys.modules, name, module)
    made["model"].chunk_gated_delta_rule = made["fla.ops.gated_delta_rule"].chunk_gated_delta_rule = chunk
    made["model"].chunk_kda = made["fla.ops.kda"].chunk_kda = chunk
    yield made
    fla.restore_fla()


def test_patches_reach_importers_and_are_undone(modules, capsys):
    fla.accelerate_fla(targets="gdn")
    assert fla.is_accelerated() and not fla.is_accelerated("kda") and modules["model"].chunk_kda is chunk
    fla.accelerate_fla()
    assert capsys.readouterr().out.count("gated_delta_rule") == 1
    assert modules["model"].chunk_kda(*[None] * 5, cp_context=object()) == "fla's own"
    assert fla.last_path() == "fallback:cp_context"
    fla.restore_fla()
    assert not fla.is_accelerated() and modules["model"].chunk_gated_delta_rule is chunk


def test_a_missing_target_patches_nothing(modules):
    del modules["fla.ops.kda"].chunk_kda
    for targets, error in [(["gdn", "kda"], ImportError), (["gdn", "gated_mlp"], ImportError), ("gla", ValueError)]:
        with pytest.raises(error):
            fla.accelerate_fla(targets=targets)
    assert not fla.is_accelerated()


@pytest.mark.parametrize(("family", "lower_bound"), [("gdn", None), ("kda", None), ("kda", -3.0)])
def test_flas_layouts_and_gates_are_kept(modules, family, lower_bound):
    torch.manual_seed(0)
    gate = (2, 8) if family == "kda" else (2,)
    q, k, v, g, beta = (torch.randn(3, 7, *dims) for dims in [(2, 8), (2, 8), (2, 4), gate, (2,)])
    state, a_log, dt_bias = torch.randn(3, 2, 8, 4), torch.randn(2), torch.randn(gate)
    fla.accelerate_fla(verbose=False)
    function = getattr(modules["model"], "chunk_kda" if family == "kda" else "chunk_gated_delta_rule")
    o, final = function(
        *(q, k, v, g, beta.sigmoid(), None, state, True),
        use_qk_l2norm_in_kernel=True,
        use_gate_in_kernel=True,
        A_log=a_log,
        dt_bias=dt_bias.flatten(),
        lower_bound=lower_bound,
    )
    assert fla.last_path() == "native"
    amplitude = a_log.exp().reshape(2, *[1] * (len(gate) - 1))
    g = lower_bound * (amplitude * (g + dt_bias)).sigmoid() if lower_bound else -amplitude * F.softplus(g + dt_bias)
    packed = {port: x.flatten(0, 1) for port, x in {"q": q, "k": k, "v": v, "g": g, "beta": beta.sigmoid()}.items()}
    packed |= {"initial_state": state.mT, "cu_seqlens": torch.arange(4) * 7}
    want = expected(family, {port: x.double() for port, x in packed.items()}, {"use_qk_l2norm": True})
    assert rms_error(o.flatten(0, 1), want["o"]) < 1e-5 and rms_error(final.mT, want["final_state"]) < 1e-5
