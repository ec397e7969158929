"""Every kernel family, compiled for every AMD target."""

import re
from dataclasses import replace
from zlib import crc32

import pytest
import triton
from packaging.version import Version

from cudnn_compat._tools.bench import WORKLOADS, graph_of
from hipdnn_core import DataType, find_target
from hipdnn_core.engines.gpu.backend import binaries, compiler
from hipdnn_core.testing.cases import CASES, Builder
from tests.rocm.checks import TARGETS, Built, faults

OPS = sorted({case.op for case in CASES.values()})
GFX942 = find_target("gfx942")
WITHOUT_16_BIT_PRODUCTS = "^memory/|depthwise|mobilenet|gemm/fp8|float32|gdn_decode"


@pytest.mark.slow
@pytest.mark.parametrize("arch", TARGETS)
@pytest.mark.parametrize("name", WORKLOADS)
def test_benchmark_shapes(name, arch):
    built = Built.of(graph_of(name), find_target(arch))
    assert faults(built) == []
    assert built.multiplies or re.search(WITHOUT_16_BIT_PRODUCTS, name)


@pytest.mark.slow
@pytest.mark.parametrize("arch", TARGETS)
@pytest.mark.parametrize("op", OPS)
def test_every_op(op, arch):
    """Each target takes another of the op's rows."""
    rows, turn = [case for case in CASES.values() if case.op == op], crc32(op.encode()) + TARGETS.index(arch)
    case = rows[turn % len(rows)]
    graph = case.on(case.types[turn % len(case.types)], case.layouts[turn % len(case.layouts)]).lowered()
    assert faults(Built.of(graph, find_target(arch)), may_spill=True) == [], case.name


def scaled_product(depth=64, dtype=DataType.HALF):
    c = Builder(dtype, "packed")
    product = c.graph.matmul(c.input((1, 256, depth)), c.input((1, depth, 256)))
    c.output(c.graph.mul(product, c.scalar(2, rank=3)), (1, 256, 256))
    return c.lowered()


@pytest.mark.parametrize("arch", TARGETS)
def test_a_small_product(arch):
    built = Built.of(scaled_product(), find_target(arch))
    assert built.multiplies
    assert faults(built) == []


@pytest.mark.parametrize(
    ("step", "is_near"), [(256, True), (2**29 - 64, True), (2**29, False), (2**40, False), (-256, False)]
)
def test_buffer_loads_reach_only_2_gib_above_the_pointer(step, is_near):
    """They take an unsigned 32-bit offset on trust, so neither another GPU nor the interpreter would notice."""
    c = Builder(DataType.FLOAT, "packed")
    c.output(c.graph.relu(c.input((1, 2, 32), strides=(0, step, 1))), (1, 2, 32))
    (source,) = Built.of(c.lowered(), GFX942).sources
    listing = compiler.compiled(source, GFX942).asm["amdgcn"]
    assert ("buffer_load" in listing, "global_load" in listing) == (is_near, not is_near)


def only_fault(built):
    (fault,) = faults(built)
    return fault


def test_a_wrong_limit_of_lds_is_found_and_the_right_one_shrinks_the_tiles():
    graph, knobs = scaled_product(1024), {"tile_m": 64, "tile_n": 64, "stages": 4, "splits": 1}
    assert faults(Built.of(graph, GFX942, knobs)) == []
    assert "bytes of LDS" in only_fault(Built.of(graph, replace(GFX942, shared_memory=2**20), knobs))


@pytest.mark.slow
def test_a_spill_is_found():
    knobs = {"tile_m": 128, "tile_n": 128, "tile_k": 16, "warps": 2}
    assert "spills" in only_fault(Built.of(scaled_product(), find_target("gfx1201"), knobs))


def test_a_hostcall_buffer_is_found_and_a_pipelined_product_asks_for_none(monkeypatch):
    graph, target = scaled_product(1024), find_target("gfx950")
    assert faults(Built.of(graph, target, {"stages": 2, "splits": 1})) == []
    if Version(triton.__version__) >= Version("3.8"):  # older ones have no asynchronous copies by default
        monkeypatch.setattr(compiler, "_AMD_OPTIONS", {})
        monkeypatch.setattr(binaries, "_toolchain", lambda: "without our options")
        assert "hostcall" in only_fault(Built.of(graph, target, {"stages": 3, "splits": 1}))
        binaries.binary_of.cache_clear()


def test_a_product_without_the_matrix_units_is_found():
    built = Built.of(scaled_product(16, DataType.FLOAT), find_target("gfx1201"))  # RDNA has none for float32
    assert only_fault(replace(built, multiplies=True)) == "no kernel has a v_wmma instruction"


def test_code_for_another_target_is_found():
    built = replace(Built.of(scaled_product(), GFX942), target=find_target("gfx90a"), multiplies=False)
    assert "'gfx942'" in only_fault(built)


def drop_the_last_slot(schedule, built):
    schedule.slots.pop()


def forget_a_pointer(schedule, built):
    schedule.pointers.pop()


def pass_a_double(schedule, built):
    built.scalar_bits[schedule.scalars[0][1]] = 64


def pass_a_wide_size(schedule, built):
    schedule.slots[schedule.slots.index(256)] += 2**40


@pytest.mark.parametrize(
    ("plant", "complaint"),
    [
        (drop_the_last_slot, "arguments, and is given"),
        (forget_a_pointer, "is a pointer"),
        (pass_a_double, "has 32 bits"),
        (pass_a_wide_size, "has 32 bits"),
    ],
)
def test_wrongly_packed_arguments_are_found(plant, complaint):
    built = Built.of(scaled_product(), GFX942)
    plant(built.plan.schedule, built)
    assert complaint in only_fault(built)
