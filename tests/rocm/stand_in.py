"""Builds the stand-in HIP library, and starts processes that find it where ROCm would be."""

import importlib.util
import os
import re
import subprocess
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[2]
HIP = "libamdhip64.so.7"
ALSO_LINKED = ("librocfft.so.0", "libroctracer64.so.4", "libroctx64.so.4")
NOT_SUPPORTED = 801


def package_folder(name):
    return Path(importlib.util.find_spec(name).origin).parent


def versioned_imports():
    """The ROCm symbols that CuPy's extension modules need, by version tag."""
    modules = [path for name in ("cupy", "cupy_backends") for path in package_folder(name).rglob("*.so")]
    listing = subprocess.run(["readelf", "-W", "--dyn-syms", *modules], capture_output=True, text=True, check=True)
    symbols = defaultdict(set)
    for name, tag in re.findall(r"UND (\w+)@((?:hip|ROCT\w+)_[\d.]+)", listing.stdout):
        symbols[tag].add(name)
    return symbols


def build(folder):
    """Every call that stand_in.c does not define answers `hipErrorNotSupported`."""
    symbols = versioned_imports()
    stub = "__attribute__((weak)) int {}() {{ return {}; }}\n"
    (folder / "stubs.c").write_text("".join(stub.format(n, NOT_SUPPORTED) for ns in symbols.values() for n in ns))
    (folder / "tags").write_text("".join(f"{tag} {{ {'; '.join(names)}; }};\n" for tag, names in symbols.items()))
    link = ["cc", "-shared", "-fPIC", f"-Wl,--version-script={folder / 'tags'}", folder / "stubs.c"]
    headers = ["-D__HIP_PLATFORM_AMD__", f"-I{package_folder('triton') / 'backends/amd/include'}"]
    subprocess.run(
        [*link, *headers, Path(__file__).with_suffix(".c"), f"-Wl,-soname,{HIP}", "-o", folder / HIP], check=True
    )
    for name in ALSO_LINKED:
        (folder / name).symlink_to(HIP)
    return folder


def environment(folder, gpus, *python_path):
    """The variables of a process that sees these GPUs, named as in `cards.CARDS`."""
    variables = {name: value for name, value in os.environ.items() if name != "HIPDNN_DEVICE"}
    paths = [ROOT, *python_path, *filter(None, [os.environ.get("PYTHONPATH")])]
    return variables | {
        "LD_LIBRARY_PATH": str(folder),
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "STAND_IN_GPUS": " ".join(gpus),
    }
