"""Files that processes share. An entry is whole or absent, and a cache that cannot be used only costs time."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from .logs import log

_DIGEST_SIZE = hashlib.sha256().digest_size


def folder() -> Path:
    common = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.expanduser(os.environ.get("HIPDNN_CACHE_DIR") or Path(common, "cudnn-compat")))


def read(kind: str, key: str) -> bytes | None:
    """None for an entry that is missing or damaged."""
    try:
        stored = (folder() / kind / key).read_bytes()
    except OSError:
        return None
    data = stored[_DIGEST_SIZE:]
    return data if stored[:_DIGEST_SIZE] == _digest(key, data) else None


def write(kind: str, key: str, data: bytes) -> bool:
    """Whether the entry was stored."""
    path = folder() / kind / key
    partial = path.with_name(f"{key}.{uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(_digest(key, data) + data)
        partial.replace(path)
    except OSError as error:
        log.warning("the cache in %s cannot be written: %s", folder(), error)
        with suppress(OSError):
            partial.unlink()
        return False
    return True


def _digest(key: str, data: bytes) -> bytes:
    return hashlib.sha256(key.encode() + data).digest()
