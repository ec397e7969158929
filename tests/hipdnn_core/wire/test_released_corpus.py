"""What release 0.1.0 stored opens whole, and computes what it computed there. `record_release.py` made the archive."""

import io
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

import cudnn_compat as cudnn
import hipdnn_core as dnn
from cudnn_compat import cudnn_frontend as fe
from hipdnn_core import Device, DeviceKind, Handle, Program, find_device, find_target, read_graph
from hipdnn_core.checking.comparison import assert_close
from hipdnn_core.testing import build_for, build_reference, run_plan
from tests.native_graphs import ok

with tarfile.open(Path(__file__).with_name("stored") / "0.1.0" / "corpus.tar.xz") as archive:
    FILES = {member.name: archive.extractfile(member).read() for member in archive}


def named(start, end=""):
    return [name for name in FILES if name.startswith(start) and name.endswith(end)]


def numbers(name):
    """The inputs, and the outputs of the release."""
    arrays = np.load(io.BytesIO(FILES[f"{name}.npz"]))
    return [{int(key[len(side) :]): arrays[key] for key in arrays if key.startswith(side)} for side in ("in_", "out_")]


def check(executable, name):
    inputs, outputs = numbers(name)
    got = run_plan(executable, inputs)
    assert got.keys() == outputs.keys()
    for uid, want in outputs.items():
        assert_close(got[uid], want.astype(got[uid].dtype), executable.graph.tensors[uid].dtype, f"output {uid}")


def contents(text):
    """Without the random id."""
    graph = json.loads(text)
    return {key: value for key, value in graph.items() if key != "id"}


@pytest.mark.parametrize("form", [".bin", ".json"])
def test_every_row_opens_with_nothing_lost(form):
    names = named("rows/", form)
    assert len(names) > 290
    for name in names:
        stored = FILES[name.removesuffix(form) + ".json"]
        assert contents(dnn.write_graph_json(read_graph(FILES[name]))) == contents(stored), name


@pytest.mark.parametrize("name", [name.removesuffix(".npz") for name in named("rows/", ".npz")])
def test_a_row_of_each_op_computes_the_same(name):
    check(build_reference(read_graph(FILES[f"{name}.bin"])), name)


def load_python(data):
    (graph := cudnn.pygraph()).deserialize(list(data))
    return graph


def load_native(data, kind=dnn.Graph, method="deserialize"):
    ok(getattr(graph := kind(), method)(dnn.create_handle(), data))
    return graph


LOADERS = {
    "python": load_python,
    "native": load_native,
    "cpp": lambda data: load_native(data, fe.graph.Graph),
    "plan_only": lambda data: load_native(data, method="from_compiled_plan_binary"),
}


@pytest.mark.parametrize("name", [name for name in named("plans/") if not name.endswith(".npz")])
def test_a_plan_runs_in_the_api_that_stored_it_or_is_built_again(name, on_each_engine):
    check(LOADERS[name.partition(".")[2]](FILES[name])._program.executable(), "plans/block")


def opened_as_stored(name, arch, device):
    """For the card at hand if it is of that target, and else for a described one."""
    is_here = device.kind is DeviceKind.GPU and device.target.arch == arch
    handle = Handle(device if is_here else Device(DeviceKind.GPU, find_target(arch)))
    (program := Program()).deserialize(FILES[name], handle, stored_plan_only=True)
    assert all(binary.code in FILES[name] for binary in program.executable().plan.binaries)
    return program, is_here


@pytest.mark.parametrize("arch", ["gfx942", "gfx1201", "sm_90"])
def test_a_compiled_plan_keeps_its_kernels(arch, device):
    program, is_here = opened_as_stored(f"plans/{arch}.python", arch, device)
    assert len(program.executable().plan.schedule.calls) == 3
    if is_here:
        check(program.executable(), "plans/block")


def test_a_compiled_plan_keeps_its_knobs(device):
    program, is_here = opened_as_stored("knobs/product.sm_90", "sm_90", device)
    assert program.entry(0).knobs["variant"] == "copy+flat"
    if is_here:
        check(program.executable(), "knobs/product")


@pytest.mark.parametrize("name", named("knobs/", ".config"))
def test_the_released_words_of_a_variant_still_build_a_right_plan(name, device):
    problem, knobs = name.partition(".")[0], dnn.EngineConfig.from_bytes(FILES[name]).knobs
    hopper = device if device.target.arch == "sm_90" else find_device("interpreter:sm_90")
    check(build_for(read_graph(FILES[f"{problem}.bin"]), hopper, knobs), problem)
