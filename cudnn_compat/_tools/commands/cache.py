"""Show the kernel cache: its folder, its size and its targets. `cache clear` empties it.

HIPDNN_CACHE_DIR names the folder, and HIPDNN_CACHE_LIMIT_MB its limit. Programs may keep running meanwhile.
"""

import argparse
from collections import Counter

from hipdnn_core.internal import disk_cache


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["clear"], help="remove all kernels, and the winners of `tune`")


def run(args: argparse.Namespace) -> int:
    entries, limit = disk_cache.entries(), disk_cache.limit()
    size = _megabytes(sum(entry.size for entry in entries))
    if args.action:
        for entry in entries:
            entry.path.unlink(missing_ok=True)
        print(f"Removed {len(entries)} file(s), {size}, from {disk_cache.folder()}")
        return 0
    print(f"{disk_cache.folder()}: {size} of at most {_megabytes(limit)}")
    for target in sorted({entry.target for entry in entries if not entry.is_partial}, key=lambda name: name or "~"):
        own = [entry for entry in entries if entry.target == target and not entry.is_partial]
        kinds = Counter(entry.kind for entry in own)
        what = f"{kinds['kernels']} kernel(s), {kinds['tuned']} tuned graph(s)" if target else f"{len(own)} file(s)"
        print(f"  {target or 'other':10}{what}, {_megabytes(sum(entry.size for entry in own))}")
    return 0


def _megabytes(size: int) -> str:
    return f"{size / 10**6:.2f} MB"
