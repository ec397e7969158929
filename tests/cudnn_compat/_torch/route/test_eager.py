"""Calls without dropout take a short way when their sizes come again."""

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from cudnn_compat._torch.route import eager
from cudnn_compat.torch import served_plan_names
from tests.torch_checks import PLACE, assert_all_close, cudnn_sdpa, math_sdpa, randn

pytestmark = pytest.mark.usefixtures("route", "on_kernels")


def operands(offset=0, keys=40):
    """Of one decoding step, with the query at an offset in its storage."""
    q = randn(offset + 2 * 4 * 16, dtype=torch.float16)[offset:].view(2, 4, 1, 16)
    return q, *(randn(2, 2, keys, 16, dtype=torch.float16) for _ in range(2))


def check(*inputs, **options):
    got, want = (sdpa(*inputs, **options, enable_gqa=True) for sdpa in (cudnn_sdpa, math_sdpa))
    assert_all_close([got], [want], 4e-3)


@pytest.mark.parametrize("is_masked", [False, True])
def test_a_repeated_call_only_launches(is_masked, route, monkeypatch):
    for _ in range(3):
        check(*operands(), *[torch.rand(2, 1, 1, 40, device=PLACE) < 0.7] * is_masked)
        monkeypatch.setattr(eager, "plan_forward", None)
    assert route["fwd"] == 3


def test_a_repeated_call_gives_the_lse_where_it_is_asked_for():
    _, k, v = operands()
    cudnn_sdpa(k, k, v)
    o, lse = torch.ops.aten._scaled_dot_product_cudnn_attention(k, k, v, None, True)[:2]
    scores = k.double() @ k.double().mT / 4
    assert_all_close([o, lse], [scores.softmax(3) @ v.double(), scores.logsumexp(3, keepdim=True)], 4e-3)


def test_masked_decoding_is_right_at_every_alignment():
    for keys in (13, 14, 16, 20, 24, 32, 33):
        check(*operands(keys=keys), torch.rand(2, 1, 1, keys, device=PLACE) < 0.7)


def test_calls_that_differ_in_one_thing_do_not_share_a_launch():
    q, k, v = operands()
    check(q, k, v)
    check(q, k, v, scale=0.7)
    check(q, k, v, is_causal=True)
    check(q, k.transpose(1, 2).contiguous().transpose(1, 2), v)
    check(*operands(keys=41))
    check(*operands(offset=1))


def test_a_change_of_the_tf32_flag_is_seen():
    x, flags = randn(1, 1, 3, 16), torch.backends.cuda.matmul
    for flags.allow_tf32 in (True, False):
        cudnn_sdpa(x, x, x, scale=0.321)
    assert ["tf32" in name for name in served_plan_names()[-2:]] == [True, False]


def test_freed_storage_is_refused():
    q, k, v = operands()
    check(q, k, v)
    k.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match=r"'k'.* is empty or null"):
        cudnn_sdpa(q, k, v, enable_gqa=True)


def test_modes_and_profilers_still_see_the_operator():
    _, k, v = operands()
    cudnn_sdpa(k, k, v)
    with FlopCounterMode(display=False) as counter:
        cudnn_sdpa(k, k, v)
    with torch.autograd.profiler.profile() as profile:
        cudnn_sdpa(k, k, v)
    assert counter.get_total_flops() == 2 * 2 * k.numel() * 40
    assert "aten::_scaled_dot_product_cudnn_attention" in [event.name for event in profile.function_events]
