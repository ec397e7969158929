from dataclasses import fields, replace

import numpy as np
import pytest

from cudnn_compat._tools.bench import WORKLOADS

MOST = {"m": 24, "n": 32, "k": 48, "batch": 2, "side": 9, "queries": 20, "keys": 128, "rows": 12, "width": 40}


def shrunk(workload):
    if workload.family == "linear attention":
        lengths = tuple(min(length, 40) for length in workload.lengths[:5])
        return replace(workload, lengths=lengths, key_heads=workload.key_heads // 16, heads=2, size=16)
    sizes = {
        f.name: np.minimum(getattr(workload, f.name), MOST[f.name]).tolist() for f in fields(workload) if f.name in MOST
    }
    if isinstance(sizes.get("side"), list):
        sizes["side"] = tuple(sizes["side"])
    elif getattr(workload, "padding", None) == 0:
        sizes["side"] = 2 * workload.window
    if getattr(workload, "window", 0) == 1024:
        sizes["window"] = 7
    if "keys" in sizes and workload.queries == workload.keys:
        sizes["keys"] = sizes["queries"]
    return replace(workload, **sizes)


@pytest.fixture
def small(on_cpu):
    """Every workload at sizes that suit the reference engine."""
    return {name: shrunk(workload) for name, workload in WORKLOADS.items()}
