"""The ways in which ROCm and torch lie on users' machines, with the stand-in's libraries and a mock of torch."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from .stand_in import HIP, ROCFFT, ROCTRACER, ROCTX, TAGS, link

MOCK_TORCH = """
import ctypes, pathlib, types
version = types.SimpleNamespace(__version__="2.13.0+rocm", hip="7", cuda=None)
for preloaded in {preloaded}:
    ctypes.CDLL(preloaded, ctypes.RTLD_GLOBAL)
ctypes.CDLL(str(pathlib.Path(__file__).parent / "lib" / "libtorch_hip.so"))
"""


@dataclass
class Machine:
    site: Path
    """Where its Python packages are."""
    hip: Path
    """The copy that every process must use."""
    rocm_path: Path

    @property
    def variables(self):
        return {"LD_LIBRARY_PATH": "", "ROCM_PATH": str(self.rocm_path)}

    def install_torch(self, preloaded=(), links=None):
        """As the real one does, it finds HIP by the file's name on a search path of its own."""
        hip, lib = links or self.hip, self.site / "torch" / "lib"
        lib.mkdir(parents=True, exist_ok=True)
        (lib.parent / "__init__.py").write_text(MOCK_TORCH.format(preloaded=list(map(str, preloaded))))
        link(name_only := self.rocm_path.parent / hip.name, "-xc", "/dev/null")
        link(lib / "libtorch_hip.so", "-Wl,--no-as-needed", name_only, f"-Wl,--disable-new-dtags,-rpath,{hip.parent}")

    def hide_torch(self):
        (self.site / "torch.py").write_text("raise ModuleNotFoundError('No module named torch', name='torch')")


def copy(library, names, folder, is_bare=False):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        shutil.copy(library / name, folder / (Path(name).stem if is_bare else name))


def system(library, root):
    """Every layout has this one too, as a wrong choice to make."""
    (root / "site").mkdir()
    copy(library, TAGS, root / "rocm" / "lib")
    return Machine(root / "site", root / "rocm" / "lib" / HIP, root / "rocm")


def wheels(library, root):
    machine = system(library, root)
    machine.hip = machine.site / "_rocm_sdk_core" / "lib" / HIP
    copy(library, (HIP, ROCTRACER, ROCTX), machine.hip.parent)
    copy(library, (ROCFFT,), machine.site / "_rocm_sdk_libraries_gfx94X_dcgpu" / "lib")
    return machine


def bundled(library, root):
    """Torch's wheels for ROCm 7.2 and older."""
    machine = system(library, root)
    machine.hip = machine.site / "torch" / "lib" / Path(HIP).stem
    copy(library, TAGS, machine.hip.parent, is_bare=True)
    machine.install_torch()
    return machine
