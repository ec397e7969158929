import itertools
import json

import numpy as np
import pytest
import torch

from hipdnn_core import DataType, GraphError, Handle, NormFwdPhase, Program, Sharing
from hipdnn_core.program import overlaps
from hipdnn_core.testing import build_for, build_reference, run_plan
from hipdnn_core.testing.cases import CASES, Builder
from hipdnn_core.testing.cases.attention_recipe import Recipe
from tests.cudnn_compat.face_graphs import new_graph
from tests.in_place import run_over

FLOAT = DataType.FLOAT


def pointwise(c, g):
    x, r = c.input((70, 300)), c.input((70, 300))
    return {c.output(g.relu(g.add(x, r)), x.dims): r, c.output(g.mul(x, r), x.dims): x}


def update_then_broadcast(c, g):
    m, d, p = c.input((1, 4)), c.input((1, 4)), c.input((2, 4))
    new = c.output(g.add(m, d), m.dims)
    c.output(g.mul(p, new), p.dims)
    return {new: m}


def residual_around_a_matmul(c, g):
    x, r, w = c.input((1, 40, 32)), c.input((1, 40, 32)), c.input((1, 32, 32))
    h = c.output(g.add(x, r), x.dims)
    c.output(g.add(g.matmul(h, w), h), x.dims)
    return {h: r}


def accumulate(c, g):
    a, b, total = c.input((1, 150, 40)), c.input((1, 40, 136)), c.input((1, 150, 136))
    return {c.output(g.add(g.matmul(a, b), total), total.dims): total}


def add_and_norm(c, g):
    x, r, scale = c.input((9, 200, 1, 1)), c.input((9, 200, 1, 1)), c.input((1, 200, 1, 1))
    h = c.output(g.add(x, r), x.dims)
    y = g.rmsnorm(h, scale, epsilon=c.scalar(1e-5), forward_phase=NormFwdPhase.INFERENCE)[0]
    return {h: r, c.output(y, x.dims): x}


def attention(c, g):
    q, k, v = (c.input((1, 2, 70, 16)) for _ in range(3))
    return {c.output(g.sdpa(q, k, v)[0], q.dims): q}


def wide_attention(c, g):
    q, k, v = (c.input((1, 1, 260, 128)) for _ in range(3))
    return {c.output(g.sdpa(q, k, v, attn_scale_value=0.1, right_bound=0)[0], q.dims): q}


def running_statistics(c, g):
    x = c.input((4, 6, 5, 5))
    scale, bias, mean, variance = (c.input((1, 6, 1, 1), FLOAT) for _ in range(4))
    running = {"prev_running_mean": mean, "prev_running_variance": variance, "momentum": c.scalar(0.1)}
    made = g.node(
        "batchnorm",
        ["next_running_mean", "next_running_variance"],
        x=x,
        scale=scale,
        bias=bias,
        epsilon=c.scalar(1e-5),
        **running,
    )
    c.output(made["y"], x.dims)
    return {
        c.output(made["next_running_mean"], mean.dims, FLOAT): mean,
        c.output(made["next_running_variance"], mean.dims, FLOAT): variance,
    }


def norm_gradient(c, g, op="layernorm_backward", dims=(9, 200, 1, 1), stats=(9, 1, 1, 1)):
    dy, x, scale = c.input(dims), c.input(dims), c.input((1, dims[1], 1, 1), FLOAT)
    made = g.node(op, dy=dy, x=x, scale=scale, mean=c.input(stats, FLOAT), inv_variance=c.input(stats, FLOAT))
    for port in ("dscale", "dbias"):
        c.output(made[port], scale.dims, FLOAT)
    return {c.output(made["dx"], dims): dy}


def batch_norm_gradient(c, g):
    return norm_gradient(c, g, "batchnorm_backward", (4, 6, 5, 5), (1, 6, 1, 1))


def rope(c, g):
    x = c.input((1, 2, 9, 16))
    return {c.output(g.rope(x, c.input((1, 1, 9, 16), FLOAT)), x.dims): x}


def own_part(c, g):
    a, b = c.input((3, 8)), c.input((5, 8))
    return {c.output(g.concatenate([a, b], 0), (8, 8)): a}


def after_the_last_read(c, g):
    x, w, v = c.input((1, 40, 32)), c.input((1, 32, 16)), c.input((1, 16, 48))
    return {c.output(g.matmul(g.matmul(x, w).set_data_type(c.dtype), v), (1, 40, 48)): x}


def matmul_over_a(c, g):
    a, b = c.input((1, 300, 300)), c.input((1, 300, 300))
    return {c.output(g.matmul(a, b), a.dims): a}


def plus_its_transpose(c, g):
    x = c.input((130, 130))
    return {c.output(g.add(x, g.transpose(x, [1, 0])), x.dims): x}


def old_value_after_an_update(c, g):
    m, d, p = c.input((1, 4)), c.input((1, 4)), c.input((2, 4))
    new = c.output(g.add(m, d), m.dims)
    c.output(g.mul(p, m), p.dims)
    return {new: m}


def widened(c, g):
    x = c.input((70, 300))
    return {c.output(g.relu(x), x.dims, FLOAT): x}


def self_attention(c, g):
    x = c.input((1, 1, 300, 16))
    return {c.output(g.sdpa(x, x, x, attn_scale_value=0.1)[0], x.dims): x}


FREE = [pointwise, update_then_broadcast, residual_around_a_matmul, accumulate, add_and_norm, attention, wide_attention]
FREE += [running_statistics, norm_gradient, batch_norm_gradient, rope, own_part, after_the_last_read]
COPIED = [matmul_over_a, plus_its_transpose, old_value_after_an_update, widened, self_attention]


@pytest.fixture
def copies(monkeypatch):
    made, copy = [], overlaps.copy_memory
    monkeypatch.setattr(overlaps, "copy_memory", lambda *arguments: (made.append(arguments), copy(*arguments)))
    return made


def check(declare, device, distance=0, knobs=None, change=lambda executable: executable):
    c = Builder(DataType.HALF, "packed")
    over = {output.uid: (input.uid, distance) for output, input in declare(c, c.graph).items()}
    graph = c.lowered()
    got = run_over(change(build_for(graph, device, knobs)), c.inputs, over)
    c.check(got, run_plan(build_reference(graph), c.inputs))


@pytest.mark.parametrize("declare", FREE)
def test_everyday_use_in_place_needs_no_copy(declare, on_each_engine, copies):
    check(declare, on_each_engine)
    assert not copies


@pytest.mark.parametrize("declare", [accumulate, attention, running_statistics, batch_norm_gradient])
def test_nor_does_it_with_split_sums(declare, device, copies):
    check(declare, device, knobs={"splits": 2})
    assert not copies


@pytest.mark.parametrize("declare", COPIED)
def test_other_overlaps_give_the_results_of_separate_buffers(declare, on_each_engine):
    check(declare, on_each_engine)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_what_a_plan_allows_in_place_is_right(name, device):
    c = CASES[name].on(CASES[name].types[0], "packed")
    graph = c.lowered()
    if any(t.ragged_offset or t.bits < 8 or min(t.strides) < 0 for t in graph.tensors.values()):
        pytest.skip("`run_over` lays out dense tensors of whole bytes")
    executable, over = build_for(graph, device), {}
    for output, input in itertools.product(graph.outputs, graph.inputs):
        is_free = output.uid not in over and (input.uid, 0) not in over.values() and not input.is_scalar
        if is_free and executable.plan.sharing(output.uid, input.uid) is Sharing.IN_PLACE:
            over[output.uid] = input.uid, 0
    if not over:
        pytest.skip("the plan claims nothing")
    want = run_plan(executable, c.inputs)
    for uid, got in run_over(executable, c.inputs, over).items():
        assert got.tobytes() == want[uid].tobytes()


def test_ragged_o_over_q(on_each_engine, copies):
    declared = Recipe(lengths=((37, 20), (11, 45)), ragged=True, row_outputs=()).declare(Builder(FLOAT, "packed"), {})
    c, node = declared.c, declared.c.graph.model.nodes[-1]
    executable = build_for(c.lowered(), on_each_engine)
    place = "cpu" if on_each_engine.ordinal < 0 else "cuda"
    buffers = {uid: torch.tensor(values, device=place) for uid, values in c.inputs.items()}
    workspace, q = torch.empty(executable.plan.workspace_size, dtype=torch.uint8, device=place), buffers[node["q"].uid]
    executable.run(buffers | {node["o"].uid: (apart := q.clone())}, workspace, on_each_engine, 0)
    assert not torch.equal(q, apart)
    executable.run(buffers | {node["o"].uid: q}, workspace, on_each_engine, 0)
    torch.testing.assert_close(q, apart, atol=0, rtol=0, equal_nan=True)
    assert not copies


def test_other_shapes_are_judged_anew(device, copies):
    c = Builder(FLOAT, "packed")
    x = c.input((8, 8))
    c.output(c.graph.neg(x), x.dims)
    executable = build_for(c.lowered(), device)
    for side, strides, count in [(24, (24, 1), 0), (40, (40, 1), 0), (40, (1, 40), 1), (72, (1, 72), 2)]:
        values = c.random.standard_normal((side, side), np.float32)
        resized = executable.with_shapes([1, 2], [values.shape] * 2, [(side, 1), strides])
        np.testing.assert_array_equal(run_over(resized, {1: values}, {2: (1, 0)})[2], -values)
        assert len(copies) == count


def test_an_output_may_start_inside_an_input(on_each_engine):
    check(accumulate, on_each_engine, distance=64)


def test_a_stored_plan_knows_what_it_may_overwrite(device, copies):
    def reloaded(executable):
        stored, loaded = Program(executable.graph.copy()[0]), Program()
        stored.compile(device)
        loaded.deserialize(stored.serialize(), Handle(device), stored_plan_only=True)
        return loaded.executable()

    check(accumulate, device, change=reloaded)
    assert not copies


@pytest.mark.parametrize(("declare", "count"), [(accumulate, 0), (add_and_norm, 0), (plus_its_transpose, 1)])
def test_so_does_one_that_was_stored_without_that(device, copies, declare, count):
    def as_released(executable):
        line, _, codes = executable.plan.payload().partition(b"\n")
        header = {key: value for key, value in json.loads(line).items() if key != "in_place"}
        graph, engine = executable.graph, executable.engine
        plan = engine.load(graph, device, json.dumps(header).encode() + b"\n" + codes)
        return type(executable)(graph, engine, {}, device, plan)

    check(declare, device, change=as_released)
    assert len(copies) == count


def test_a_copy_is_refused_during_a_capture(device, monkeypatch):
    monkeypatch.setattr(overlaps, "is_capturing", lambda device, stream: True)
    with pytest.raises(GraphError, match=r"output .*uid 2.* over the input .*uid 1.* captured"):
        check(plus_its_transpose, device)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_copy_follows_the_stream_and_a_real_capture_is_noticed():
    graph, data = new_graph(), torch.randn(512, 512, device="cuda")
    x = graph.tensor([512, 512])
    y = graph.add(x, graph.transpose(x, [1, 0])).set_output(True).set_stride([512, 1])
    graph.build()
    want = 8 * (data + data.T)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(4):
            graph.execute({x: data, y: data}, None)
        assert torch.equal(data, want)
    with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(ValueError, match="captured"):
        graph.execute({x: data.neg_(), y: data}, None)


@pytest.mark.parametrize("distance", [0, 16])
def test_two_outputs_in_one_buffer_are_refused(on_each_engine, distance):
    c = Builder(FLOAT, "packed")
    x, unused = c.input((8,)), c.input((8,))
    a, b = c.output(c.graph.relu(x), x.dims).set_name("a"), c.output(c.graph.sub(x, unused), x.dims).set_name("b")
    with pytest.raises(GraphError, match=r"outputs tensor 'b'.* and tensor 'a'|outputs tensor 'a'.* and tensor 'b'"):
        run_over(build_for(c.lowered(), on_each_engine), c.inputs, {a.uid: (2, 0), b.uid: (2, distance)})


@pytest.mark.parametrize("name", ["x", "y"])
def test_a_tensor_inside_the_workspace_is_refused_and_one_just_after_it_is_not(name, monkeypatch):
    monkeypatch.setenv("HIPDNN_DEVICE", "interpreter:gfx942")
    graph = new_graph()
    x = graph.tensor([1, 4, 4096], name="x")
    y = graph.matmul(x, graph.transpose(x, [0, 2, 1])).set_output(True).set_name("y")
    graph.build()
    size, pack = graph.get_workspace_size(), {x: np.ones(4 * 4096, np.float32), y: np.full(16, np.nan, np.float32)}
    moved, pool = {"x": x, "y": y}[name], np.ones(size // 4 + 4 * 4096, np.float32)
    pack[moved] = pool[size // 4 - 4 :]
    with pytest.raises(ValueError, match=f"'{name}'.* {size - 16} bytes into the workspace"):
        graph.execute(pack, pool)
    pack[moved] = pool[size // 4 :]
    graph.execute(pack, pool)
    assert (pack[y][:16] == 4096).all()


def test_slices_of_one_array_may_interleave(monkeypatch, copies):
    monkeypatch.setenv("HIPDNN_DEVICE", "interpreter:gfx942")
    graph, packed = new_graph(), np.full((5, 3, 4), np.nan, np.float32)
    x = graph.tensor([5, 4], [12, 1])
    y, z = (each.set_output(True).set_stride([12, 1]) for each in (graph.neg(x), graph.add(x, x)))
    graph.build()
    packed[:, 1] = np.arange(20).reshape(5, 4)
    graph.execute({y: packed[:, 0], x: packed[:, 1], z: packed[:, 2]}, None)
    np.testing.assert_array_equal(packed, np.arange(20).reshape(5, 1, 4) * [[-1], [1], [2]])
    assert not copies
    with pytest.raises(ValueError, match="same memory"):
        graph.execute({y: packed[:, 0], x: packed[:, 1], z: packed[:, 0, 2:]}, None)
