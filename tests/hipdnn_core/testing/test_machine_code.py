"""The loop report, on assembly whose cost can be worked out on paper."""

import pytest

from hipdnn_core import GraphError
from hipdnn_core.testing import report_kernel

MFMA = "v_mfma_f32_16x16x16_bf16 v[0:3], v[4:5], v[6:7], v[0:3]"  # 4,096 multiply-adds: 16 cycles on gfx942
ADD = "v_add_f32_e32 v9, v9, v9"
LOAD = "buffer_load_dwordx4 v[4:7], v8, s[0:3], 0 offen"  # 1 KiB: 16 cycles
WHOLE_LDS = 65536


def kernel(*body, arch="gfx942", registers=128, waves=4, before=()):
    lanes = 64 if arch.startswith("gfx9") else 32
    lines = [
        f'.amdgcn_target "amdgcn-amd-amdhsa--{arch}"',
        *before,
        ".LBB0_1: ; the loop",
        *body,
        "s_cbranch_scc1 .LBB0_1",
        "s_endpgm",
        ".amdhsa_kernel example",
        f"  .amdhsa_next_free_vgpr {registers}",
        "  - .group_segment_fixed_size: 0",
        f"    .max_flat_workgroup_size: {waves * lanes}",
        f"    .vgpr_count: {registers}",
        "    .vgpr_spill_count: 3",
        f"    .wavefront_size: {lanes}",
    ]
    return "\n".join(lines)


def hot_loop(*body, lds=WHOLE_LDS, latency=300, **options):
    return report_kernel(kernel(*body, **options), lds, latency=latency).loops[0]


@pytest.mark.parametrize(
    ("arch", "registers", "lds", "waves_per_simd"),
    [
        ("gfx942", 256, 0, 2),
        ("gfx942", 257, 0, 1),
        ("gfx942", 24, 0, 8),
        ("gfx942", 24, 20000, 3),
        ("gfx950", 24, 40000, 4),
        ("gfx1100", 121, 0, 10),
    ],
)
def test_registers_and_lds_limit_the_occupancy(arch, registers, lds, waves_per_simd):
    report = report_kernel(kernel(ADD, arch=arch, registers=registers), lds)
    assert (report.waves_per_simd, report.registers, report.spills) == (waves_per_simd, registers, 3)


@pytest.mark.parametrize(
    ("arch", "instruction", "cycles", "throughput"),
    [
        ("gfx90a", "v_mfma_f32_16x16x16bf16_1k", 32, 1),
        ("gfx942", "v_mfma_f32_32x32x8_f16", 32, 1),
        ("gfx942", "v_mfma_f32_16x16x32_fp8_fp8", 16, 2),
        ("gfx942", "v_mfma_f32_16x16x4_f32", 32, 1 / 8),
        ("gfx950", "v_mfma_f32_16x16x16_bf16", 16, 1 / 2),
        ("gfx950", "v_mfma_scale_f32_16x16x128_f8f6f4 v0 cbsz:4", 32, 2),
        ("gfx950", "v_mfma_scale_f32_16x16x128_f8f6f4 v0 cbsz:4 blgp:4", 16, 4),
        ("gfx1201", "v_wmma_f32_16x16x16_bf16", 16, 1),
    ],
)
def test_products_alone_reach_the_published_peak(arch, instruction, cycles, throughput):
    loop = hot_loop(*[instruction] * 4, arch=arch, lds=0)
    assert loop.unit_cycles["matrix"] == 4 * cycles
    assert (loop.replay, loop.throughput) == pytest.approx((1, throughput), rel=0.05)


def test_three_vector_instructions_hide_behind_a_product_and_packed_ones_do_not():
    assert hot_loop(MFMA, ADD, ADD).cycles == 16  # the branch is the third
    assert hot_loop(MFMA, *[ADD] * 6).cycles == 32
    assert hot_loop(MFMA, "v_pk_mul_f32 v[0:1], v[0:1], v[0:1]").cycles == 16 + 4 + 4


def test_a_load_costs_its_latency_only_if_it_is_awaited_at_once():
    assert hot_loop(LOAD, "s_waitcnt vmcnt(0)", MFMA, latency=1000).cycles == 16 + 1000 + 4 + 4
    assert hot_loop(LOAD, *[MFMA] * 80, "s_waitcnt vmcnt(0)", latency=1000).replay == pytest.approx(1, abs=0.01)


def test_a_barrier_makes_each_wave_wait_for_the_last_ones_load():
    loop = hot_loop(LOAD, "s_waitcnt vmcnt(0)", "s_barrier", MFMA)
    assert (loop.barriers, loop.cycles) == (1, 4 * 16 + 300 + 4 + 4 + 4)


def test_the_hottest_loop_comes_first_without_its_optional_arithmetic():
    other = [".LBB0_7:", ADD, "s_cbranch_scc1 .LBB0_7"]
    masked = [MFMA, "s_cbranch_vccz .LBB0_2", ADD, ".LBB0_2:", "s_cbranch_vccz .LBB0_3", MFMA, ".LBB0_3:"]
    loops = report_kernel(kernel(*masked, before=other), 0).loops
    assert [(each.instructions["matrix"].total(), each.instructions["vector"].total()) for each in loops] == [
        (2, 0),
        (0, 1),
    ]


@pytest.mark.parametrize(
    ("code", "options", "complaint"),
    [
        (b"\xff\x00 no assembly", {}, "expected an AMD code object"),
        (kernel(ADD, arch="gfx1030"), {}, "no model of gfx1030"),
        (kernel(ADD).replace(".wavefront_size", ".other"), {}, "does not give its .wavefront_size"),
        (kernel("s_branch .LBB0_9"), {}, "no such label"),
        (kernel(ADD), {"resident": 0}, "resident"),
    ],
)
def test_what_cannot_be_read_is_refused(code, options, complaint):
    with pytest.raises(GraphError, match=complaint):
        report_kernel(code, 0, **options)
