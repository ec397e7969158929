"""Late-bound sizes give the very plan that a fresh build gives, and seldom lower the graph again."""

import numpy as np
import pytest

from hipdnn_core import DataType, Device, DeviceKind, GraphError, find_target
from hipdnn_core.graph.traced import Trace
from hipdnn_core.graph.validation import revise
from hipdnn_core.testing import build_for, build_reference, run_plan
from hipdnn_core.testing.cases import CASES
from hipdnn_core.testing.cases.table import Builder

TARGETS = ["gfx942", "sm_90"]


def interpreter(arch):
    return Device(DeviceKind.INTERPRETER, find_target(arch))


def decode(length):
    b = Builder(DataType.HALF, "packed")
    q, k, v = b.input((1, 8, 1, 64)), b.input((1, 2, length, 64)), b.input((1, 2, length, 64))
    b.output(b.graph.sdpa(q=q, k=k, v=v)[0], (1, 8, 1, 64))
    return b


def prefill(length):
    b = Builder(DataType.HALF, "packed")
    q, k, v = (b.input((1, 2, length, 32)) for _ in range(3))
    b.output(b.graph.sdpa(q=q, k=k, v=v, right_bound=0)[0], (1, 2, length, 32))
    return b


def linear(rows):
    b = Builder(DataType.HALF, "packed")
    product = b.graph.matmul(a=b.input((1, rows, 64)), b=b.input((1, 64, 48)))
    b.output(b.graph.relu(product), (1, rows, 48))
    return b


def resized(executable, built, **options):
    tensors = [built.lowered().tensors[uid] for uid in executable.uids]
    return executable.with_shapes(executable.uids, [t.dims for t in tensors], [t.strides for t in tensors], **options)


def assert_same(plan, fresh):
    assert plan.schedule == fresh.schedule
    assert [binary.code for binary in plan.binaries] == [binary.code for binary in fresh.binaries]


@pytest.mark.parametrize("name", CASES)
def test_every_row_can_be_traced(name):
    case, device = CASES[name], interpreter(TARGETS[len(name) % 2])
    fresh = build_for(graph := case.on(case.types[0], case.layouts[0]).lowered(), device)
    trace, sizes = Trace(sum(2 * len(graph.tensors[uid].dims) for uid in fresh.uids)), []

    def traced(size):
        sizes.append(size)
        return trace.variable(len(sizes) - 1, size)

    changes = {
        uid: {field: tuple(map(traced, getattr(graph.tensors[uid], field))) for field in ("dims", "strides")}
        for uid in fresh.uids
    }
    plan = fresh.engine.build(revise(graph, changes), device, {})
    assert_same(plan.resized(trace.replayer(plan.sizing())(*sizes)), fresh.plan)


@pytest.mark.parametrize("arch", TARGETS)
@pytest.mark.parametrize("declare", [decode, prefill, linear])
def test_a_replay_is_a_fresh_build(declare, arch):
    executable, lengths = build_for(declare(40).lowered(), interpreter(arch)), [*range(1, 400, 7), 1024, 1025, 5000]
    for length in lengths:
        fresh = build_for(declare(length).lowered(), interpreter(arch))
        late = resized(executable, declare(length), any_workspace=True)
        assert_same(late.plan, fresh.plan)
        assert late.graph.key() == fresh.graph.key()
    assert executable.resized_builds < len(lengths) / 2


@pytest.mark.parametrize("arch", TARGETS)
def test_a_thousand_tokens_take_few_builds(arch):
    executable = build_for(decode(20).lowered(), interpreter(arch))
    for length in range(21, 1021):
        dims, strides = (1, 2, length, 64), (128 * length, 64 * length, 64, 1)
        executable.with_shapes(executable.uids[1:3], [dims] * 2, [strides] * 2, any_workspace=True)
    assert executable.resized_builds <= 6


@pytest.mark.parametrize("skew", [0, 1])
@pytest.mark.parametrize("declare", [decode, linear])
def test_late_bound_plans_match_the_reference(declare, skew, device):
    executable = build_for(declare(40).lowered(), device)
    for built in map(declare, (41, 43, 45, 130)):
        got = run_plan(resized(executable, built), built.inputs, skew)
        built.check(got, run_plan(build_reference(built.lowered()), built.inputs))


def test_a_virtual_tensor_keeps_the_order_that_a_view_of_it_depends_on(device):
    def viewed(rows):
        b = Builder(DataType.FLOAT, "packed")
        columns = b.graph.relu(b.input((1, rows, 4))).set_dim([1, rows, 4]).set_stride([4 * rows, 1, rows])
        b.output(b.graph.reshape(columns), (4 * rows,))
        return b

    built = viewed(7)
    (got,) = run_plan(resized(build_for(viewed(3).lowered(), device), built), built.inputs).values()
    np.testing.assert_array_equal(got, np.maximum(*built.inputs.values(), 0)[0].T.ravel())


def test_bad_sizes_are_refused_in_plain_numbers_and_short_buffers_too():
    executable = build_for(linear(8).lowered(), device := interpreter("gfx942"))
    a, b, c = executable.uids
    for rows in (9, 10):
        late = resized(executable, linear(rows))
    with pytest.raises(GraphError, match=r"\[1, 11, 60\]"):
        executable.with_shapes([a, c], [(1, 11, 60), (1, 11, 48)], [(660, 60, 1), (528, 48, 1)])
    buffers = {a: np.zeros((9, 64), np.float16), b: np.zeros((64, 48), np.float16), c: np.zeros((10, 48), np.float16)}
    with pytest.raises(GraphError, match=r"dims \[1, 10, 64\]\) has 1152 bytes"):
        late.run(buffers, None, device, 0)
