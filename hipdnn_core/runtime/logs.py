"""Our logger, and the environment variables of hipDNN and of NVIDIA's frontend that set it up."""

import logging
import os
import sys
from functools import lru_cache

from ..graph.errors import invalid
from .forks import ForkSafeLock

log = logging.getLogger("hipdnn_core")
log.addHandler(logging.NullHandler())

_LEVELS = {
    "off": logging.CRITICAL + 1,
    "info": logging.INFO,
    "warn": logging.WARNING,
    "error": logging.ERROR,
    "fatal": logging.CRITICAL,
}
_HANDLER_NAME = "hipdnn_core.output"
_lock = ForkSafeLock()


def follow_environment() -> None:
    """Each new handle calls this. While no variable is set, the application's own logging setup decides."""
    info, nvidia_file = os.environ.get("CUDNN_FRONTEND_LOG_INFO"), os.environ.get("CUDNN_FRONTEND_LOG_FILE")
    if info is None and nvidia_file is None:
        _follow(os.environ.get("HIPDNN_LOG_LEVEL", ""), os.environ.get("HIPDNN_LOG_FILE", ""))
    else:
        _follow("info" if nvidia_file and info not in (None, "", "0") else "off", nvidia_file or "")


def set_global_log_level(level: str) -> None:
    """One of off, info, warn, error and fatal. Messages go to HIPDNN_LOG_FILE, or else to standard error."""
    follow_environment()
    _configure(level, os.environ.get("HIPDNN_LOG_FILE", ""))


def get_global_log_level() -> str:
    follow_environment()
    return next((name for name, level in _LEVELS.items() if level == log.level), "off")


@lru_cache(1)
def _follow(level: str, destination: str) -> None:
    if level or any(handler.name == _HANDLER_NAME for handler in log.handlers):
        _configure(level, destination)


def _configure(name: str, destination: str) -> None:
    level = _LEVELS.get(name.strip().lower()) if name else logging.NOTSET
    if level is None:
        raise invalid(f"the log level is {name!r}, but must be one of {', '.join(_LEVELS)}")
    handler = logging.NullHandler() if level in (logging.NOTSET, _LEVELS["off"]) else _open(destination)
    handler.setFormatter(logging.Formatter("[%(asctime)s] [hipdnn] [%(levelname)s] %(message)s"))
    with _lock:
        for old in [old for old in log.handlers if old.name == _HANDLER_NAME]:
            log.removeHandler(old)
            old.close()
        handler.name = _HANDLER_NAME
        log.addHandler(handler)
        log.setLevel(level)


def _open(destination: str) -> logging.Handler:
    if destination in ("", "stdout", "stderr"):
        return logging.StreamHandler(sys.stdout if destination == "stdout" else sys.stderr)
    try:
        return logging.FileHandler(os.path.expanduser(destination), encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise invalid(f"the log file cannot be opened: {error}") from error
