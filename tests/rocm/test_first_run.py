"""CuPy's real ROCm wheel starts in each layout of ROCm, with no library path set, and says why where it cannot."""

import json
import os
import shutil
import sysconfig

import pytest

from tests.rocm import layouts, stand_in

FIND_THE_CARD = """
import cudnn_compat, hipdnn_core
{before}
cudnn_compat.create_handle()
{after}
assert hipdnn_core.current_device().target.arch == "gfx942"
print(*{{line.split(maxsplit=5)[5] for line in open("/proc/self/maps") if "libamdhip64" in line}}, end="")
"""
ORDERS = {
    "torch first": {"before": "import torch", "after": ""},
    "torch later": {"before": "", "after": "import torch"},
    "torch never": {"before": "", "after": ""},
    "the program imports CuPy": {"before": "import cupy", "after": "import torch"},
}
LAYOUTS = layouts.system, layouts.wheels, layouts.bundled
# An LLVM that answers for the one inside another library, as ROCm's does for stock Triton's.
GLOBAL_LLVM = "void LLVMContextCreate(void) { __builtin_trap(); }"
OWN_LLVM = """
void LLVMContextCreate(void) {}
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "libtriton"};
PyObject *PyInit_libtriton(void) { LLVMContextCreate(); return PyModule_Create(&module); }
"""


@pytest.fixture
def root(tmp_path):
    (folder := tmp_path / "my machine").mkdir()
    return folder


@pytest.fixture
def run(on_rocm):
    def on(machine, *arguments, gpus="gfx942", **options):
        path = os.pathsep.join([str(machine.site), stand_in.environment("", [])["PYTHONPATH"]])
        return on_rocm(gpus, *arguments, **machine.variables | {"PYTHONPATH": path} | options)

    return on


@pytest.fixture
def doctor(run):
    """It always finds a fault here, since the stand-in's card computes nothing."""

    def on(machine):
        findings = json.loads(run(machine, "-m", "cudnn_compat", "doctor", "--json", status=1))
        return {finding["subject"]: finding for finding in findings}

    return on


def faults(findings):
    return [subject for subject, finding in findings.items() if finding["is_fault"]]


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_program_gets_the_one_hip_that_torch_uses(layout, order, library, root, run):
    machine = layout(library, root)
    machine.install_torch()
    assert run(machine, "-Werror", "-c", FIND_THE_CARD.format(**ORDERS[order])) == f"{machine.hip}\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "has_torch"), [*((layout, True) for layout in LAYOUTS), (layouts.system, False), (layouts.wheels, False)]
)
def test_doctor_and_its_worker_find_the_card(layout, has_torch, library, root, doctor):
    machine = layout(library, root)
    if layout is not layouts.system:
        shutil.rmtree(machine.rocm_path)
    machine.install_torch() if has_torch else machine.hide_torch()
    findings = doctor(machine)
    assert "gfx942" in findings["GPU 0"]["found"]
    assert findings["HIP"]["found"] == str(machine.hip)
    assert ("built for ROCm" in findings["torch"]["found"]) == has_torch
    assert faults(findings) == ["Test"]
    assert ": wrong" in findings["Test"]["found"], "the worker launched, and compared"


def test_the_libraries_are_loaded_locally(library, root, run):
    is_global = "import ctypes; assert not hasattr(ctypes.CDLL(None), 'hipGetDeviceCount')"
    run(layouts.wheels(library, root), "-c", FIND_THE_CARD.format(before="", after=is_global))


def test_the_library_path_comes_before_rocm_path(library, root, run):
    program = FIND_THE_CARD.format(**ORDERS["torch never"])
    found = run(layouts.system(library, root), "-c", program, LD_LIBRARY_PATH=str(library))
    assert found == f"{library / stand_in.HIP}\n"


@pytest.mark.parametrize(
    ("layout", "absent", "fix"),
    [
        (layouts.wheels, "librocfft", "pip install 'rocm[libraries]'"),
        (layouts.wheels, "libroctracer64", "unpack the roctracer package"),
        (layouts.bundled, "libroctracer64", "unpack the roctracer package"),
        (layouts.system, "librocfft", "install the rocfft package"),
        (layouts.system, "libamdhip64", "set ROCM_PATH"),
    ],
)
def test_an_absent_library_is_named_with_the_way_to_get_it(layout, absent, fix, library, root, run):
    machine = layout(library, root)
    for file in list(root.rglob(f"{absent}.so*")):
        file.unlink()
    program = "import cudnn_compat\ntry: cudnn_compat.create_handle()\nexcept RuntimeError as error: print(error)"
    printed = run(machine, "-c", program, HIPDNN_DEVICE="gpu")
    assert f"ROCm's {absent}.so" in printed
    assert fix in printed
    assert "`rocm` or `cuda` extra" not in printed


def test_a_library_that_the_wheels_lack_may_come_from_the_system_without_its_hip(library, root, run):
    machine = layouts.wheels(library, root)
    (machine.hip.parent / stand_in.ROCTRACER).unlink()
    assert run(machine, "-c", FIND_THE_CARD.format(**ORDERS["torch never"])) == f"{machine.hip}\n"


def with_torch_for_rocm_6(library, root):
    machine = layouts.bundled(library, root)
    stand_in.link(old := root / "libamdhip64.so.6", "-xc", "/dev/null")
    shutil.copy(old, machine.hip)
    return machine


def test_two_hips_give_a_warning_and_a_fault(library, root, run, doctor):
    machine = with_torch_for_rocm_6(library, root)
    program = (
        "import pytest, torch, cudnn_compat\nwith pytest.warns(match='2 HIP runtimes'): cudnn_compat.create_handle()"
    )
    run(machine, "-c", program)
    findings = doctor(machine)
    assert faults(findings) == ["HIP"]
    assert str(machine.hip) in findings["HIP"]["found"]


def test_doctor_says_that_torchs_hip_is_too_old(library, root, doctor):
    machine = with_torch_for_rocm_6(library, root)
    shutil.rmtree(machine.rocm_path)
    assert doctor(machine)["CuPy"]["found"] == f"CuPy links {stand_in.HIP}, and {machine.hip} is another version"


def test_triton_imports_after_a_torch_that_loads_llvm_globally(library, root, run, doctor):
    machine = layouts.wheels(library, root)
    (extensions := machine.site / "triton" / "_C").mkdir(parents=True)
    (extensions.parent / "__init__.py").write_text("from ._C import libtriton\n__version__ = '3.8.0'")
    for built, source in {root / "libLLVM.so": GLOBAL_LLVM, extensions / "libtriton.so": OWN_LLVM}.items():
        (root / "source.c").write_text(f"#include <Python.h>\n{source}")
        stand_in.link(built, f"-I{sysconfig.get_path('include')}", root / "source.c")
    machine.install_torch(preloaded=[root / "libLLVM.so"])
    run(machine, "-c", "import torch, cudnn_compat, triton")
    finding = doctor(machine)["torch, Triton"]
    assert "ends Python" in finding["found"]
    assert "import cudnn before" in finding["fix"]


@pytest.mark.parametrize("has_device_file", [True, False])
def test_a_card_that_hip_cannot_open_gives_one_warning_with_hips_error(has_device_file, on_rocm, tmp_path):
    program = f"""
import warnings, cudnn_compat, hipdnn_core.runtime.driver as driver
driver._GPU_DEVICE_FILES, driver._AMD_DRIVER = ["kfd"], "kfd"
{"open('kfd', 'w').close()" * has_device_file}
with warnings.catch_warnings(record=True) as seen:
    warnings.simplefilter("always")
    cudnn_compat.create_handle(), cudnn_compat.create_handle()
for each in seen:
    print(each.message)
"""
    lines = on_rocm("", "-c", program).splitlines()
    assert ["hipErrorNoDevice" in line and "run on the CPU" in line for line in lines] == [True] * has_device_file
