import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import cudnn_compat as cudnn
from cudnn_compat._tools.bench import LISTED, MODELS, WORKLOADS, graph_of
from cudnn_compat._tools.bench.data import Data
from cudnn_compat._tools.bench.workloads import Declaration, drawn
from cudnn_compat._tools.bench.workloads.matmul import Matmul
from hipdnn_core.testing import Mismatch


def execute(graphs, data):
    data.poison()
    for declare in graphs:
        declare(declaration := Declaration(cudnn))
        declaration.graph.build()
        declaration.graph.execute(data.pack(declaration), data.workspace(declaration.graph.get_workspace_size()))


@pytest.mark.parametrize("name", WORKLOADS)
def test_each_form_of_a_workload_agrees_with_its_pytorch_form(name, small):
    data = Data(small[name], "cpu")
    for graphs in small[name].forms():
        execute(graphs, data)
        assert data.check() < 1e-2 + 1.5 * small[name].noise + 0.05 * (name == "attention/fp8")


@pytest.mark.parametrize("name", [name for name in MODELS if name.startswith(("attention", "backward"))])
def test_eager_attention_does_the_same_work(name, small):
    data = Data(small[name], "cpu")
    results = small[name].eager(data.tensors)()
    if name == "attention/fp8":
        results["o"] *= data.tensors["scale_o"]
    assert data.error_of(results) == pytest.approx(small[name].noise, rel=0.3, abs=0.015)


@pytest.mark.parametrize("factor", [0.9, 1], ids=["not rescaled", "not dropped"])
def test_dropout_that_is_missing_or_not_rescaled_is_found(factor, small):
    workload = small["attention/bert"]
    data = Data(workload, "cpu")
    execute([(replace(workload, dropout=0) if factor == 1 else workload).declare], data)
    data.tensors["o"] *= factor
    with pytest.raises(Mismatch):
        data.check()


def test_drawn_shapes_are_valid_new_and_follow_the_seed():
    shapes = drawn(2 * len(MODELS), 5)
    assert shapes == drawn(2 * len(MODELS), 5) != drawn(2 * len(MODELS), 6)
    assert {name.partition("#")[0] for name in shapes} == set(MODELS)
    assert set(shapes.values()).isdisjoint(WORKLOADS.values())
    for name, workload in shapes.items():
        kind = graph_of(name.partition("#")[0])
        assert [node.op for node in workload.declared().lowered().nodes] == [node.op for node in kind.nodes]


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_resized_workload_is_another_graph_of_the_same_ops(name):
    graph, resized = graph_of(name), WORKLOADS[name].resized().declared().lowered()
    assert [node.op for node in graph.nodes] == [node.op for node in resized.nodes]
    assert [each.dims for each in graph.tensors.values()] != [each.dims for each in resized.tensors.values()]


def test_declaring_imports_neither_torch_nor_triton():
    code = (
        "import sys; from cudnn_compat._tools.bench import WORKLOADS, graph_of; [graph_of(name) for name in WORKLOADS];"
        "assert not {'torch', 'triton', 'cupy'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "name",
    ["gemm/batched", "gemm/swiglu", "conv/stem", "conv/grouped", "conv/upsample", "conv/video_vae", "moe/decode"],
)
def test_flops_are_as_pytorch_counts_them(name, small):
    eager = small[name].eager(Data(small[name], "cpu").tensors)
    with FlopCounterMode(display=False) as counter:
        eager()
    assert small[name].flops == counter.get_total_flops()


def test_the_work_of_listed_cases():
    assert (len(LISTED), len(MODELS), len(WORKLOADS)) == (23, 54, 23 + 27 + 54 + 6)
    assert MODELS["attention/window"].flops == 4 * 2 * 32 * 128 * (1024 * 1025 // 2 + 7168 * 1024)
    assert LISTED["attention/fwd_causal"].flops == 4 * 4 * 32 * 128 * (4096 * 4097 // 2)
    assert LISTED["memory/silu_mul"].bytes == 3 * 8192 * 14336 * 2
    assert LISTED["memory/rms_fwd"].bytes == 2 * 16384 * 4096 * 2 + 4096 * 2 + 16384 * 4 + 4


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda c: c[0, 7, 7].fill_(torch.nan), "1 of 262144 values are NaN or were not written"),
        (lambda c: c[0, 7, 7].add_(1), "c differs"),
        (lambda c: c.mul_(1.03), "c differs from PyTorch's by 0.03 "),
    ],
)
def test_the_check_finds_a_gap_one_bad_value_and_a_small_bias(spoil, message, on_cpu):
    workload = Matmul(512, 512, 16)
    data = Data(workload, "cpu")
    execute([workload.declare], data)
    data.check()
    spoil(data.tensors["c"])
    with pytest.raises(Mismatch, match=message):
        data.check()
