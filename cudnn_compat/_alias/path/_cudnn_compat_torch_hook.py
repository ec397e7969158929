"""Installs the route to PyTorch's cuDNN backend when the program imports torch.

Every Python under the alias imports this as it starts, even an old one, so it imports next to nothing itself.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


class _TorchFinder:
    """Lets the other finders find torch, and adds a step to its loading."""

    is_searching = False

    @classmethod
    def find_spec(cls, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name != "torch" or cls.is_searching:
            return None
        from importlib.util import find_spec

        cls.is_searching = True
        try:
            spec = find_spec(name)
        finally:
            cls.is_searching = False
        if spec and spec.origin and spec.loader:
            _route_after(spec.loader)
        return spec


def _route_after(loader: "Any") -> None:
    """Programs also look for torch without importing it, so being found is too early."""
    load = loader.exec_module

    def exec_module(module: "ModuleType") -> None:
        load(module)
        if module.__name__ == "torch":
            _route()

    loader.exec_module = exec_module


def _route() -> None:
    from importlib.util import find_spec
    from warnings import warn

    mode = os.environ.get("CUDNN_COMPAT_TORCH") or "auto"
    if mode == "off":
        return
    if not find_spec("cudnn_compat"):  # the alias was started from a checkout, or from another environment
        sys.path.append(os.path.normpath(os.path.join(__file__, *[os.pardir] * 4)))
    try:
        from cudnn_compat._torch.route.installation import install_in_mode

        install_in_mode(mode)
    except Exception as error:  # the program may never need the route, so its `import torch` must not fail
        warn(f"cudnn-compat leaves PyTorch's cuDNN backend as it is: {error}", RuntimeWarning, stacklevel=1)


def install() -> None:
    if "torch" in sys.modules:
        _route()
    elif _TorchFinder not in sys.meta_path:
        sys.meta_path.insert(0, _TorchFinder)
