"""From what was found on a machine to what is wrong with it, and the cure."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

OLDEST_TRITON = (3, 6)
_OLDEST_THAT_COMPILES = (3, 5)
_CUPY_WHEELS = {"ROCm": "cupy-rocm-7-0", "CUDA": "cupy-cuda13x"}
_ROUTE_STATES = {
    "routed": ("on: torch's cuDNN backend runs on cudnn_compat", ""),
    "preferred": ("on: torch's cuDNN backend runs on cudnn_compat, and comes first", ""),
    "has cuDNN": ("off: torch has real cuDNN, and `cudnn-compat run --torch on` replaces it", ""),
    "not routed": (
        "off: torch has no cuDNN backend",
        "cudnn-compat alias on, or cudnn-compat run -- COMMAND, with CUDNN_COMPAT_TORCH not off",
    ),
}


class Finding(NamedTuple):
    subject: str
    found: str
    fix: str = ""
    is_fault: bool = False
    """Otherwise a fix is only advice."""


class Imported(NamedTuple):
    """What importing a module in a new process gave."""

    answer: str = ""
    error: str = ""


@dataclass
class Facts:
    machine: dict[str, Any]
    """As `describe_machine` gives it."""
    kernel_drivers: dict[str, bool]
    """For each of ROCm and CUDA whose device file exists, whether this user may open it."""
    forced_device: str
    cupy: Imported
    triton: Imported
    torch: Imported
    cudnn: Imported
    rocm_trouble: tuple[str, str] | None = None
    """Why a library that CuPy links cannot be loaded, and the fix."""
    hips: list[str] = field(default_factory=list)
    """The copies of HIP in a process that has CuPy and, if it is installed, torch."""
    route: Imported = field(default_factory=Imported)
    """Whether a new process has PyTorch's cuDNN backend routed to us."""
    torch_then_triton: Imported = field(default_factory=Imported)
    torch_us_then_triton: Imported = field(default_factory=Imported)

    @property
    def platform(self) -> str:
        """The one whose packages the machine needs."""
        return str(self.machine.get("platform") or next(iter(self.kernel_drivers), "ROCm"))

    def distributions(self, part: str) -> list[str]:
        return [name for name in self.machine["packages"] if part in name]


def diagnose(facts: Facts) -> list[Finding]:
    version = facts.machine["packages"].get("cudnn-compat", "not installed")
    findings = [Finding("cudnn-compat", f"{version}, on Python {facts.machine['python']}"), *_gpus(facts)]
    if facts.forced_device:
        findings.append(Finding("Device", f"HIPDNN_DEVICE is {facts.forced_device!r}", "unset HIPDNN_DEVICE"))
    findings += [*_hip(facts), _cupy(facts), _triton(facts), _torch(facts), *_together(facts)]
    return [*findings, _alias(facts), *_route(facts)]


def _gpus(facts: Facts) -> Iterator[Finding]:
    for number, gpu in enumerate(facts.machine["gpus"]):
        found = f"{gpu['name']}, {gpu['arch']}, {gpu['compute_units']} compute units, {gpu['family']} tile rules"
        yield Finding(f"GPU {number}", found, "cudnn-compat verify --quick" if gpu["family"] == "generic" else "")
    if facts.machine["gpus"]:
        yield Finding(facts.platform, f"runtime {facts.machine['runtime_version']}")
    elif not facts.kernel_drivers:
        fix = "install the amdgpu driver; in a container, add --device /dev/kfd --device /dev/dri"
        yield Finding("GPU", "none, so graphs run on the CPU, slowly", fix, True)
    elif not facts.kernel_drivers.get("ROCm", True):
        yield Finding(
            "GPU", "this user may not open /dev/kfd", "sudo usermod -aG render,video $USER; log in again", True
        )
    elif facts.cupy.error:
        yield Finding("GPU", f"a {facts.platform} device is there, but using it needs CuPy")
    else:
        fix = "unset HIP_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES CUDA_VISIBLE_DEVICES"
        yield Finding("GPU", facts.machine.get("error", "the driver lists none"), fix, True)


def _hip(facts: Facts) -> Iterator[Finding]:
    if len(facts.hips) > 1:
        found = f"{len(facts.hips)} runtimes in one process, and only one can use the GPU: {' and '.join(facts.hips)}"
        yield Finding("HIP", found, "use a torch for ROCm 7 or 10, and leave HIP out of LD_PRELOAD", True)
    elif facts.hips:
        yield Finding("HIP", facts.hips[0])


def _cupy(facts: Facts) -> Finding:
    installed, install = facts.distributions("cupy"), f"pip install {_CUPY_WHEELS[facts.platform]}"
    other_vendor = "cuda" if facts.platform == "ROCm" else "rocm"
    if len(installed) > 1 or (facts.kernel_drivers and any(other_vendor in name for name in installed)):
        found = f"{' and '.join(installed)} installed, but one wheel for {facts.platform} is needed"
        return Finding("CuPy", found, f"pip uninstall -y {' '.join(installed)} && {install}", True)
    if not facts.cupy.error:
        return Finding("CuPy", facts.cupy.answer)
    if facts.rocm_trouble:
        return Finding("CuPy", *facts.rocm_trouble, is_fault=True)
    return Finding("CuPy", facts.cupy.error, install + " --force-reinstall" * bool(installed), True)


def _triton(facts: Facts) -> Finding:
    installed, wanted = facts.distributions("triton"), "triton>=" + ".".join(map(str, OLDEST_TRITON))
    comes_with_torch = any(name != "triton" for name in installed) or facts.torch.answer.endswith("ROCm")
    if len(installed) > 1:
        fix = f"pip uninstall -y {' '.join(installed)}; install torch again as before, which brings its own Triton"
        return Finding("Triton", f"{' and '.join(installed)} overwrite each other's files", fix, True)
    fix = f"upgrade torch to a release that brings {wanted}" if comes_with_torch else f"pip install '{wanted}'"
    if facts.triton.error:
        return Finding("Triton", f"{facts.triton.error}; without it only stored plans run on a GPU", fix, True)
    version = tuple(map(int, re.findall(r"\d+", facts.triton.answer)[:2]))
    if version < _OLDEST_THAT_COMPILES:
        return Finding("Triton", f"{facts.triton.answer} is too old", fix, True)
    if version < OLDEST_TRITON:
        return Finding(
            "Triton", f"{facts.triton.answer}, which is older than those that the kernels are tested with", fix
        )
    return Finding("Triton", facts.triton.answer)


def _torch(facts: Facts) -> Finding:
    if facts.torch.error:
        return Finding("torch", facts.torch.error if facts.distributions("torch") else "not installed; it is optional")
    version, platform = facts.torch.answer.split()
    if facts.machine["gpus"] and platform != facts.platform:
        found = f"{version}, built for {platform}, so its tensors cannot be on this GPU"
        return Finding("torch", found, f"install the {facts.platform} build of torch, if your program uses torch")
    return Finding("torch", f"{version}, built for {platform}")


def _together(facts: Facts) -> Iterator[Finding]:
    if not facts.torch_then_triton.error:
        return
    found = f"after torch, Triton fails: {facts.torch_then_triton.error}"
    fix = "install torch again as before, which brings its own Triton"
    if facts.torch_us_then_triton.error:
        yield Finding("torch, Triton", found, fix, True)
    else:
        yield Finding("torch, Triton", found, f"import cudnn before anything imports Triton, which cures it; or {fix}")


def _route(facts: Facts) -> Iterator[Finding]:
    state = facts.route.answer or facts.route.error
    if state in _ROUTE_STATES:
        yield Finding("torch route", *_ROUTE_STATES[state])
    elif state:
        yield Finding(
            "torch route", f"off, and cannot be turned on: {state}", "use torch 2.11 or 2.13, which are tested"
        )


def _alias(facts: Facts) -> Finding:
    if facts.cudnn.answer == "cudnn_compat":
        return Finding("Alias", "on: `import cudnn` gives cudnn_compat")
    gives = "gives NVIDIA's module" if facts.cudnn.answer else "fails"
    return Finding("Alias", f"off: `import cudnn` {gives}", "cudnn-compat alias on, or cudnn-compat run -- COMMAND")
