"""Python runs this as it starts, while the alias is on. It hides the environment's own, and so runs that too."""

import os
import sys

import _cudnn_compat_torch_hook  # type: ignore[import-not-found]


def _run_hidden_module() -> None:
    from importlib.machinery import PathFinder

    here = os.path.dirname(os.path.abspath(__file__))
    folders = [os.path.abspath(folder) for folder in sys.path]
    later = [folder for folder in folders[folders.index(here) :] if folder != here]
    spec = PathFinder.find_spec(__name__, later)
    if spec and spec.loader:
        from importlib.util import module_from_spec

        sys.modules[__name__] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])


_cudnn_compat_torch_hook.install()
_run_hidden_module()
