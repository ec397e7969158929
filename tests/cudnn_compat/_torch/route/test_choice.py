"""Which backend a call falls to, and what installing and removing the route leave behind."""

import gc
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch.backends.cuda import SDPAParams, can_use_cudnn_attention
from torch.nn.attention import SDPBackend, sdpa_kernel

import cudnn_compat as cudnn
from cudnn_compat._torch.route import installation
from tests.torch_checks import PLACE, cudnn_sdpa, math_sdpa, randn, sdpa_on

CUDNN, FLASH, MATH = SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.MATH
EFFICIENT = SDPBackend.EFFICIENT_ATTENTION
X = randn(1, 2, 4, 16, dtype=torch.float16)
NARROW = X[..., :8]
without_real_cudnn = pytest.mark.skipif(installation.has_real_cudnn(), reason="torch itself would choose cuDNN")


@pytest.fixture(autouse=True, scope="module")
def settled_order():
    """Beside real cuDNN, torch's first attention on a GPU overwrites the priority order."""
    F.scaled_dot_product_attention(X, X, X)


@pytest.mark.parametrize(
    ("backends", "set_priority", "value", "is_ours"),
    [
        ([CUDNN], False, X, True),
        ([MATH, CUDNN], False, X, True),
        pytest.param([CUDNN, FLASH], False, X, False, marks=without_real_cudnn),
        ([CUDNN, FLASH], False, NARROW, True),
        ([CUDNN, FLASH, MATH], False, NARROW, True),
        ([CUDNN, FLASH], True, X, True),
        ([FLASH, CUDNN], True, X, False),
        ([MATH, CUDNN], True, X, False),
        ([FLASH, EFFICIENT, MATH, CUDNN], True, NARROW, False),
        ([MATH], False, X, False),
        ([FLASH], False, X, False),
    ],
)
def test_the_order_of_backends(backends, set_priority, value, is_ours, route):
    got = sdpa_on(*backends, set_priority=set_priority)(X, X, value)
    assert route["fwd"] == is_ours
    torch.testing.assert_close(got, math_sdpa(X, X, value), rtol=4e-3, atol=4e-3)
    with sdpa_kernel(backends, set_priority=set_priority):
        assert (torch._fused_sdp_choice(X, X, value) == int(CUDNN)) == is_ours


@without_real_cudnn
def test_calls_with_no_context_are_ours_only_if_preferred(route):
    def count():
        F.scaled_dot_product_attention(X, X, NARROW)
        return route["fwd"]

    assert count() == 0
    cudnn.torch.install(prefer=True)
    assert count() == 1
    cudnn.torch.install()
    assert count() == 2
    with sdpa_kernel(MATH):
        assert count() == 2
    cudnn.torch.install(prefer=False)
    assert count() == 2


WIDE = randn(1, 1, 2, 1024)


@pytest.mark.parametrize(
    ("arguments", "reason", "math_can"),
    [
        ((X.double(), X.double(), X.double(), None, 0.0, False), "float64", True),
        ((WIDE, WIDE, WIDE, None, 0.0, False), "head size is 1024", True),
        ((X, X, X, X[..., :4], 0.0, True), "attn_mask and is_causal", False),
        ((X, X, X, X, 0.0, False), r"attn_mask \(1, 2, 4, 16\) does not broadcast", False),
        ((X, X, X, X[..., :4].int(), 0.0, False), "attn_mask is torch.int32", False),
        ((X, NARROW, X, None, 0.0, False), r"key \(1, 2, 4, 8\)", False),
        ((X.repeat(1, 2, 1, 1), X, X, None, 0.0, False), "enable_gqa=False", False),
        ((X, X, X, None, 1.5, False), "dropout_p is 1.5", False),
    ],
)
def test_what_we_cannot_take_has_a_reason_or_falls_through(arguments, reason, math_can, route):
    with pytest.raises(RuntimeError, match=f"No available kernel.*{reason}"):
        cudnn_sdpa(*arguments)
    with pytest.warns(UserWarning, match=reason):
        assert not can_use_cudnn_attention(SDPAParams(*arguments, False), debug=True)
    if math_can:
        assert torch.equal(sdpa_on(CUDNN, MATH, set_priority=True)(*arguments), math_sdpa(*arguments))
    assert route["fwd"] == 0


def test_can_use_follows_the_switch(route):
    params = SDPAParams(X, X, X, None, 0.0, True, False)
    assert can_use_cudnn_attention(params)
    with sdpa_kernel(MATH):
        assert not can_use_cudnn_attention(params)


def test_meta_tensors_stay_torchs(route):
    cudnn.torch.install(prefer=True)
    assert F.scaled_dot_product_attention(*[X.to("meta")] * 3).shape == X.shape


def is_routed():
    before = cudnn.torch.calls["fwd"]
    sdpa_on(CUDNN, MATH, set_priority=True)(X, X, X)
    return cudnn.torch.calls["fwd"] > before


def torch_state():
    order, tag = torch._C._get_sdp_priority_order(), torch.compiler.config.cache_key_tag
    return order, tag, torch._C._can_use_cudnn_attention, torch._C._dispatch_dump("aten::scaled_dot_product_attention")


def test_the_route_lasts_until_its_last_handle_is_removed():
    before = torch_state()
    with warnings.catch_warnings(action="error"):
        cudnn.torch.install()
        gc.collect()
        assert is_routed()
        installed, other = cudnn.torch.install(prefer=True), cudnn.torch.install_sdpa_overrides()
    assert torch.compiler.config.cache_key_tag != before[1]
    installed.remove()
    installed.remove()
    assert is_routed()
    other.remove()
    assert not is_routed()
    assert torch_state() == before


def test_the_provider():
    torch.nn.attention.activate_flash_attention_impl("CUDNN")
    assert is_routed()
    torch.nn.attention.restore_flash_attention_impl()
    assert not is_routed()


def test_a_torch_that_lacks_a_private_name_gets_one_warning_and_stays_as_it_was(monkeypatch):
    before = torch_state()
    monkeypatch.setattr(installation, "_route", installation._Route())
    with monkeypatch.context() as patch, pytest.warns(RuntimeWarning, match="_set_sdp_priority_order") as caught:
        patch.delattr(torch._C, "_set_sdp_priority_order")
        cudnn.torch.install()
        cudnn.torch.install_sdpa_overrides().remove()
    assert len(caught) == 1
    assert torch_state() == before
    assert not is_routed()


@pytest.mark.skipif(PLACE != "cuda", reason="needs a GPU")
def test_beside_a_gpu_host_tensors_stay_torchs(route):
    cudnn.torch.install(prefer=True)
    F.scaled_dot_product_attention(X.cpu(), X.cpu(), X.cpu())
    assert route["fwd"] == 0
