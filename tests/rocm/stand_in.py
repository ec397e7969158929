"""Builds the stand-in HIP library, and starts processes that find it where ROCm would be."""

import importlib.util
import os
import re
import subprocess
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[2]
HIP = "libamdhip64.so.7"
ROCFFT, ROCTRACER, ROCTX = "librocfft.so.0", "libroctracer64.so.4", "libroctx64.so.4"
TAGS = {HIP: "hip_", ROCFFT: "rocfft", ROCTRACER: "ROCTRACER_", ROCTX: "ROCTX_"}
"""How the version tags of each library's symbols begin."""
NOT_SUPPORTED = 801
_NOT_INHERITED = "HIPDNN_DEVICE", "LD_LIBRARY_PATH", "ROCM_PATH", "ROCM_HOME"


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
    headers = ["-D__HIP_PLATFORM_AMD__", f"-I{package_folder('triton') / 'backends/amd/include'}"]
    for library, prefix in TAGS.items():
        own = {tag: names for tag, names in symbols.items() if tag.startswith(prefix)}
        (folder / "stubs.c").write_text("".join(stub.format(n, NOT_SUPPORTED) for ns in own.values() for n in ns))
        tags = "".join(f"{tag} {{ {'; '.join(names)}; }};\n" for tag, names in own.items())
        (folder / "tags").write_text(tags or "{ };")
        sources = [*headers, Path(__file__).with_suffix(".c")] if library == HIP else []
        link(folder / library, f"-Wl,--version-script={folder / 'tags'}", folder / "stubs.c", *sources)
    return folder


def link(library, *arguments):
    subprocess.run(["cc", "-shared", "-fPIC", f"-Wl,-soname,{library.name}", "-o", library, *arguments], check=True)


def environment(folder, gpus, *python_path):
    """The variables of a process that sees these GPUs, named as in `cards.CARDS`."""
    variables = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    paths = [ROOT, *python_path, *filter(None, [os.environ.get("PYTHONPATH")])]
    return variables | {
        "LD_LIBRARY_PATH": str(folder),
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "STAND_IN_GPUS": " ".join(gpus),
    }
