"""What all tests share: the `slow` marker, the device on which the GPU engine runs, and a cache of their own."""

import os
import tempfile

import pytest

import hipdnn_core

_TEST_DEVICE = os.environ.get("HIPDNN_TEST_DEVICE", "interpreter:gfx942")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow; add `-m slow` for only those")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left out unless --slow is given")
    if "HIPDNN_CACHE_DIR" not in os.environ:
        cache = tempfile.TemporaryDirectory(prefix="hipdnn-test-cache-", ignore_cleanup_errors=True)
        config.add_cleanup(cache.cleanup)
        os.environ["HIPDNN_CACHE_DIR"] = cache.name


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.fixture(scope="session")
def device():
    """Triton's interpreter with an MI300X's tiles, or the device that HIPDNN_TEST_DEVICE names, such as `gpu`."""
    return hipdnn_core.find_device(_TEST_DEVICE)


@pytest.fixture
def on_cpu(monkeypatch):
    """For tests that bind host arrays."""
    monkeypatch.setenv("HIPDNN_DEVICE", "cpu")


@pytest.fixture(params=["reference", "kernels"])
def on_each_engine(request, monkeypatch):
    """The CPU, and then `device`, as the current device."""
    name = "cpu" if request.param == "reference" else _TEST_DEVICE
    monkeypatch.setenv("HIPDNN_DEVICE", name)
    return hipdnn_core.find_device(name)
