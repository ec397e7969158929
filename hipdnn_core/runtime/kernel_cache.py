"""Compiled kernels that a caller carries from one process or machine to another."""

import base64
import hashlib
import json
from collections.abc import Mapping
from weakref import WeakSet

from ..graph.errors import ErrorCode, GraphError, invalid
from .forks import ForkSafeLock

_VERSION = 1
_lock = ForkSafeLock()
_loaded: "WeakSet[KernelCache]" = WeakSet()


class KernelCache:
    """Collects the kernels of the graphs that are given it. Once loaded, it spares every graph their compilation."""

    def __init__(self) -> None:
        self._kernels: dict[str, bytes] = {}
        self._is_in_use = False

    def _add(self, kernels: Mapping[str, bytes]) -> None:
        with _lock:
            self._kernels.update(kernels)
            self._is_in_use = True

    def size(self) -> int:
        """How many kernels it holds."""
        return len(self._kernels)

    def revision(self) -> int:
        """A number that grows whenever there is something new to store."""
        return len(self._kernels)

    def serialize(self) -> str:
        """JSON for `deserialize`."""
        with _lock:
            kernels = {key: base64.b64encode(code).decode() for key, code in sorted(self._kernels.items())}
        return json.dumps({"version": _VERSION, "digest": _digest(kernels), "kernels": kernels})

    def deserialize(self, text: str | bytes) -> None:
        """Fill a new cache. The text holds GPU code: load only what you would run."""
        try:
            fields = json.loads(text)
            if fields["version"] != _VERSION:
                message = f"the kernel cache is in format {fields['version']!r}, but this release reads {_VERSION}"
                raise GraphError(ErrorCode.UNSUPPORTED_GRAPH_FORMAT, message)
            if fields["digest"] != _digest(fields["kernels"]):
                raise ValueError("its checksum is wrong")
            kernels = {key: base64.b64decode(code) for key, code in fields["kernels"].items()}
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise invalid(f"the text is damaged, or is no kernel cache of cudnn-compat: {error!r}") from None
        with _lock:
            if self._is_in_use:
                raise invalid("the kernel cache is in use already: deserialize into a new one")
            self._kernels, self._is_in_use = kernels, True
            _loaded.add(self)


def find(key: str) -> bytes | None:
    """A kernel from any loaded cache. A key covers all that decides the code, so it cannot matter which."""
    with _lock:
        return next((cache._kernels[key] for cache in _loaded if key in cache._kernels), None)


def _digest(kernels: Mapping[str, str]) -> str:
    return hashlib.sha256(json.dumps(kernels, sort_keys=True).encode()).hexdigest()
