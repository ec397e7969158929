"""What only the compiled linear-attention kernels show."""

import re
from dataclasses import replace

import numpy as np
import pytest

from hipdnn_core import DataType, find_target
from hipdnn_core.engines.gpu.backend import compiler
from hipdnn_core.testing.cases import Builder
from hipdnn_core.testing.cases.linear_attention import FAMILY_PROBLEMS, declare_node, draw_inputs
from tests.rocm.checks import Built, faults

pytestmark = pytest.mark.slow


def built(op, key_dim, value_dim, arch, dtype=DataType.BFLOAT16, knobs=None):
    problem = replace(FAMILY_PROBLEMS[op.removesuffix("_bwd")], key_dim=key_dim, value_dim=value_dim)
    c = Builder(dtype, "packed")
    declare_node(c, op, draw_inputs(op, problem, np.random.default_rng(0)), problem.options)
    return Built.of(c.lowered(), find_target(arch), knobs)


def test_no_loop_prefetches_over_a_product_in_flight():
    """See the compiler faults in docs/kernels.md. The race spoils a few tiles in thousands, so small runs miss it."""
    plan = built("gdn_bwd", 128, 128, "sm_90", knobs={"stages": 2, "tile_k": 64, "tile_n": 32})
    listings = [compiler.compiled(source, plan.target).asm["ttgir"] for source in plan.sources]
    prefetching = [listing for listing in listings if "async_copy_global_to_local" in listing]
    assert any("warp_group_dot" in listing for listing in prefetching)
    assert not any(re.search(r"pendings = [1-9]", listing) for listing in prefetching)


@pytest.mark.parametrize(
    ("op", "key_dim", "value_dim", "arch", "dtype"),
    [
        ("gdn", 96, 192, "gfx1100", DataType.BFLOAT16),
        ("gdn", 256, 256, "gfx942", DataType.BFLOAT16),
        ("mamba2", 128, 64, "gfx90a", DataType.BFLOAT16),
    ],
)
def test_other_models_sizes_do_not_spill(op, key_dim, value_dim, arch, dtype):
    assert faults(built(op, key_dim, value_dim, arch, dtype)) == []
