"""A replay gives what running the code again would, or nothing."""

from dataclasses import dataclass
from itertools import product

import pytest

from hipdnn_core.graph.traced import Trace, gcd, larger


@dataclass
class Grid:
    programs: int
    label: str


def tiles(rows, columns):
    side = 16 if rows < 20 else 32
    return {"grid": Grid(-(-rows // side) * larger(columns, 3), "'); ("), "rest": [rows % side, columns / 2]}


def branches(rows, columns):
    return (min(rows, columns) << 2, abs(rows - columns), sorted([rows, 7, columns]), (rows & 3) ** 2 or -1)


def pins(rows, columns):
    return (len(range(rows % 3)), f"{gcd(columns, 4)}", {0: 5, 1: 6}[rows % 2], int(columns / 8))


def replayer(function, *values):
    trace = Trace(len(values))
    return trace.replayer(function(*(trace.variable(*each) for each in enumerate(values))))


@pytest.mark.parametrize("function", [tiles, branches, pins])
@pytest.mark.parametrize("first", [(5, 9), (24, 4), (7, 7)])
def test_a_replay_is_right_or_declines(function, first):
    replay = replayer(function, *first)
    results = {sizes: replay(*sizes) for sizes in product(range(40), repeat=2)}
    served = {sizes for sizes, result in results.items() if result is not None}
    assert first in served and len(served) < len(results)
    assert all(results[sizes] == function(*sizes) for sizes in served)


def test_only_branches_narrow_a_class():
    replay = replayer(tiles, 5, 9)
    assert {rows for rows in range(40) for columns in (1, 100) if replay(rows, columns)} == set(range(20))


def test_a_number_of_another_trace_is_refused():
    with pytest.raises(AssertionError, match="earlier trace"):
        Trace(1).variable(0, 1) + Trace(1).variable(0, 2)
