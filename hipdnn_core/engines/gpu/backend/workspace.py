"""Lays the temporaries out in the workspace, so that those whose lives do not overlap share memory."""

from bisect import bisect_left, insort
from collections.abc import Sequence

from ..ir.views import Buffer
from .plan import WORKSPACE_ALIGNMENT


def lay_out(uses: Sequence[Sequence[Buffer]]) -> tuple[dict[Buffer, int], int]:
    """From the buffers that each launch uses to their offsets, and the size to ask the caller for."""
    last_use = {buffer: launch for launch, buffers in enumerate(uses) for buffer in buffers}
    blocks: dict[Buffer, tuple[int, int]] = {}
    free: list[tuple[int, int]] = []
    end = 0
    for launch, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer not in blocks:
                size = (buffer.size or 0) + -(buffer.size or 0) % WORKSPACE_ALIGNMENT
                if size and (index := bisect_left(free, (size, 0))) < len(free):
                    blocks[buffer] = free.pop(index)
                else:
                    blocks[buffer], end = (size, end), end + size
        for buffer in set(buffers):
            if last_use[buffer] == launch:
                insort(free, blocks[buffer])
    # The caller's workspace may start anywhere, so it needs room to be aligned.
    return {buffer: offset for buffer, (_, offset) in blocks.items()}, end and end + WORKSPACE_ALIGNMENT
