import pytest

import cudnn_compat.torch


@pytest.fixture
def route():
    """Installs the route for one test, and gives its counts of calls, from zero."""
    handle, calls = cudnn_compat.torch.install(), cudnn_compat.torch.calls
    calls.update(dict.fromkeys(calls, 0))
    yield calls
    handle.remove()
