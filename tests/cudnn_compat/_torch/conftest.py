import pytest

import cudnn_compat.torch
from tests.torch_checks import PLACE


@pytest.fixture
def route():
    """Installs the route for one test, and gives its counts of calls, from zero."""
    handle, calls = cudnn_compat.torch.install(), cudnn_compat.torch.calls
    calls.update(dict.fromkeys(calls, 0))
    yield calls
    handle.remove()


@pytest.fixture
def on_kernels(monkeypatch):
    """Without a GPU, tensors go to the GPU engine's kernels in the interpreter, and not to NumPy."""
    if PLACE == "cpu":
        monkeypatch.setenv("HIPDNN_DEVICE", "interpreter:gfx942")
