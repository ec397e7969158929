from pathlib import Path

import pytest

import hipdnn_core


@pytest.fixture
def spy(on_cpu, monkeypatch):
    """The calls that reach the spy engine, whose three plans come before the reference engine's one."""
    monkeypatch.setenv("HIPDNN_PLUGIN_DIR", str(Path(__file__).with_name("spy_engine.py")))
    calls = hipdnn_core.Handle().engines[0].calls
    calls.clear()
    return calls
