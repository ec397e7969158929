"""Whole runs without a GPU: `torch.cuda` is a stand-in, and our own module plays NVIDIA's as well."""

import json
import pickle
from contextlib import nullcontext
from functools import cache
from types import SimpleNamespace

import pytest
import torch

import cudnn_compat
from cudnn_compat._tools.bench import building, host, libraries, measuring, running
from cudnn_compat._tools.bench.card import Card
from cudnn_compat._tools.bench.record import Cell
from cudnn_compat._tools.bench.workloads.matmul import Fp8Matmul, Matmul, Swiglu
from cudnn_compat._tools.bench.workloads.memory import Copy
from cudnn_compat._tools.cli import main
from cudnn_compat._tools.commands import bench
from cudnn_compat._tools.trials import Status
from cudnn_compat._tools.workers import Lost
from hipdnn_core import Executable, find_device


class FakeCuda:
    """Graphs record our executes without running them. Each replay takes 7 µs, and each flush 1000."""

    def __init__(self, monkeypatch):
        self.now_ms, self.recording, self.replays = 0, None, 0
        run = Executable.run

        def record_or_run(*arguments):
            return run(*arguments) if self.recording is None else self.recording.append(lambda: run(*arguments))

        monkeypatch.setattr(Executable, "run", record_or_run)
        for name in ("set_device", "set_stream", "synchronize", "empty_cache"):
            monkeypatch.setattr(torch.cuda, name, lambda *_: None)
        monkeypatch.setattr(torch.cuda, "Stream", lambda: SimpleNamespace(cuda_stream=0))
        monkeypatch.setattr(torch.cuda, "Event", self.event)
        monkeypatch.setattr(torch.cuda, "CUDAGraph", self.graph)
        with monkeypatch.context() as briefly:
            briefly.setattr(torch, "empty", lambda *_, **__: SimpleNamespace(zero_=lambda: self.spend(1)))
            self.card = Card(0)
        self.card.device = "cpu"

    def spend(self, ms):
        self.now_ms += ms

    def event(self, enable_timing):
        event = SimpleNamespace(elapsed_time=lambda end: end.at - event.at)
        event.record = lambda: setattr(event, "at", self.now_ms)
        return event

    def graph(self):
        calls = []

        def replay():
            self.replays += 1
            self.spend(0.007)
            while calls:  # only the first replay's results are looked at
                calls.pop(0)()

        return SimpleNamespace(
            capture_begin=lambda capture_error_mode: setattr(self, "recording", calls),
            capture_end=lambda: setattr(self, "recording", None),
            replay=replay,
        )


def in_this_process(function, tasks, jobs, timeout, spoils_worker):
    for task in tasks:
        yield task, pickle.loads(pickle.dumps(function(pickle.loads(pickle.dumps(task)))))


@pytest.fixture
def cuda(small, monkeypatch):
    # A card changes these for its whole process, which here is the other tests' too.
    monkeypatch.setattr(torch.backends.cuda, "enable_cudnn_sdp", lambda enabled: None)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", torch.backends.cudnn.allow_tf32)
    fake = FakeCuda(monkeypatch)
    machine = {"platform": "CUDA", "gpus": [{"name": "Stand-in"}], "packages": {}}
    monkeypatch.setattr(measuring, "_card", lambda ordinal: fake.card)
    monkeypatch.setattr(libraries, "nvidia", lambda: cudnn_compat)
    monkeypatch.setattr(libraries, "handle_of", cache(lambda cudnn: cudnn.create_handle()))
    monkeypatch.setattr(running, "run_in_workers", in_this_process)
    monkeypatch.setattr(running, "CEILINGS", (Copy(700), Matmul(10, 10, 35), Fp8Matmul(16, 16, 16)))
    monkeypatch.setattr(bench, "WORKLOADS", small)
    monkeypatch.setattr(bench, "_find_gpu", lambda: find_device("cpu"))
    monkeypatch.setattr(bench, "_has_cudnn", lambda machine: True)
    monkeypatch.setattr(bench, "describe_machine", lambda: machine)
    return fake


@pytest.fixture
def run(cuda, tmp_path):
    def run(*arguments, status=0):
        assert main(["bench", "--json", str(tmp_path / "run.json"), *arguments]) == status
        return json.loads((tmp_path / "run.json").read_text())

    return run


def test_a_run_times_the_three_libraries(run, capsys):
    record = run("-k", "gemm/square", "-k", "*/ln_?wd", "-k", "*/paged")
    assert [row["name"] for row in record["rows"]] == [
        "gemm/square",
        "memory/ln_fwd",
        "memory/ln_bwd",
        "attention/paged",
    ]
    for row in record["rows"]:
        cells = row["ours"] + row["cudnn"] + row["torch"]
        assert [cell["status"] for cell in cells] == ["matched", "matched", "ran"]
        assert [cell["device_us"] for cell in cells] == [pytest.approx(7)] * 3
    assert record["ceilings"] == pytest.approx({"bytes": 4e8, "BFLOAT16": 1e9})
    assert record["scores"]["listed workloads"]["compared"] == 3
    assert "other shapes: 1.00 over 1 of 1" in capsys.readouterr().out


def test_float_is_compared_like_for_like(run, monkeypatch, capsys):
    def build(task):
        return [building.Built(Cell(str(task.plan), Status.COMPILED), building.OurPlan())]

    monkeypatch.setattr(building.OurBuild, "run", build)
    monkeypatch.setattr(bench, "_find_gpu", lambda: find_device("interpreter:sm_90"))
    record = run("--set", "models", "--no-torch", "-k", "gemm/float32", "-k", "gemm/residual")
    exact, other = record["rows"]
    assert [cell["plan"] for cell in exact["ours"]] == ["tf32=1", "default"]
    assert 0 < exact["torch"][0]["error"] < 1e-6
    assert ([cell["plan"] for cell in other["ours"]], other["torch"]) == (["default"], [])
    assert list(record["scores"]) == ["model layers"]
    assert "Exact FLOAT" in capsys.readouterr().out


def test_drawn_shapes_join_only_the_groups_that_are_named(capsys):
    for options, count in (([], 3), (["--set", "listed", "--set", "models"], 3 + 23 + 54)):
        assert main(["bench", "--list", "--draw", "3", *options]) == 0
        assert len(capsys.readouterr().out.splitlines()) == count


def test_no_peers_times_only_ours(run, cuda):
    (row,) = run("-k", "gemm/square", "--no-peers")["rows"]
    assert (len(row["ours"]), row["cudnn"], row["torch"]) == (1, [], [])
    assert cuda.replays == 2 * 26 + 27  # two ceilings; then a check, a trial and 25


def test_a_plan_that_writes_nothing_is_wrong_and_is_not_timed(run, monkeypatch, capsys):
    monkeypatch.setattr(Executable, "run", lambda *_: None)
    (row,) = run("-k", "gemm/square", status=1)["rows"]
    assert (row["ours"][0]["status"], row["ours"][0]["device_us"], row["torch"][0]["status"]) == ("wrong", None, "ran")
    assert "768 of 768 values are NaN or were not written" in capsys.readouterr().out


def test_cudnn_gets_the_next_form_of_what_it_refuses(run, monkeypatch, capsys):
    list_plans = building._list_plans

    def refuse_two_products(declaration):
        if {"w1", "w2"} <= declaration.inputs.keys() or "bias" in declaration.inputs:
            raise cudnn_compat.cudnnGraphNotSupportedError('no engine {"the": "whole graph"}')
        list_plans(declaration)

    monkeypatch.setattr(building, "_list_plans", refuse_two_products)
    gelu, swiglu = run("-k", "swiglu", "-k", "bias_gelu")["rows"]
    assert [(cell["status"], cell["reason"]) for cell in gelu["cudnn"]] == [("refused", "no engine")]
    assert [cell["status"] for cell in swiglu["cudnn"]] == ["matched"]
    assert "ran the work as several" in capsys.readouterr().out


def test_a_stored_cudnn_plan_that_does_not_load_is_built_again(cuda):
    workload, plan = Swiglu(4, 8, 16), building.CudnnPlan(0, (building._CudnnPart(0, "eng", 1, b"damaged"),))
    assert measuring.Measurement(workload, plan, Cell("eng"), 0).run().cell.status is Status.MATCHED


def test_knobs_add_plans_and_repeated_tile_choices_are_dropped(run, monkeypatch, capsys):
    def build(task):
        tile = min(task.plan.knobs.get("kernel_cfg", 0), 1)
        return [
            building.Built(Cell(str(task.plan), Status.COMPILED, steps=[f"matmul tile={tile}"]), building.OurPlan())
        ]

    monkeypatch.setattr(building.OurBuild, "run", build)
    (row,) = run("-k", "gemm/square", "--no-peers", "--plans", "4", "--knobs", "warps=8,variant=wide")["rows"]
    assert [cell["plan"] for cell in row["ours"]] == ["default", "warps=8,variant=wide", "kernel_cfg=1"]
    assert "matmul tile=1" in capsys.readouterr().out


def test_an_unknown_knob_is_named(run, capsys):
    run("-k", "gemm/square", "--no-peers", "--knobs", "wraps=8", status=1)
    assert "has no knob 'wraps'" in capsys.readouterr().out


def test_kernels_are_split_at_the_flushes(cuda, monkeypatch):
    timeline = [("second", 9), *[("fill FillFunctor<int>", 80), ("first", 3), ("second", 5)] * 5]
    events = [
        SimpleNamespace(
            name=name,
            device_type=torch.autograd.DeviceType.CUDA,
            time_range=SimpleNamespace(start=place, elapsed_us=lambda us=us: us),
        )
        for place, (name, us) in enumerate(timeline)
    ]
    monkeypatch.setattr(torch.profiler, "profile", lambda activities: nullcontext(SimpleNamespace(events=events.copy)))
    assert cuda.card.kernels_us(lambda: None) == [("first", 3), ("second", 5)]


def test_a_lost_worker_costs_only_its_own_cell(run, monkeypatch):
    def losing_ours(function, tasks, *limits):
        for task, result in in_this_process(function, tasks, *limits):
            is_lost = isinstance(task, measuring.Measurement) and task.cell.plan == "default" and task.workload.flops
            yield task, Lost("the process ended with SIGSEGV") if is_lost else result

    monkeypatch.setattr(running, "run_in_workers", losing_ours)
    rows = run("-k", "gemm/square", "-k", "memory/silu_mul", status=1)["rows"]
    assert [row[side][0]["status"] for row in rows for side in ("ours", "cudnn")] == ["failed", *["matched"] * 3]


def test_host_figures_come_from_new_processes(small, monkeypatch):
    monkeypatch.setattr(host, "_IMPORTS", 1)
    figures = host.host_figures({"gemm/square": small["gemm/square"]}, with_cudnn=False, jobs=1, timeout=120)
    assert figures.pop("failures") == {}
    assert {figure: list(values) for figure, values in figures.items()} == {
        "import_ms": ["ours"],
        "declare_us": ["ours"],
        **{figure: ["gemm/square"] for figure in ("cold_ms", "warm_ms", "resized_ms")},
    }


def test_what_is_missing_is_named(on_cpu, monkeypatch, capsys):
    monkeypatch.setattr(bench, "find_spec", lambda name: None)
    assert main(["bench"]) == 2
    message = capsys.readouterr().err
    assert "needs a GPU" in message and "PyTorch" in message
    assert main(["bench", "-k", "nothing"]) == 2
    assert "no case matches 'nothing'" in capsys.readouterr().err
