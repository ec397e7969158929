"""The kernel caches, with real compiles for gfx942."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from hipdnn_core import Device, DeviceKind, find_target
from hipdnn_core.engines.gpu.backend import binaries
from hipdnn_core.engines.gpu.backend.variables import code_variables
from hipdnn_core.testing import build_for
from tests.gpu_graphs import new_case

MI300X = Device(DeviceKind.GPU, find_target("gfx942"))
BUFFER_OPS = "AMDGCN_USE_BUFFER_OPS"
BUILD = f"import sys, hashlib, {__name__.rpartition('.')[0]}.test_binaries as t"
BUILD += "; print(hashlib.sha256(t.code()).hexdigest(), 'triton' in sys.modules)"


def code(op="relu", dims=(64, 64), device=MI300X, knobs=None):
    c = new_case()
    c.output(getattr(c.graph, op)(c.input(dims)), dims)
    return build_for(c.lowered(), device, knobs).plan.binaries[0].code


def start(folder):
    environment = {**os.environ, "HIPDNN_CACHE_DIR": str(folder)}
    return subprocess.Popen([sys.executable, "-c", BUILD], env=environment, stdout=subprocess.PIPE, text=True)


def result(process):
    digest, compiled = process.communicate()[0].split()
    assert process.returncode == 0
    return digest, compiled == "True"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HIPDNN_CACHE_DIR", str(tmp_path))
    binaries.binary_of.cache_clear()
    return tmp_path


def test_eight_processes_fill_one_cache_and_the_next_does_not_import_triton(folder):
    digests = {result(process)[0] for process in [start(folder) for _ in range(8)]}
    assert len(digests) == len(list(folder.glob("kernels/*"))) == 1
    assert result(start(folder)) == (digests.pop(), False)


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: data[:-1] + b"?", lambda _: b""])
def test_a_damaged_entry_is_compiled_again_and_replaced(damage, folder):
    good = code()
    (entry,) = folder.glob("kernels/*")
    whole = entry.read_bytes()
    entry.write_bytes(damage(whole))
    binaries.binary_of.cache_clear()
    assert (code(), entry.read_bytes()) == (good, whole)


def test_a_writer_that_dies_half_way_leaves_no_entry(folder):
    die = "import os, pathlib; pathlib.Path.replace = lambda *_: os._exit(9); "
    assert subprocess.run([sys.executable, "-c", die + BUILD]).returncode == 9
    assert [file.suffix for file in folder.glob("kernels/*")] == [".partial"]
    assert result(start(folder))[1]


def test_a_full_disk_only_costs_time(folder, monkeypatch):
    def fail(path, data):
        path.touch()
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(type(folder), "write_bytes", fail)
    assert code().startswith(b"\x7fELF")
    assert not list(folder.glob("kernels/*"))


def test_caches_that_cannot_be_written_only_cost_time(folder, monkeypatch):
    (folder / "file").touch()  # nothing can be made below a file, even by root
    for name in ("HIPDNN_CACHE_DIR", "TRITON_CACHE_DIR"):
        monkeypatch.setenv(name, str(folder / "file" / "cache"))
    assert code().startswith(b"\x7fELF")


def test_the_key_covers_what_changes_the_code_and_nothing_else(folder, monkeypatch):
    def entries():
        return len(list(folder.glob("kernels/*")))

    code()
    code(dims=(4000, 16))
    assert entries() == 1
    code(op="neg")
    code(dims=(63, 63))
    code(knobs={"warps": 2})
    code(device=replace(MI300X, target=find_target("gfx90a")))
    assert entries() == 5
    monkeypatch.setattr(binaries, "_toolchain", lambda: "another Triton")
    binaries.binary_of.cache_clear()
    code()
    assert entries() == 6


def test_tritons_settings_are_in_the_key_and_its_folders_are_not(monkeypatch):
    plain = binaries._toolchain.__wrapped__()
    monkeypatch.setenv("TRITON_CACHE_DIR", "elsewhere")
    assert binaries._toolchain.__wrapped__() == plain
    monkeypatch.setenv("TRITON_HIP_USE_ASYNC_COPY", "0")
    assert binaries._toolchain.__wrapped__() != plain


def test_eight_threads_build_at_once(folder):
    with ThreadPoolExecutor(8) as pool:
        codes = list(pool.map(code, ["relu", "abs"] * 4))
    assert len(set(codes)) == 2


def test_an_edit_to_any_kernel_or_helper_changes_the_key(monkeypatch):
    root, read_bytes = Path(binaries.__file__).parents[1], Path.read_bytes
    files = [file for file in root.rglob("*.py") if "triton" in file.read_text()]
    digests = set()
    for edited in (None, *files):
        monkeypatch.setattr(Path, "read_bytes", lambda file, edited=edited: read_bytes(file) + b"#" * (file == edited))
        binaries.engine_digest.cache_clear()
        digests.add(binaries._toolchain.__wrapped__())
    monkeypatch.undo()
    binaries.engine_digest.cache_clear()
    assert len(digests) == len(files) + 1 > 20


def test_a_variable_of_tritons_that_changes_code_changes_the_key(folder, monkeypatch):
    usual = code()
    for name, value, entries in (("TRITON_SERVER_VERSION", "2", 1), ("PTXAS_OPTIONS", "-O0", 1), (BUFFER_OPS, "0", 2)):
        monkeypatch.setenv(name, value)
        binaries.binary_of.cache_clear()
        assert (code() == usual, len(list(folder.glob("kernels/*")))) == (entries == 1, entries)


def test_each_variable_of_tritons_compiler_is_in_the_key_or_known_to_be_harmless(monkeypatch):
    from triton import knobs

    harmless = r".*DUMP.*|TRITON_(ALWAYS_COMPILE|STORE_BINARY_ONLY|FRONT_END_DEBUGGING|ALLOW_NON_CONSTEXPR_GLOBALS)"
    harmless += "|TRITON_(LIBCUDA|LIBHIP|NVDISASM)_PATH|TRITON_DISABLE_LINE_INFO|TRITON_DEFAULT_FP_FUSION"  # we set two
    groups = knobs.compilation, knobs.language, knobs.amd, knobs.nvidia
    names = {knob.key for group in groups for knob in group.knob_descriptors.values()}
    monkeypatch.setattr(os, "environ", dict.fromkeys(names, "1"))
    keyed = {name for arch in ("gfx942", "sm_90") for name in code_variables(find_target(arch))}
    assert {name for name in names - keyed if not re.fullmatch(harmless, name)} == set()
