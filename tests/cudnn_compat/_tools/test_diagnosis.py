import pytest

from cudnn_compat._tools.diagnosis import Facts, Imported, diagnose

GPU = {"name": "MI300X", "arch": "gfx942", "compute_units": 304, "family": "cdna"}
MISSING = Imported(error="ModuleNotFoundError")
CRASH = Imported(error="importing it ends Python with status -11")


def findings(packages=("cupy-rocm-7-0", "triton"), gpus=(GPU,), **changes):
    machine = {"python": "3.12", "gpus": gpus, "packages": dict.fromkeys(packages, "1")}
    healthy = {
        "machine": machine | ({"platform": "ROCm", "runtime_version": 7} if gpus else {}),
        "kernel_drivers": {"ROCm": True},
        "forced_device": "",
        "cupy": Imported("14.2.0"),
        "triton": Imported("3.10.0+git1"),
        "torch": Imported("2.13.0 ROCm"),
        "cudnn": Imported("cudnn_compat"),
    }
    return [finding for finding in diagnose(Facts(**healthy | changes)) if finding.fix]


def test_a_healthy_machine_needs_no_fix():
    assert findings() == findings(torch=MISSING) == findings(route=Imported("routed")) == []


@pytest.mark.parametrize(
    ("changes", "fix", "is_fault"),
    [
        ({"gpus": (), "kernel_drivers": {}}, "--device /dev/kfd", True),
        ({"gpus": (), "kernel_drivers": {"ROCm": False}}, "usermod -aG render", True),
        ({"gpus": ()}, "HIP_VISIBLE_DEVICES", True),
        ({"gpus": (), "packages": (), "cupy": MISSING}, "pip install cupy-rocm-7-0", True),
        ({"gpus": (), "packages": (), "cupy": MISSING, "kernel_drivers": {"CUDA": True}}, "cupy-cuda13x", True),
        ({"gpus": (), "cupy": MISSING, "rocm_trouble": ("no rocFFT", "get rocFFT")}, "get rocFFT", True),
        ({"hips": ["/a/libamdhip64.so", "/b/libamdhip64.so.7"]}, "torch for ROCm 7", True),
        ({"torch_then_triton": CRASH}, "import cudnn before", False),
        ({"torch_then_triton": CRASH, "torch_us_then_triton": CRASH}, "install torch again", True),
        ({"packages": ("cupy-cuda12x",)}, "uninstall -y cupy-cuda12x && pip install cupy-rocm-7-0", True),
        ({"packages": ("triton", "triton-rocm")}, "uninstall -y triton triton-rocm", True),
        ({"triton": MISSING, "torch": MISSING}, "pip install 'triton>=3.6'", True),
        ({"triton": MISSING}, "upgrade torch", True),
        ({"triton": Imported("3.4.0"), "packages": ("triton-rocm",)}, "upgrade torch", True),
        ({"route": Imported("not routed")}, "cudnn-compat run", False),
        ({"route": Imported("torch lacks torch.library.get_kernel")}, "torch 2.11", False),
        ({"triton": Imported("3.5.1")}, "upgrade torch", False),
        ({"torch": Imported("2.13.0 CUDA")}, "the ROCm build of torch", False),
        ({"cudnn": Imported("cudnn")}, "cudnn-compat alias on", False),
        ({"forced_device": "cpu"}, "unset HIPDNN_DEVICE", False),
        ({"gpus": (GPU | {"family": "generic"},)}, "cudnn-compat verify", False),
    ],
)
def test_each_trouble_has_one_fix(changes, fix, is_fault):
    (finding,) = findings(**changes)
    assert fix in finding.fix
    assert finding.is_fault == is_fault
