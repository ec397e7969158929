"""Finds the one HIP that torch uses or would use, and loads it and the other libraries that CuPy's ROCm wheel links.

That wheel has no search path of its own, and a second HIP in a process leaves one of the two without a GPU.
"""

import ctypes
import mmap
import os
import re
import sys
import warnings
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple

_HIP = "libamdhip64.so"
_CUPY_MODULES = "cuda/api/runtime.*.so", "cuda/libs/nvtx.*.so"
_OPTIONAL = "libroctx64.so"
"""CuPy imports without it."""
_SONAME = re.compile(rb"\0(lib(?:amdhip64|roc\w+)\.so\.\d+)(?=\0)")
_PACKAGES = {"libamdhip64": "hip-runtime-amd", "librocfft": "rocfft", "libroctracer64": "roctracer"}


class Trouble(NamedTuple):
    """Why CuPy cannot be imported."""

    cause: str
    fix: str


def mapped_hips() -> list[Path]:
    """The copies of HIP in this process."""
    mappings = (line.split(maxsplit=5) for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines())
    files = [Path(fields[5]) for fields in mappings if len(fields) == 6]
    return list(dict.fromkeys(file for file in files if file.name.startswith(_HIP)))


@cache
def load_libraries() -> Trouble | None:
    """Does nothing unless CuPy is a ROCm build. Trouble is not raised, since a CuPy may have its own way to them."""
    sonames = _linked_by_cupy()
    if not sonames:
        return None
    hips = [file for folder in hip_folders() if (file := _library_in(folder, sonames[0]))]
    hip = next((file for file in hips if _answers_to(file, sonames[0])), None)
    folders = [*(_folders_of_install(hip.parent) if hip else ()), *_system_folders()]
    for soname in sonames:
        files = (_library_in(folder, soname) for folder in folders)
        file = next((file for file in files if file and _answers_to(file, soname)), None)
        try:
            _load(soname, file)
        except OSError as error:
            if not soname.startswith(_OPTIONAL):
                return _trouble(soname, str(error), hip or next(iter([*mapped_hips(), *hips]), None))
    if len(copies := mapped_hips()) > 1:
        warnings.warn(
            f"this process has {len(copies)} HIP runtimes, {' and '.join(map(str, copies))}, and only one can use the "
            "GPU. Run `cudnn-compat doctor`",
            RuntimeWarning,
            stacklevel=2,
        )
    return None


def _load(soname: str, file: Path | None) -> None:
    """Locally: a global load would let ROCm's LLVM answer for the one inside Triton. The handle is never closed."""
    with suppress(OSError):
        ctypes.CDLL(soname, os.RTLD_NOLOAD)
        return
    ctypes.CDLL(str(file or soname), os.RTLD_LOCAL)


def _linked_by_cupy() -> list[str]:
    """By soname, with HIP first."""
    folder = _package_folder("cupy_backends")
    modules = [module for pattern in _CUPY_MODULES for module in folder.glob(pattern)] if folder else []
    return sorted({name.decode() for module in modules for name in _SONAME.findall(module.read_bytes())})


def hip_folders() -> list[Path]:
    """Best first: a HIP that is loaded, the one that torch bundles, ROCm's wheels, the system's."""
    torch = _package_folder("torch")
    sites = [Path(site) for site in sys.path]
    if torch:
        sites.insert(0, torch.parent)
    return [
        *(file.parent for file in mapped_hips()),
        *([torch / "lib"] if torch else []),
        *(folder for site in sites for folder in sorted(site.glob("_rocm_sdk_core*/lib"))),
        *_system_folders(),
    ]


def _folders_of_install(hip_folder: Path) -> list[Path]:
    """ROCm's wheels keep the maths libraries in a package of their own, whose name may end in a GPU family."""
    if not _is_in_wheels(hip_folder):
        return [hip_folder]
    site = hip_folder.parent.parent
    return [hip_folder, *sorted(site.glob("_rocm_sdk_core*/lib")), *sorted(site.glob("_rocm_sdk_libraries*/lib"))]


def _is_in_wheels(hip_folder: Path) -> bool:
    return hip_folder.parent.name.startswith("_rocm_sdk_")


def _system_folders() -> list[Path]:
    """After these, the dynamic linker is asked."""
    roots = [os.environ.get("ROCM_PATH"), os.environ.get("ROCM_HOME"), sys.prefix, "/opt/rocm"]
    searched = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    return [*(Path(folder) for folder in searched if folder), *(Path(root, "lib") for root in roots if root)]


def _package_folder(name: str) -> Path | None:
    """Without importing it."""
    spec = getattr(sys.modules.get(name), "__spec__", None) or PathFinder.find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


def _library_in(folder: Path, soname: str) -> Path | None:
    """Torch's wheels drop the version from a file's name."""
    files = folder / soname, (folder / soname).with_suffix("")
    return next((file for file in files if os.path.isfile(file)), None)


def _answers_to(file: Path, soname: str) -> bool:
    """Whether it is the version that CuPy links. Loading it to find out could not be undone."""
    if file.name == soname:
        return True
    with (
        suppress(OSError, ValueError),
        file.open("rb") as opened,
        mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as contents,
    ):
        return contents.find(soname.encode() + b"\0") >= 0
    return False


def _trouble(soname: str, error: str, hip: Path | None) -> Trouble:
    """The fix never brings a second HIP beside one that is there."""
    cause = f"CuPy links ROCm's {soname}, which cannot be loaded: {error}"
    package = _PACKAGES.get(stem := soname.partition(".")[0], stem)
    if hip is None:
        return Trouble(cause, "install ROCm's PyTorch or ROCm's wheels, or set ROCM_PATH to where ROCm is installed")
    if soname.startswith(_HIP) and not _answers_to(hip, soname):
        return Trouble(f"CuPy links {soname}, and {hip} is another version", "use a torch or a ROCm for ROCm 7 or 10")
    if not error.startswith(soname):
        return Trouble(cause, f"install what it names, or reinstall the ROCm in {hip.parent}")
    elsewhere = f"unpack the {package} package of the same ROCm release into a folder on LD_LIBRARY_PATH"
    if _is_in_wheels(hip.parent) and stem == "librocfft":
        return Trouble(cause, "pip install 'rocm[libraries]', at the version and from the index of your rocm-sdk-core")
    if _is_in_wheels(hip.parent) or hip.parent.parent.name == "torch":
        return Trouble(cause, f"the ROCm in {hip.parent} lacks it: {elsewhere}")
    return Trouble(cause, f"install the {package} package of the ROCm in {hip.parent}")
