import pytest
import torch
import torch.nn.functional as F

import cudnn_compat as cudnn
from cudnn_compat.ops import causal_conv1d


def eager(x, weight, bias=None, activation="identity"):
    z = F.conv1d(F.pad(x, (weight.shape[1] - 1, 0)), weight[:, None], bias, groups=len(weight))
    return F.silu(z) if activation == "silu" else z


def drawn(dtype=torch.float64):
    """x, which is not contiguous, then weight and bias."""
    torch.manual_seed(0)
    return [t.to(dtype).requires_grad_() for t in (torch.randn(2, 9, 5).mT, torch.randn(5, 4), torch.randn(5))]


@pytest.mark.parametrize(("count", "activation"), [(3, "silu"), (2, "identity")])
def test_values_and_gradients_are_those_of_eager_torch(count, activation):
    inputs, dy = drawn()[:count], torch.randn(2, 5, 9, dtype=torch.float64)
    got, want = (function(*inputs, activation=activation) for function in (causal_conv1d, eager))
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(torch.autograd.grad(got, inputs, dy), torch.autograd.grad(want, inputs, dy))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_narrow_gradient_is_rounded_only_once(dtype, on_each_engine):
    place = "cpu" if on_each_engine.ordinal < 0 else "cuda"
    torch.manual_seed(0)
    x, weight, dy = (torch.randn(dims).to(dtype) for dims in ((2, 16, 64), (16, 4), (2, 16, 64)))
    (want,) = torch.autograd.grad(eager(wide := x.double().requires_grad_(), weight.double(), None, "silu"), wide, dy)
    y = causal_conv1d(x := x.to(place).requires_grad_(), weight.to(place), activation="silu")
    (got,) = torch.autograd.grad(y, x, dy.to(place))
    torch.testing.assert_close(got.cpu(), want.to(dtype))


def test_it_traces_without_a_graph_break():
    inputs = drawn()
    y = torch.compile(causal_conv1d, backend="aot_eager", fullgraph=True)(*inputs, "silu")
    want = torch.autograd.grad(eager(*inputs, "silu").sum(), inputs)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), inputs), want)


def test_the_raw_functions_take_addresses_and_cudnn_type_numbers(on_cpu):
    inputs = [t.contiguous() for t in drawn(torch.bfloat16)]
    dy = torch.randn(2, 5, 9).bfloat16()
    y, dx = (torch.full_like(dy, torch.nan) for _ in range(2))
    dweight, dbias = torch.full((5, 4), torch.nan), torch.full((5,), torch.nan)
    cudnn.causal_conv1d_forward(0, *(t.data_ptr() for t in (*inputs, y)), 2, 5, 9, 4, 9, 1)
    cudnn.causal_conv1d_backward(0, *(t.data_ptr() for t in (*inputs, dy, dx, dweight, dbias)), 2, 5, 9, 4, 9, 0, 1)
    wide = [t.detach().double().requires_grad_() for t in inputs]
    want = eager(*wide, "silu")
    for got, exact in zip((y, dx, dweight, dbias), (want, *torch.autograd.grad(want, wide, dy.double()))):
        torch.testing.assert_close(got, exact.to(got.dtype))


@pytest.mark.parametrize(("numbers", "message"), [((3, 0), "data type 3"), ((0, 2), "activation 2")])
def test_an_unknown_number_is_refused(numbers, message):
    with pytest.raises(RuntimeError, match=message):
        cudnn.causal_conv1d_forward(0, 0, 0, 0, 0, 2, 5, 9, 4, *numbers)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"activation": "relu"}, ValueError, "relu"),
        ({"weight": torch.ones(4, 4)}, ValueError, r"\[4, 4\]"),
        ({"bias": torch.ones(4)}, ValueError, "5 channels"),
        ({"bias": torch.ones(5).half()}, TypeError, "float16"),
    ],
)
def test_bad_arguments_are_refused(changes, error, message):
    with pytest.raises(error, match=message):
        causal_conv1d(**({"x": torch.ones(2, 5, 9), "weight": torch.ones(5, 4)} | changes))
