"""HIPDNN_CHECK. A wrong kernel is planted by running the plan of another graph that has the same tensors."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest

from cudnn_compat._tools.cli import main
from hipdnn_core import DataType, Executable, GraphError, find_device
from hipdnn_core.checking import live, verdicts
from hipdnn_core.testing import build_for, build_reference, run_plan
from hipdnn_core.testing.cases import CASES, Builder
from hipdnn_core.testing.memory import TensorArena
from hipdnn_core.testing.replaying import replay_call


@pytest.fixture(autouse=True)
def checking(monkeypatch, tmp_path):
    monkeypatch.setenv("HIPDNN_CHECK", "1")
    monkeypatch.setenv("HIPDNN_CHECK_DIR", str(tmp_path / "saved calls"))


def activation(name, dims=(8, 16)):
    """ReLU and abs differ only at (3, 5)."""
    c, values = Builder(DataType.FLOAT, "packed"), np.ones(dims)
    values[3, 5] = -7
    c.output(getattr(c.graph, name)(c.input(dims, values=values)), dims)
    return c


def planted(device, right, wrong):
    other = build_for(wrong.lowered(), device)
    return Executable(right.lowered(), other.engine, {}, device, other.plan)


def test_a_wrong_kernel_is_caught_and_its_call_replays_in_a_new_process(device, tmp_path, capsys):
    case = activation("relu")
    with pytest.raises(GraphError, match=r"relu on FLOAT 8x16.*uid 2.* at \(3, 5\) it is 7.0, not 0.0") as caught:
        run_plan(planted(device, case, activation("abs")), case.inputs)
    (saved,) = (tmp_path / "saved calls").iterdir()
    assert str(caught.value).endswith(f"cudnn-compat verify '{saved}'")
    command = [sys.executable, "-m", "cudnn_compat", "verify", saved, "--device"]
    on_cpu = subprocess.run([*command, "cpu"], capture_output=True, text=True)
    assert on_cpu.returncode == 1 and "at (3, 5) it is 7.0, not 0.0" in on_cpu.stdout
    assert main(["verify", str(saved), "--device", os.environ.get("HIPDNN_TEST_DEVICE", "interpreter")]) == 0
    assert f"right on {device} now, and the result saved on {device} is wrong" in capsys.readouterr().out
    saved.write_bytes(saved.read_bytes()[:-40])
    assert main(["verify", str(saved), "--device", "cpu"]) == 1
    assert "is not a call saved by HIPDNN_CHECK" in capsys.readouterr().out


@pytest.mark.parametrize("kernel", ["relu", "abs"])
def test_a_call_in_place_is_judged_by_what_the_buffer_held_before(device, kernel, capsys):
    case = activation("relu")
    executable, arena = planted(device, case, activation(kernel)), TensorArena(case.lowered().tensors[1])
    arena.write(case.inputs[1])
    buffers = dict.fromkeys((1, 2), arena.place(device.ordinal))
    if kernel == "abs":  # of whose results ReLU would give the same again
        with pytest.raises(GraphError, match=r"it is 7\.0, not 0\.0"):
            executable.run(buffers, None, device, 0)
    else:
        executable.run(buffers, None, device, 0)
        assert "matched" in capsys.readouterr().err


@pytest.mark.parametrize(("setting", "checked"), [("", 0), ("0", 0), ("1", 1), ("2", 2), ("all", 3)])
def test_the_setting_counts_the_calls_of_each_plan(device, monkeypatch, capsys, setting, checked):
    monkeypatch.setenv("HIPDNN_CHECK", setting)
    executable = build_for((case := activation("relu")).lowered(), device)
    for _ in range(3):
        run_plan(executable, case.inputs)
    assert capsys.readouterr().err.count("matched") == checked
    assert ("execute" in vars(executable.plan)) == bool(checked), "when off, nothing stands in between"


def test_a_bad_setting_is_named(device, monkeypatch):
    monkeypatch.setenv("HIPDNN_CHECK", "-1")
    with pytest.raises(GraphError, match="HIPDNN_CHECK is '-1'"):
        build_for(activation("relu").lowered(), device)


def test_a_captured_call_is_left_alone_and_the_next_one_is_checked(device, monkeypatch):
    executable = planted(device, case := activation("relu"), activation("abs"))
    with monkeypatch.context() as patch:
        patch.setattr(live, "is_capturing", lambda *_: True)
        run_plan(executable, case.inputs)
    with pytest.raises(GraphError, match="wrong result"):
        run_plan(executable, case.inputs)


def test_a_large_call_is_sampled_and_a_fault_in_every_row_is_still_found(device, monkeypatch, capsys):
    def product(last):
        c = Builder(DataType.HALF, "packed")
        c.output(getattr(c.graph, last)(c.graph.matmul(c.input((1, 64, 32)), c.input((1, 32, 48)))), (1, 64, 48))
        return c

    monkeypatch.setattr(verdicts, "BUDGET", 3000)
    run_plan(build_for(product("relu").lowered(), device), product("relu").inputs)
    assert "matched in a sample" in capsys.readouterr().err
    with pytest.raises(GraphError, match="in a sample"):
        run_plan(planted(device, product("relu"), product("abs")), product("relu").inputs)
    monkeypatch.setattr(verdicts, "_MOST_COST", 100)
    run_plan(planted(device, product("relu"), product("abs")), product("relu").inputs)
    assert "passed over" in capsys.readouterr().err


@pytest.mark.parametrize("budget", [verdicts.BUDGET, 1])
@pytest.mark.parametrize("row", ["sdpa/ragged_paged", "sdpa/dropout", "conv_wgrad/dilated", "gdn/packed"])
def test_a_healthy_call_raises_no_alarm(device, monkeypatch, capsys, row, budget):
    monkeypatch.setattr(verdicts, "BUDGET", budget)
    case = CASES[row].on(DataType.BFLOAT16, "packed")
    run_plan(build_for(case.lowered(), device), case.inputs)
    assert "matched" in capsys.readouterr().err


@pytest.mark.slow
def test_each_case_can_be_saved_and_its_sample_has_the_results_of_the_whole(monkeypatch, capsys, tmp_path):
    def judge_as_loaded(call, *_, **__):
        call.save(tmp_path / "call.npz")
        assert replay_call(tmp_path / "call.npz", find_device("cpu")).endswith("is right")

    monkeypatch.setattr(live, "judge", judge_as_loaded)
    monkeypatch.setattr(verdicts, "BUDGET", 1)
    for case in CASES.values():
        built = case.on(case.types[0], case.layouts[-1])
        executable = build_reference(graph := built.lowered())
        executable.plan = live.LiveCheck(executable.engine, {}, 1).around(lambda graph=graph: graph, executable.plan)
        run_plan(executable, built.inputs)
    assert capsys.readouterr().err.count("matched in a sample") > 100, "the test must reach the sampling"


def test_calls_through_pytorch_are_checked_at_new_sizes_too(device, monkeypatch, capsys):
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel

    import cudnn_compat.torch

    monkeypatch.setenv("HIPDNN_CHECK", "all")
    monkeypatch.setenv("HIPDNN_DEVICE", os.environ.get("HIPDNN_TEST_DEVICE", "interpreter"))
    route = cudnn_compat.torch.install_sdpa_overrides()
    try:
        for length in (9, 11):
            q = torch.randn(1, 2, length, 16, device="cuda" if device.ordinal >= 0 else "cpu").half()
            with sdpa_kernel(SDPBackend.CUDNN_ATTENTION), torch.no_grad():
                torch.nn.functional.scaled_dot_product_attention(q, q, q, scale=0.1357)  # which no other test has
    finally:
        route.remove()
    assert re.findall(r"sdpa on HALF 1x2x(\d+)x16.* matched", capsys.readouterr().err) == ["9", "11"]
