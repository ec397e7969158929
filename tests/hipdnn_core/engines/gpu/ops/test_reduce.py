"""Random norms and reductions in every form that a fold takes, and what the case table cannot say about them."""

import math
from dataclasses import replace

import numpy as np
import pytest

from hipdnn_core import DataType, Device, DeviceKind, ReductionMode, find_device, packed_strides
from hipdnn_core.engines.gpu.backend.build import build_kernels
from hipdnn_core.engines.gpu.engine import plan_steps
from hipdnn_core.engines.gpu.ops.reduce import step
from hipdnn_core.testing import build_for, build_reference, run_plan
from hipdnn_core.testing.cases.norms import Problem, _backward, _forward, _normalize
from hipdnn_core.testing.cases.table import Builder

HOPPER = find_device("interpreter:sm_90")
SIZES = (1, 2, 3, 5, 8, 16, 24, 33, 70)


class Shuffled(Builder):
    """Most tensors share one order of the axes. Some have another, or gaps."""

    def __init__(self, seed):
        random = np.random.default_rng(seed)
        dtype = (DataType.FLOAT, DataType.HALF, DataType.BFLOAT16)[random.integers(3)]
        super().__init__(dtype, "packed", seed=seed)
        self.dims = (10**6,)
        while not 4 <= math.prod(self.dims) <= 20000:
            self.dims = tuple(int(size) for size in random.choice(SIZES, random.integers(3, 5)))
        self.order = random.permutation(len(self.dims))

    def input(self, dims, dtype=None, values=None, strides=None):
        return super().input(dims, dtype, values, strides or self._strides(dims))

    def output(self, tensor, dims, dtype=None, strides=None, precision=None):
        return super().output(tensor, dims, dtype, self._strides(dims), precision)

    def some_axes(self):
        return tuple(size if self.random.random() < 0.5 else 1 for size in self.dims)

    def _strides(self, dims):
        order = self.order if self.random.random() < 0.85 else self.random.permutation(len(dims))
        return packed_strides([size + (self.random.random() < 0.05) for size in dims], order)


def random_problem(c):
    op, x = c.random.choice(["layernorm", "adalayernorm", "instancenorm", "batchnorm"]), c.dims
    ones = (1,) * (len(x) - 2)
    if op in ("instancenorm", "batchnorm"):
        return Problem(op, "", x, (1, x[1], *ones), (x[0] if op == "instancenorm" else 1, x[1], *ones))
    scale = c.some_axes()
    stats = tuple(size if given == 1 else 1 for size, given in zip(x, scale))
    if op == "adalayernorm":
        scale, stats = (x[0], *scale[1:]), (x[0], *stats[1:])
    return Problem(op, "", x, scale, stats)


def random_graph(seed):
    c = Shuffled(seed)
    problem = random_problem(c)
    # With only two or three elements in a set, dx is mostly what rounding leaves.
    kind = c.random.integers(4) if math.prod(problem.x) > 3 * math.prod(problem.stats) else 3
    if kind == 0:
        _forward(c, problem)
    elif kind == 1:
        _backward(c, problem)
    elif kind == 2:
        total = c.graph.add(c.input(c.dims), c.input(c.some_axes()))
        c.output(total, c.dims, DataType.FLOAT)
        y, mean, *_ = _normalize(c, problem, total)
        c.output(c.graph.mul(c.graph.add(y, total), c.input(c.some_axes())), c.dims)
        c.output(c.graph.exp(mean), problem.stats, DataType.FLOAT)
    else:
        mode = c.random.choice([mode.name for mode in ReductionMode if mode.name not in ("NOT_SET", "MUL")][:-1])
        x = c.graph.add_square(c.input(c.dims, values=c.random.random(c.dims)), c.input(c.some_axes()))
        if c.random.random() < 0.5:
            c.output(c.graph.neg(x), c.dims)
        c.output(c.graph.reduction(x, ReductionMode[mode]), c.some_axes(), DataType.FLOAT)
    return c


def check(c, device, knobs=None):
    graph = c.lowered()
    c.check(run_plan(build_for(graph, device, knobs), c.inputs), run_plan(build_reference(graph), c.inputs))


def check_random(seed, device, monkeypatch):
    """Two seeds of three pretend that rows are too long to hold, and one of those splits them."""
    if seed % 3:
        monkeypatch.setattr(step, "fits_registers", lambda *_: False)
    check(random_graph(seed), device, {"splits": 3} if seed % 3 == 2 else {})


def kernels(c):
    return build_kernels(plan_steps(c.lowered(), HOPPER, {}), HOPPER, {})


@pytest.mark.parametrize("seed", range(24))
def test_random_graph(seed, device, monkeypatch):
    check_random(seed, device, monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24, 200))
def test_many_random_graphs(seed, device, monkeypatch):
    check_random(seed, device, monkeypatch)


@pytest.mark.parametrize("place", [0, 1, 30 * 30 // 2 + 15, -1])
def test_one_outlier_does_not_spoil_the_variance(place, device):
    c, problem = Builder(DataType.FLOAT, "packed"), Problem("batchnorm", "", (8, 1, 30, 30), (1,) * 4, (1,) * 4)
    values = c.random.standard_normal(problem.x)
    values[1].flat[place] = values[0].flat[place] = 0
    values[place % 2].flat[place] = 1e6
    _forward(c, problem, values)
    check(c, device)


def test_a_program_sums_many_tiles_of_rows_for_dscale():
    c = Builder(DataType.HALF, "packed")
    _backward(c, Problem("adalayernorm", "", (2, 45, 520), (2, 1, 520), (2, 45, 1)))
    check(c, Device(DeviceKind.INTERPRETER, replace(HOPPER.target, compute_units=1)))


def test_a_residual_add_that_is_an_output_shares_the_launch_of_the_norm():
    c, problem = Builder(DataType.BFLOAT16, "packed"), Problem("layernorm", "", (9, 5120), (1, 5120), (9, 1))
    total = c.output(c.graph.add(c.input(problem.x), c.input(problem.x)), problem.x)
    y, _, inverse = _normalize(c, problem, total)
    c.output(c.graph.swish(y), problem.x)
    c.output(inverse, problem.stats, DataType.FLOAT)
    assert len(kernels(c)) == 1
    check(c, HOPPER)


def test_a_transposing_store_keeps_its_own_launch():
    c, dims = Builder(DataType.BFLOAT16, "packed"), (1, 96, 80)
    total = c.output(c.graph.add(c.input(dims), c.input(dims)), dims, strides=(96 * 80, 1, 96))
    c.output(c.graph.reduction(total, ReductionMode.AMAX), (1, 1, 80), DataType.FLOAT)
    assert len(kernels(c)) == 2
    check(c, HOPPER)


def test_a_scaled_copy_and_the_amax_share_one_pass():
    c = Builder(DataType.HALF, "packed")
    x = c.input((1, 300, 400))
    c.output(c.graph.mul(x, c.scalar(3, 3)), (1, 300, 400))
    c.output(c.graph.reduction(x, ReductionMode.AMAX), (1, 1, 1), DataType.FLOAT)
    assert len(kernels(c)) == 2  # the second finishes the partial maxima
    check(c, HOPPER)


@pytest.mark.parametrize("declare", [_forward, _backward])
@pytest.mark.parametrize("layout", ["packed", "permuted"])
@pytest.mark.parametrize("op", ["layernorm", "batchnorm", "instancenorm"])
def test_a_new_batch_size_gives_the_same_code(op, layout, declare):
    def sources(batch):
        c = Builder(DataType.HALF, layout)
        stats = {"layernorm": (batch, 1, 28, 28), "batchnorm": (1, 32, 1, 1), "instancenorm": (batch, 32, 1, 1)}[op]
        declare(c, Problem(op, "", (batch, 32, 28, 28), (1, 32, 1, 1), stats))
        return [kernel.entry.source for kernel in kernels(c)]

    assert sources(96) == sources(101)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, on the mean of nothing
@pytest.mark.parametrize("declare", [_forward, _backward])
@pytest.mark.parametrize("empty_axis", range(3))
@pytest.mark.parametrize("op", ["adalayernorm", "instancenorm", "batchnorm"])
def test_any_dim_may_be_zero(op, empty_axis, declare, device):
    n, channels, width = dims = tuple(0 if axis == empty_axis else 5 for axis in range(3))
    scale = (n, 1, width) if op == "adalayernorm" else (1, channels, 1)
    c = Builder(DataType.FLOAT, "packed")
    declare(c, Problem(op, "", dims, scale, (1 if op == "batchnorm" else n, channels, 1)))
    check(c, device)


@pytest.mark.parametrize("strides", [(0, 0, 0), (0, 1, 0), (1, 0, 6)])
@pytest.mark.parametrize("op", ["layernorm", "batchnorm"])
def test_a_gradient_that_repeats_its_elements(op, strides, device):
    c, dims = Builder(DataType.FLOAT, "packed"), (6, 5, 40)
    scale, stats = ((1, 1, 40), (6, 5, 1)) if op == "layernorm" else ((1, 5, 1), (1, 5, 1))
    distinct = c.random.standard_normal([size if step else 1 for size, step in zip(dims, strides)])
    dy = c.input(dims, values=np.broadcast_to(distinct, dims), strides=strides)
    inputs = {"x": c.input(dims), "scale": c.input(scale), "mean": c.input(stats), "inv_variance": c.input(stats)}
    for result, its_dims in zip(getattr(c.graph, f"{op}_backward")(dy, **inputs), (dims, scale, scale)):
        c.output(result, its_dims)
    check(c, device)
