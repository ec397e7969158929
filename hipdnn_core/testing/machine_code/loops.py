"""Finds the innermost loops in a kernel's control flow."""

import re
from collections.abc import Sequence
from itertools import pairwise

from ...graph.errors import invalid
from .chips import Chip
from .instructions import Instruction, Unit, priced

Trip = list[Instruction]


class ControlFlow:
    """Basic blocks, by number. Some lane is taken to be active, which decides the branches on EXEC."""

    def __init__(self, lines: Sequence[str], chip: Chip, lanes: int) -> None:
        self._blocks: list[Trip] = [[]]
        self._labels: dict[str, int] = {}
        for line in lines:
            if line.endswith(":"):
                self._labels[line[:-1]] = len(self._blocks)
                self._blocks.append([])
                continue
            self._blocks[-1].append(priced(line, chip, lanes))
            if re.match(r"s_c?branch|s_endpgm", line):
                self._blocks.append([])
        self._finished: list[int] = []
        """The reachable blocks, each after all that it leads on to."""
        self._back_edges: set[tuple[int, int]] = set()
        self._search()

    def trips(self) -> list[Trip]:
        """One trip through each loop that holds no other, or that can go round the others."""
        heads = {head for _, head in self._back_edges}
        return [trip for head in sorted(heads) if (trip := self._trip(head, heads))]

    def everything(self) -> Trip:
        return [instruction for block in sorted(self._finished) for instruction in self._blocks[block]]

    def _successors(self, block: int) -> list[int]:
        name, *operands = self._blocks[block][-1].text.split() if self._blocks[block] else [""]
        successors = []
        if "branch" in name and name != "s_cbranch_execz":
            if operands[0] not in self._labels:
                raise invalid(f"the assembly branches to {operands[0]}, and has no such label")
            successors.append(self._labels[operands[0]])
        if name not in ("s_branch", "s_cbranch_execnz", "s_endpgm") and block + 1 < len(self._blocks):
            successors.append(block + 1)
        return successors

    def _search(self) -> None:
        seen = {0}
        path = {0: iter(self._successors(0))}
        while path:
            block = next(reversed(path))
            following = next(path[block], None)
            if following is None:
                self._finished.append(path.popitem()[0])
            elif following in path:
                self._back_edges.add((block, following))
            elif following not in seen:
                seen.add(following)
                path[following] = iter(self._successors(following))

    def _trip(self, head: int, heads: set[int]) -> Trip | None:
        way_back: dict[int, Trip] = {}
        for block in self._finished:
            ways = [way_back[to] for to in self._successors(block) if to in way_back and to not in heads]
            if (block, head) in self._back_edges:
                ways.append([])
            if ways:
                way_back[block] = self._blocks[block] + max(ways, key=_preference)
        return way_back.get(head)


def _preference(way: Trip) -> tuple[int, int]:
    """The way with all the products and accesses. Optional plain arithmetic, such as an edge's mask, is left out."""
    return sum(each.unit in (Unit.MATRIX, Unit.LDS, Unit.MEMORY) for each in way), -len(way)


def has_conditional_barrier(lines: Sequence[str]) -> bool:
    """That is how Triton's ping-pong schedule puts half of a program's waves one barrier behind the others."""
    return any(
        branch.startswith("s_cbranch_execz") and barrier == "s_barrier" and label.endswith(":")
        for (branch, barrier), label in zip(pairwise(lines), lines[2:])
    )
