"""What only the compiled kernels of norms show."""

import re

import pytest

from cudnn_compat._tools.bench.workloads import graph_of
from hipdnn_core import find_target
from hipdnn_core.engines.gpu.backend import compiler
from tests.rocm.checks import Built

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["rms_fwd", "ln_fwd", "add_rms", "bn_relu", "bn_bwd", "instance_norm"])
def test_no_tile_changes_its_layout_through_lds(name):
    plan = Built.of(graph_of(f"memory/{name}"), find_target("gfx942"))
    listings = "".join(compiler.compiled(source, plan.target).asm["ttgir"] for source in plan.sources)
    assert "buffer_load" in listings
    assert [
        columns for columns in re.findall(r"convert_layout \S+ : tensor<\d+x(\d+)x", listings) if columns != "1"
    ] == []
