"""Which of NVIDIA's releases we answer as. Callers pick code paths by these numbers alone, so each is a promise."""

FRONTEND_VERSION = "1.35.1"
_BACKEND_VERSION = 9, 28, 0
"""Callers take it to mean override shapes (9.22, 9.23), `cu_seq_len_*` and ragged multipliers (9.24, 9.25),
`stats_use_log2` (9.27), and MoE offsets with a closing entry (9.28)."""


def sdpa_capabilities() -> frozenset[str]:
    """Empty: the names stand for contracts of NVIDIA's Python attention engines."""
    return frozenset()


def backend_version() -> int:
    """The cuDNN release whose features work here, as major * 10000 + minor * 100 + patch."""
    major, minor, patch = _BACKEND_VERSION
    return major * 10000 + minor * 100 + patch


def backend_version_string() -> str:
    """`backend_version()` with dots."""
    return ".".join(map(str, _BACKEND_VERSION))
