"""Files that processes share. An entry is whole or absent, and a cache that cannot be used only costs time.

Nothing is locked: an entry is renamed into place, and one that vanishes under a reader is a miss.
"""

import hashlib
import os
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from ..graph.errors import invalid
from .logs import log

KINDS = ("kernels", "assembly", "tuned")
_NEVER_EVICTED = "tuned"
"""These are tiny, and only a run on the card can make them again."""
_NAME = re.compile(r"(?:(\w+)-)?[0-9a-f]{64}(\.[0-9a-f]{32}\.partial)?")
"""The folder may hold other files too, which are never touched."""
_DIGEST_SIZE = hashlib.sha256().digest_size
_DEFAULT_LIMIT_MB = 2048
_ABANDONED_AFTER_SECONDS = 3600


class Entry(NamedTuple):
    last_use: float
    path: Path
    size: int
    target: str
    """Empty if its key names none."""
    is_partial: bool

    @property
    def kind(self) -> str:
        return self.path.parent.name


def folder() -> Path:
    common = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "cudnn-compat")
    return Path(os.path.expanduser(os.environ.get("HIPDNN_CACHE_DIR") or common))


def limit() -> int:
    """In bytes."""
    text = os.environ.get("HIPDNN_CACHE_LIMIT_MB") or str(_DEFAULT_LIMIT_MB)
    if not re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", text):
        raise invalid(f"HIPDNN_CACHE_LIMIT_MB is {text!r}, but must be a number of megabytes")
    return int(float(text) * 10**6)


def key_for(target: str, identity: object) -> str:
    """`repr(identity)` must be the same in every process."""
    return f"{target}-{hashlib.sha256(repr(identity).encode()).hexdigest()}"


def read(kind: str, key: str) -> bytes | None:
    """None for an entry that is missing or damaged."""
    path = folder() / kind / key
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    with suppress(OSError):  # many file systems keep no time of access
        os.utime(path)
    data = stored[_DIGEST_SIZE:]
    return data if stored[:_DIGEST_SIZE] == _digest(key, data) else None


def write(kind: str, key: str, data: bytes) -> bool:
    """Whether the entry was stored."""
    path, room = folder() / kind / key, limit()
    partial = path.with_name(f"{key}.{uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(_digest(key, data) + data)
        partial.replace(path)
    except OSError as error:
        log.warning("the cache in %s cannot be written: %s", folder(), error)
        _discard(partial)
        return False
    _trim(room)
    return True


def holds(kind: str) -> bool:
    """Whether there may be any entry of this kind."""
    with suppress(OSError), os.scandir(folder() / kind) as files:
        return any(files)
    return False


def entries() -> list[Entry]:
    """The one that was used longest ago comes first."""
    found = []
    for kind in KINDS:
        for path in (folder() / kind).glob("*"):
            if name := _NAME.fullmatch(path.name):
                with suppress(FileNotFoundError):
                    status = path.stat()
                    found.append(Entry(status.st_mtime, path, status.st_size, name[1] or "", bool(name[2])))
    return sorted(found)


def _trim(room: int) -> None:
    with suppress(OSError):
        for entry in reversed(entries()):
            if entry.is_partial:
                if time.time() - entry.last_use > _ABANDONED_AFTER_SECONDS:
                    _discard(entry.path)
            elif entry.kind != _NEVER_EVICTED:
                room -= entry.size
                if room < 0:
                    _discard(entry.path)


def _discard(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def _digest(key: str, data: bytes) -> bytes:
    return hashlib.sha256(key.encode() + data).digest()
