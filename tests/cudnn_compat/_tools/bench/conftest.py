from dataclasses import fields, replace

import pytest

from cudnn_compat._tools.bench import WORKLOADS

MOST = {"m": 24, "n": 32, "k": 48, "batch": 2, "side": 9, "queries": 20, "keys": 128, "rows": 12, "width": 40}


def shrunk(workload):
    sizes = {f.name: min(getattr(workload, f.name), MOST[f.name]) for f in fields(workload) if f.name in MOST}
    if "keys" in sizes and workload.queries == workload.keys:
        sizes["keys"] = sizes["queries"]
    return replace(workload, **sizes)


@pytest.fixture
def small(on_cpu):
    """Every workload at sizes that suit the reference engine."""
    return {name: shrunk(workload) for name, workload in WORKLOADS.items()}
