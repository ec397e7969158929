"""The machine code of the main AMD kernels stays as good as docs/rocm.md says."""

import pytest

from tests.rocm.hot_loops import GRAPHS, PAGE, ROWS, TABLE, kernels_of, main_kernel

pytestmark = pytest.mark.slow
_DRIFT = 3
"""In points of replay. Any edit moves a loop a little, and need not rewrite the page."""


@pytest.mark.parametrize("name", ROWS)
def test_a_hot_loop_reaches_its_floor_and_its_published_figure(name):
    row, published = ROWS[name], dict(zip(ROWS, TABLE.search(PAGE.read_text())[0].splitlines()[2:], strict=True))
    loop = (kernel := main_kernel(row)).loops[0]
    assert kernel.spills == 0
    assert loop.throughput / loop.replay == pytest.approx(row.rate), "it multiplies in another type"
    assert 100 * loop.replay >= row.floor
    if row.graph in GRAPHS:
        assert kernels_of(row.graph, row.arch) == [kernel], "an operand is copied"
    title, arch, *_, replay, aiter, floor = (cell.strip(" %") for cell in published[name].strip("|").split("|"))
    stale = "run: python -m tests.rocm.hot_loops --write"
    assert (title, arch, int(aiter), int(floor)) == (row.title, row.arch, row.aiter, row.floor), stale
    assert abs(100 * loop.replay - int(replay)) <= _DRIFT, stale
