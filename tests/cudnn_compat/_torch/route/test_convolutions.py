"""`torch.cudnn_convolution` and its kin against torch's own convolutions in float64."""

import pytest
import torch
import torch.nn.functional as F

from cudnn_compat._torch.route import convolutions
from tests.torch_checks import TOLERANCES, assert_all_close, check_against, randn

pytestmark = pytest.mark.usefixtures("route")

FLAGS = False, False, False
SHAPES = (2, 4, 7, 8), (6, 2, 3, 2)


@pytest.fixture(autouse=True)
def exact_gradients(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def test_convolution_and_its_gradients():
    check_against(
        lambda x, w: torch.cudnn_convolution(x, w, [1, 0], [2, 1], [1, 2], 2, *FLAGS),
        lambda x, w: F.conv2d(x, w, None, [2, 1], [1, 0], [1, 2], 2),
        SHAPES,
    )


def test_transposed_convolution_and_its_gradients():
    check_against(
        lambda x, w: torch.cudnn_convolution_transpose(x, w, [1, 0], [1, 0], [2, 1], [1, 2], 2, *FLAGS),
        lambda x, w: F.conv_transpose2d(x, w, None, [2, 1], [1, 0], [1, 0], 2, [1, 2]),
        (SHAPES[0], (4, 3, 3, 2)),
    )


def test_convolution_into_a_given_tensor():
    x, w, out = *(randn(*dims) for dims in SHAPES), randn(2, 6, 5, 7)
    assert torch.cudnn_convolution(x, w, [0, 0], [1, 1], [1, 1], 2, *FLAGS, out=out) is out
    assert_all_close([out], [F.conv2d(x.double(), w.double(), groups=2)], 1e-4)


def test_three_spatial_dims():
    """Calls the kernels, which are not installed beside real cuDNN."""
    x, w = randn(1, 2, 4, 5, 6), randn(2, 2, 2, 3, 2)
    got = (
        convolutions.convolution(x, w, [1], [2], [1], 1, *FLAGS),
        convolutions.convolution_transpose(x, w, [1], [1], [2], [1], 1, *FLAGS),
    )
    x, w = x.double(), w.double()
    assert_all_close(got, (F.conv3d(x, w, None, 2, 1), F.conv_transpose3d(x, w, None, 2, 1, 1)), 1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_fused_activations(dtype, layout):
    x, w, bias, z = (randn(*dims, dtype=dtype) for dims in (*SHAPES, (6,), (2, 6, 4, 5)))
    x = x.contiguous(memory_format=layout)
    window = [2, 2], [1, 1], [1, 1], 2
    got = [
        torch.cudnn_convolution_relu(x, w, bias, *window),
        torch.cudnn_convolution_relu(x, w, None, *window),
        torch.cudnn_convolution_add_relu(x, w, z, 0.5, bias, *window),
        torch.cudnn_convolution_add_relu(x, w, z, None, None, *window),
    ]
    y, bias = F.conv2d(x.double(), w.double(), None, *window), bias[:, None, None]
    assert_all_close(got, [each.relu() for each in (y + bias, y, y + 0.5 * z + bias, y + z)], TOLERANCES[dtype])
    assert all(each.is_contiguous(memory_format=layout) and each.dtype == dtype for each in got)


def test_compiles():
    def fused(x, w):
        return torch.cudnn_convolution_relu(x, w, None, [1, 1], [0, 0], [1, 1], 2)

    x, w = (randn(*dims) for dims in SHAPES)
    assert torch.equal(torch.compile(fused, fullgraph=True, backend="aot_eager")(x, w), fused(x, w))


@pytest.mark.parametrize(
    ("weight", "bias", "stride", "groups", "words"),
    [
        ((6, 2, 3, 2), None, [1, 1], 1, "1 groups does not take the 4 input channels"),
        ((6, 4, 3, 2), (5,), [1, 1], 1, "each of 6 filters"),
        ((6, 4, 9, 2), None, [1, 1], 1, r"output of size \[-1, 7\]"),
        ((6, 4, 3, 2), None, [1, 0], 1, "stride must be at least 1"),
        ((6, 4, 3, 2), None, [1, 1, 1], 1, "2 spatial dims"),
    ],
)
def test_bad_arguments_are_named(weight, bias, stride, groups, words):
    with pytest.raises(RuntimeError, match=words):
        torch.cudnn_convolution_relu(randn(*SHAPES[0]), randn(*weight), bias and randn(*bias), stride, [0], [1], groups)
