"""The engines that a handle offers: plugins first, then ours."""

import hashlib
import importlib.util
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, lru_cache, partial
from pathlib import Path
from types import ModuleType

from ..graph.errors import GraphError
from ..runtime.forks import ForkSafeLock
from ..runtime.logs import log
from ..wire.graphs import API_VERSION
from .interface import Engine, parse_engine_id
from .knobs import Knob

ENTRY_POINT_GROUP = "hipdnn_core.engines"


class PluginLoadingMode(IntEnum):
    ADDITIVE = 0
    ABSOLUTE = 1


@dataclass(frozen=True)
class Plugin:
    path: Path
    module: ModuleType


@dataclass(frozen=True)
class Catalog:
    engines: tuple[Engine, ...]
    plugins: tuple[Plugin, ...]
    failures: dict[str, str]
    """Why each plugin that did not load did not."""


_lock = ForkSafeLock()
_paths: tuple[Path, ...] = ()
_with_defaults = True


def set_plugin_paths(paths: Iterable[str | os.PathLike[str]], mode: PluginLoadingMode) -> None:
    """ADDITIVE adds to the earlier paths and to what is there by default; ABSOLUTE leaves these paths alone."""
    global _paths, _with_defaults
    resolved = tuple(Path(os.path.expanduser(path)).resolve() for path in paths)
    with _lock:
        _with_defaults = mode == PluginLoadingMode.ADDITIVE
        _paths = _paths + resolved if _with_defaults else resolved
        _load.cache_clear()


def load_catalog() -> Catalog:
    folder, order = os.environ.get("HIPDNN_PLUGIN_DIR"), os.environ.get("HIPDNN_HEUR_FALLBACK_ENGINE_ORDER", "")
    with _lock:
        paths = (*_paths, Path(os.path.expanduser(folder)).resolve()) if folder and _with_defaults else _paths
        return _load(paths, _with_defaults, order)


@lru_cache(1)
def _load(paths: tuple[Path, ...], with_defaults: bool, order: str) -> Catalog:
    ours = _own_engines() if with_defaults else ()
    engines: list[Engine] = []
    plugins: list[Plugin] = []
    failures = {}
    for source, load in _sources(paths, with_defaults):
        try:
            module = load()
            plugin = Plugin(Path(module.__file__ or source).resolve(), module)
            if all(plugin.path != other.path for other in plugins):
                engines += _engines_of(module, [*engines, *ours])
                plugins.append(plugin)
        except (Exception, SystemExit) as error:
            failures[source] = f"{type(error).__name__}: {error}"
            log.error("the plugin %s did not load", source, exc_info=True)
            warnings.warn(f"the plugin {source} did not load: {failures[source]}", RuntimeWarning, stacklevel=1)
    by_id = {engine.id: engine for engine in (*engines, *ours)}
    listed = dict.fromkeys(parse_engine_id(word.strip()) for word in order.split(",") if word.strip())
    return Catalog(tuple(by_id[key] for key in listed or by_id if key in by_id), tuple(plugins), failures)


@cache
def _own_engines() -> tuple[Engine, ...]:
    from .gpu.engine import GpuEngine
    from .reference.engine import ReferenceEngine

    engines = GpuEngine(), ReferenceEngine()
    for engine in engines:
        engine.api_version = API_VERSION
    return engines


def _sources(paths: Iterable[Path], with_entry_points: bool) -> Iterator[tuple[str, Callable[[], ModuleType]]]:
    for path in paths:
        is_folder_of_plugins = path.is_dir() and not (path / "__init__.py").exists()
        for member in sorted(path.glob("[!_.]*")) if is_folder_of_plugins else [path]:
            file = member / "__init__.py" if member.is_dir() else member
            if not is_folder_of_plugins or (file.suffix == ".py" and file.exists()):
                yield str(member), partial(_import_file, file)
    if with_entry_points:
        from importlib.metadata import entry_points  # slow to import

        for entry in entry_points(group=ENTRY_POINT_GROUP):
            yield entry.value, entry.load


def _import_file(file: Path) -> ModuleType:
    """A file runs once in a process, so all handles share its state."""
    name = f"hipdnn_plugin_{hashlib.sha256(bytes(file)).hexdigest()[:16]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        if spec is None or spec.loader is None:
            raise ImportError("there is no such folder or Python file")
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _engines_of(module: ModuleType, earlier: list[Engine]) -> list[Engine]:
    if not hasattr(module, "ENGINES"):
        raise ImportError("a plugin must define ENGINES, a list of hipdnn_core.Engine objects")
    engines, taken = list(module.ENGINES), {engine.id for engine in earlier}
    for engine in engines:
        if not isinstance(engine, Engine):
            raise ImportError(f"ENGINES holds {engine!r}, which is no hipdnn_core.Engine object")
        if engine.api_version[0] not in (0, API_VERSION[0]):
            raise ImportError(f"{engine.name} is for engine API {engine.api_version[0]}, but ours is {API_VERSION[0]}")
        if engine.id in taken:
            raise ImportError(f"another engine already has the id of {engine.name}")
        taken.add(engine.id)
        engine.knobs = _sound_knobs(engine)
    return engines


def _sound_knobs(engine: Engine) -> list[Knob]:
    sound: dict[str, Knob] = {}
    for knob in engine.knobs:
        try:
            knob.checked(knob.default_value)
        except GraphError as error:
            log.warning("%s: a knob is skipped for its default: %s", engine.name, error)
        else:
            if sound.setdefault(knob.knob_id, knob) is not knob:
                log.warning("%s: a second knob %r is skipped", engine.name, knob.knob_id)
    return list(sound.values())
