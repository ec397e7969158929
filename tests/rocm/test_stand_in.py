"""The whole product on CuPy's real ROCm wheel, over the stand-in library."""

import json
from pathlib import Path

import pytest

from cudnn_compat._tools.cli import main

PROGRAM = "-m", "cudnn_compat", "run", "--", "python", Path(__file__).with_name("programs.py")


@pytest.mark.parametrize("gpu", ["gfx942", *(pytest.param(g, marks=pytest.mark.slow) for g in ("gfx1151", "gfx1030"))])
def test_hip_gets_the_stream_the_grid_the_lds_and_every_argument(gpu, on_rocm):
    on_rocm(gpu, *PROGRAM, "launch")


def test_each_handle_launches_on_its_own_gpu(on_rocm):
    on_rocm("gfx942 gfx1201 gfx942", *PROGRAM, "two_devices")


def test_errors_of_hip_come_out_as_ours(on_rocm):
    on_rocm("gfx942", *PROGRAM, "errors")


def test_a_compiled_plan_needs_triton_only_on_another_target(on_rocm, tmp_path):
    on_rocm("", *PROGRAM, "store")
    assert main(["compile", str(tmp_path / "graph"), "--target", "gfx942", "-o", str(tmp_path / "plan")]) == 0
    empty_cache = {"HIPDNN_CACHE_DIR": str(tmp_path / "cache")}
    assert on_rocm("gfx942-partition", *PROGRAM, "load_without_triton", **empty_cache) == "gfx942\n"
    assert "needs Triton" in on_rocm("gfx1201", *PROGRAM, "load_without_triton", **empty_cache)
    assert on_rocm("gfx1201", *PROGRAM, "load") == "gfx1201\n"


@pytest.mark.slow
def test_the_winner_of_tuning_comes_first_on_that_card_only(on_rocm, tmp_path):
    cache = {"HIPDNN_CACHE_DIR": str(tmp_path / "cache")}
    printed = on_rocm("gfx942", *PROGRAM, "tune", 2, HIPDNN_LOG_GRAPH_DIR="logged", **cache)
    assert printed.splitlines()[-1] == "  kept: steps=0.warps=2"
    assert on_rocm("gfx942", *PROGRAM, "first_plan", **cache) == "TRITON_ENGINE_tuned 128\n"
    assert on_rocm("gfx942-partition", *PROGRAM, "first_plan", **cache) == "TRITON_ENGINE_cfg0 256\n"
    printed = on_rocm("gfx942", *PROGRAM, "tune", 0, **cache)
    assert printed.count("kept: ") == printed.count("kept: the default") == 1
    assert on_rocm("gfx942", *PROGRAM, "first_plan", **cache) == "TRITON_ENGINE_cfg0 256\n"


def test_bench_times_a_users_own_graph_with_each_set_of_knobs(on_rocm):
    heading, *plans, failure = on_rocm("gfx942", *PROGRAM, "bench", status=1).splitlines()
    assert "matmul, mul on HALF 1x70x64, HALF 1x64x48" in heading and failure.startswith("FAILED missing: ")
    assert [line.split()[:3] for line in plans[1:]] == [[f"{n}.0", "us", f"TRITON_ENGINE_warps={n}"] for n in (2, 8)]


def test_tuning_needs_a_gpu_and_names_each_file(on_rocm):
    on_rocm("", *PROGRAM, "store")
    first, second = on_rocm("", "-m", "cudnn_compat", "tune", "missing", "graph", status=1).splitlines()[::2]
    assert first.startswith("FAILED missing: ")
    assert second == "FAILED graph: tuning needs a GPU to time on, and the device is the CPU"


@pytest.mark.slow
def test_doctor_and_verify_catch_a_gpu_that_computes_nothing(on_rocm, tmp_path):
    findings = json.loads(on_rocm("gfx942-partition", "-m", "cudnn_compat", "doctor", "--json", status=1))
    assert findings[1]["found"] == "Stand-in GPU, gfx942, 38 compute units, cdna tile rules"
    assert [(each["subject"], "wrong" in each["found"]) for each in findings if each["is_fault"]] == [("Test", True)]
    on_rocm("gfx942", "-m", "cudnn_compat", "verify", "-k", "rope/whole_head", "--sample", status=1)
    report = json.loads((tmp_path / "cudnn-compat-verify.json").read_text())
    assert (report["machine"]["platform"], report["counts"]) == ("ROCm", {"wrong": 1})
