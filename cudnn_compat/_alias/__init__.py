"""The alias: `import cudnn` gives this package.

Other processes get it by having SEARCH_PATH early on their module search path, which costs nothing until they import.
There, `sitecustomize` also waits for torch, to route its cuDNN backend to us.
"""

import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator, Mapping
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

ALIAS, PACKAGE = "cudnn", "cudnn_compat"
SEARCH_PATH = os.path.join(os.path.dirname(os.path.abspath(__file__)), "path")
TORCH_MODES = ("auto", "on", "prefer", "off")
"""Whether the alias routes PyTorch's cuDNN backend to us: where torch has no cuDNN, always, always and first, never."""


def install() -> None:
    """Make `import cudnn` give this package, in this process and in the workers that `multiprocessing` starts."""
    package = sys.modules[PACKAGE]
    if (other := sys.modules.get(ALIAS)) not in (None, package):
        raise RuntimeError(
            f"another `cudnn` has been imported already, from {getattr(other, '__file__', 'no file')}: "
            "call cudnn_compat.install() before the first `import cudnn`, or use `cudnn-compat run -- COMMAND`"
        )
    if _AliasFinder not in sys.meta_path:
        sys.meta_path.insert(0, _AliasFinder)
    if SEARCH_PATH not in sys.path:
        sys.path.insert(0, SEARCH_PATH)
    # Importing `cudnn.graph` anew would put that module in the place of the function of the same name.
    sys.modules[f"{ALIAS}.graph"] = sys.modules[f"{PACKAGE}.graph"]
    sys.modules[ALIAS] = package


def route_torch() -> None:
    """Do in this process what `sitecustomize` does in those that start under the alias. Call `install` first."""
    importlib.import_module("_cudnn_compat_torch_hook").install()


def has_other_cudnn() -> bool:
    """Whether `import cudnn` would give another package, or has."""
    if (imported := sys.modules.get(ALIAS)) is not None:
        return imported is not sys.modules[PACKAGE]
    return SEARCH_PATH not in sys.path and importlib.util.find_spec(ALIAS) is not None


def with_alias(environment: Mapping[str, str]) -> dict[str, str]:
    """The environment under which Python processes have the alias."""
    return {**environment, "PYTHONPATH": os.pathsep.join(filter(None, [SEARCH_PATH, environment.get("PYTHONPATH")]))}


class _AliasFinder:
    """Serves `cudnn.x` with the very module `cudnn_compat.x`, so that no class exists twice."""

    @classmethod
    def find_spec(cls, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] != ALIAS or importlib.util.find_spec(_real_name(name)) is None:
            return None
        return ModuleSpec(name, cls)  # type: ignore[arg-type]

    @staticmethod
    def create_module(spec: ModuleSpec) -> None:
        return None

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(_real_name(module.__name__))

    @staticmethod
    def find_distributions(context: Any) -> Iterator[Any]:
        """Answer `importlib.metadata.version("nvidia-cudnn-frontend")`. Listings, such as pip's, stay as they are."""
        if (context.name or "").lower().replace("_", "-") == "nvidia-cudnn-frontend":
            from .distribution import AliasDistribution

            yield AliasDistribution()


def _real_name(name: str) -> str:
    return PACKAGE + name.removeprefix(ALIAS)
