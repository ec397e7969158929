"""What programs written for NVIDIA's wheel rely on, beyond its signatures."""

import enum
import functools
import inspect
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest
import torch

import cudnn_compat as cudnn
from tests.cudnn_compat.face_graphs import FLOAT, blank, built_linear, linear, new_graph, normal, workspace_of

pytestmark = pytest.mark.usefixtures("on_cpu")

A, B, FALLBACK = cudnn.heur_mode.A, cudnn.heur_mode.B, cudnn.heur_mode.FALLBACK


def run_python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def doubling(dims=(2, 3), strides=None, out_strides=None):
    graph = new_graph()
    x = graph.tensor(dims, strides)
    y = graph.add(x, x).set_output(True)
    if out_strides:
        y.set_dim(dims).set_stride(out_strides)
    graph.build([A])
    return graph, x, y


def test_the_version_is_answered_without_looking_for_a_device(monkeypatch):
    monkeypatch.setenv("HIPDNN_DEVICE", "gpu")
    assert run_python("import sys, cudnn_compat as c; c.backend_version(); print('cupy' in sys.modules)") == "False\n"


def test_the_version_reads_as_a_frontend_release():
    assert [int(part) for part in cudnn.__version__.split(".")] >= [1, 23, 0]


def test_the_two_spellings_of_the_backend_version_agree():
    major, minor, patch = map(int, cudnn.backend_version_string().split("."))
    assert type(cudnn.backend_version()) is int
    assert cudnn.backend_version() == major * 10000 + minor * 100 + patch >= 92200


def test_nvidias_distribution_answers_with_our_version_under_the_alias():
    code = "import cudnn_compat as c, importlib.metadata as m; c.install(); print(m.version('nvidia-cudnn-frontend'))"
    assert run_python(code) == cudnn.__version__ + "\n"


def test_probes_for_what_is_absent_say_no():
    assert getattr(cudnn, "_pybind_module", None) is None
    assert not any(hasattr(cudnn, name) for name in ("NSA", "gemm_swiglu_wrapper_sm100", "frost"))
    assert not hasattr(new_graph(), "_variant_pack_uids")
    with pytest.raises(ImportError):
        from cudnn_compat import grouped_gemm_swiglu_wrapper_sm100  # noqa: F401
    assert {"override_shapes", "tensor_uids"} <= inspect.signature(new_graph().execute).parameters.keys()


@pytest.mark.parametrize("method", ["tensor", "sdpa", "matmul", "conv_fprop", "execute", "build_plans", "__init__"])
def test_an_unknown_keyword_is_a_type_error_that_names_it(method):
    with pytest.raises(TypeError, match=r"unexpected.*no_such_option"):
        getattr(new_graph(), method)(no_such_option=1)


def test_the_semi_private_names_exist():
    assert cudnn.datatypes.is_torch_available()
    assert cudnn.datatypes._torch_to_cudnn_data_type(torch.bfloat16) is cudnn.data_type.BFLOAT16
    assert cudnn.datatypes._torch_to_cudnn_data_type(torch.complex64) is None
    assert cudnn.datatypes._torch_to_cudnn_data_type(FLOAT) is None
    assert cudnn.datatypes._cudnn_to_torch_data_type(cudnn.data_type.FP4_E2M1) is torch.float4_e2m1fn_x2
    assert cudnn.__file__.endswith("__init__.py")
    assert isinstance(new_graph(), cudnn.pygraph | cudnn.data_type)


def test_set_stream_takes_a_raw_int_by_place_or_keyword():
    handle = cudnn.create_handle()
    assert cudnn.get_stream(handle) == 0
    cudnn.set_stream(handle, 0x7F00)
    assert cudnn.get_stream(handle) == 0x7F00
    cudnn.set_stream(handle=int(handle), stream=0)
    assert cudnn.get_stream(handle) == handle.stream == 0


def test_handles_are_cache_keys_and_may_be_freed_before_their_graphs():
    handle, other = cudnn.create_handle(), cudnn.create_handle()
    cached = functools.lru_cache(lambda handle: built_linear(handle=handle))
    made = cached(handle)
    assert cached(handle) is made is not cached(other)
    owner = threading.Event()
    weakref.finalize(owner, cudnn.destroy_handle, handle)
    del owner
    assert handle.backend_handle is None
    made.check(lambda pack: made.graph.execute(pack, None, other))


def test_a_handle_may_be_freed_at_exit_or_never():
    code = "import weakref, cudnn_compat as c; c.create_handle(); h = c.create_handle(); g = c.pygraph(handle=h)\n"
    assert run_python(code + "weakref.finalize(g, lambda: print(c.destroy_handle(h)))") == "None\n"


def test_the_stream_is_that_of_the_handle_at_execute(spy):
    first, second = cudnn.create_handle(), cudnn.create_handle()
    own, none = built_linear(handle=first), built_linear()
    cudnn.set_stream(first, 11)
    cudnn.set_stream(second, 22)
    for made, handle in [(own, None), (own, second), (none, None), (none, first)]:
        made.check(functools.partial(made.graph.execute, workspace=workspace_of(64), handle=handle))
    assert [call["stream"] for call in spy] == [11, 22, 0, 11]


@pytest.mark.parametrize("kind", [list, tuple, torch.Size, lambda sizes: tuple(map(np.int64, sizes))])
def test_dims_come_in_any_sequence_and_go_out_as_a_list_of_int(kind):
    x = new_graph().tensor(kind([2, 3]), kind([3, 1]), torch.float16)
    assert (x.get_dim(), x.get_stride(), x.get_data_type()) == ([2, 3], [3, 1], cudnn.data_type.HALF)
    assert {type(size) for size in x.get_dim() + x.get_stride()} == {int}
    assert x.set_data_type(torch.int8).get_data_type() is cudnn.data_type.INT8


def test_enums_are_hashed_fetched_by_name_and_converted():
    assert {cudnn.data_type.HALF: 1}[cudnn.data_type(int(cudnn.data_type.HALF))] == 1
    assert str(cudnn.data_type.HALF) == "data_type.HALF"
    assert cudnn.data_type.HALF != cudnn.data_type.FLOAT


def test_setters_come_after_the_op_and_unset_types_follow_the_graph():
    graph = cudnn.pygraph(io_data_type=cudnn.data_type.HALF, intermediate_data_type=FLOAT, compute_data_type=FLOAT)
    x = graph.tensor([1], [1])
    middle = graph.neg(x)
    y = graph.abs(middle)
    y.set_stride([1, 2]).set_uid(7).set_name("y").set_output(True).set_dim([2, 3])
    x.set_data_type(torch.float32).set_stride([3, 1]).set_dim([2, 3])
    graph.build([A])
    assert [each.get_data_type().name for each in (x, middle, y)] == ["FLOAT", "FLOAT", "HALF"]
    result = np.zeros((3, 2), np.float16)
    graph.execute({x: normal(2, 3), 7: result}, None)
    np.testing.assert_array_equal(result.T, abs(normal(2, 3)).astype(np.float16))


@pytest.mark.parametrize("bound", [False, True])
def test_a_result_that_is_no_output_may_be_bound_or_not(bound):
    graph = new_graph()
    x = graph.tensor([4])
    unwanted, y = graph.exp(x).set_output(False), graph.neg(x).set_output(True)
    graph.build([A])
    spare, result = blank(4), blank(4)
    graph.execute({x: normal(4), y: result} | ({unwanted: spare} if bound else {}), None)
    assert (result == -normal(4)).all()
    assert np.isnan(spare).all()


def test_outputs_with_no_layout_get_a_contiguous_one():
    made = built_linear()
    assert (made.y.get_dim(), made.y.get_stride()) == ([1, 4, 5], [20, 5, 1])


def test_tensor_like_takes_arrays_and_graph_tensors_and_names_identify_nothing():
    graph = new_graph()
    values = torch.arange(6.0).reshape(2, 3).T
    x = graph.tensor_like(values, name="same").set_uid(5)
    twin = graph.tensor_like(x, name="same")
    assert (twin.get_dim(), twin.get_stride(), twin.get_uid()) == ([3, 2], [1, 3], 0)
    y = graph.sub(x, twin).set_output(True).set_name("same").set_stride([2, 1])
    graph.build([A])
    result = torch.empty(3, 2)
    graph.execute({x: values, twin: (3 * values.T).T, y: result}, None)
    assert result.equal(-2 * values)


def test_a_host_array_is_pass_by_value_without_being_a_scalar():
    graph = new_graph()
    x = graph.tensor_like(normal(2, 3))
    y = graph.neg(x).set_output(True)
    graph.build([A])
    result = blank(2, 3)
    graph.execute({x: normal(2, 3), y: result}, None)
    assert x.get_is_pass_by_value()
    assert (result == -normal(2, 3)).all()


def test_strides_may_be_zero_arbitrary_or_leave_gaps():
    graph, x, y = doubling((2, 1, 3), (0, 77, 1), out_strides=(8, 5, 2))
    packed = blank(2, 4, 2)
    graph.execute({x: normal(3), y: packed[:, :, 1]}, None)
    assert (packed[:, :3, 1] == 2 * normal(3)).all()
    assert np.isnan(packed).sum() == 16 - 6


def test_uids_are_sparse_and_mix_with_automatic_ones():
    graph = new_graph()
    first = graph.tensor([2], [1], uid=enum.IntEnum("Uid", "Q").Q)
    second, third = graph.tensor([2], [1]), graph.tensor([2], [1]).set_uid(1000)
    y = graph.add(graph.add(first, second), third).set_output(True)
    assert second.get_uid() == 0
    with pytest.raises(TypeError):
        graph.tensor([2], [1], uid=enum.Enum("Plain", "Q").Q)
    graph.build([A])
    uids = [each.get_uid() for each in (first, third, second, y)]
    assert (uids[:2], len(set(uids))) == ([1, 1000], 4)


def test_graph_tensors_are_truthy_keys_by_identity():
    first, second = (new_graph().tensor([0], [1], name="x") for _ in range(2))
    assert first
    assert len({first, second}) == 2
    assert not hasattr(first, "__len__")


def test_spare_entries_of_a_pack_are_ignored_and_a_missing_one_is_a_value_error():
    made = built_linear()
    made.check(lambda pack: made.graph.execute({None: None, 99: normal(1), made.a: pack[1], 2: pack[2], 3: pack[3]}, 0))
    with pytest.raises(ValueError, match=r"no buffer for tensor 'b' \(uid 2"):
        made.graph.execute({1: normal(1, 4, 8), 3: blank(1, 4, 5)}, None)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__


@pytest.mark.parametrize(
    "as_buffer",
    [
        lambda array: torch.from_numpy(array).requires_grad_(),
        lambda array: array.reshape(-1),
        lambda array: array.view(np.uint8),
        lambda array: array.ctypes.data,
        OnlyDLPack,
    ],
)
def test_a_buffer_is_only_an_address(as_buffer):
    made = built_linear()
    made.check(lambda pack: made.graph.execute({uid: as_buffer(array) for uid, array in pack.items()}, None))


def test_one_int32_may_stand_for_a_declared_int64_and_one_buffer_for_two_uids():
    graph = cudnn.pygraph(io_data_type=cudnn.data_type.INT64, compute_data_type=cudnn.data_type.INT64)
    seed, offset = graph.tensor([1, 1, 1, 1]), graph.tensor([1, 1, 1, 1])
    total = graph.add(seed, offset).set_output(True)
    graph.build([A])
    short, result = torch.tensor([21], dtype=torch.int32), torch.zeros(1, dtype=torch.int64)
    graph.execute({seed: short, offset: short, total: result}, None)
    assert result.item() == 42


def test_a_scalar_is_read_at_each_execute():
    graph = new_graph()
    x, factor = graph.tensor([1, 1, 1, 4]), graph.tensor_like(torch.ones(1, 1, 1, 1))
    y = graph.mul(x, factor).set_output(True)
    graph.build([A])
    for value in (2.0, -0.5):
        result = blank(4)
        graph.execute({x: normal(4), factor: torch.full((1, 1, 1, 1), value), y: result}, None)
        assert (result == value * normal(4)).all()


def test_the_workspace_may_be_empty_or_larger_than_asked(spy):
    made = built_linear()
    shared = torch.empty(1 << 16, dtype=torch.uint8)
    made.check(lambda pack: made.graph.execute(pack, workspace=shared))
    made.graph.build_plan_at_index(2)
    assert made.graph.get_workspace_size() == 0
    made.check(lambda pack: made.graph.execute(pack, torch.empty(0, dtype=torch.uint8)))
    assert [call["workspace"] for call in spy] == [shared.data_ptr(), 0]


@pytest.mark.parametrize("modes", [[A], [A, FALLBACK], [A, B], [cudnn.heur_mode.OPENSOURCE]])
@pytest.mark.parametrize("policy", [(), *((policy,) for policy in cudnn.build_plan_policy)])
def test_the_five_steps_build(modes, policy):
    made = linear()
    made.graph.validate()
    made.graph.build_operation_graph()
    made.graph.create_execution_plans(modes)
    made.graph.check_support()
    made.graph.build_plans(*policy)
    made.check(made.graph.execute)


def attention_key(length=8, stride=4, dtype=FLOAT, backward=False, dropout=None, name="", **options):
    graph = new_graph()
    q, k, v, o, do = (graph.tensor([1, 2, length, 4], [256, 128, stride, 1], dtype, name=name) for _ in range(5))
    if dropout:
        options["dropout"] = dropout, *(graph.tensor([1, 1, 1, 1], None, cudnn.data_type.INT64) for _ in range(2))
    if backward:
        graph.sdpa_backward(q, k, v, o, do, graph.tensor([1, 2, length, 1]), **options)
    else:
        graph.sdpa(q, k, v, generate_stats=False, **options)[0].set_output(True)
    return graph.key()


def test_the_key_of_a_fresh_graph_tells_apart_all_that_matters():
    changes = [{}, {"length": 9}, {"stride": 8}, {"dtype": cudnn.data_type.HALF}, {"backward": True}]
    changes += [{"use_causal_mask": True}, {"use_causal_mask_bottom_right": True}, {"use_alibi_mask": True}]
    changes += [{"dropout": 0.1}, {"dropout": 0.2}, {"attn_scale": 0.5}, {"attn_scale": 0.25}]
    keys = [attention_key(**change) for change in changes]
    assert len(set(keys)) == len(changes)
    assert keys == [attention_key(name="other", **change) for change in changes]


@pytest.mark.parametrize("cache_outside", [False, True])
@pytest.mark.parametrize("builds_itself", [False, True])
def test_jit_and_graph_cache_stack_in_either_order(cache_outside, builds_itself):
    declared = []

    def declare(handle, size):
        with cudnn.graph(handle, io_data_type=FLOAT) as (graph, _):
            declared.append(graph.get_execution_plan_count())
            x = graph.tensor([size], [1])
            y = graph.neg(x).set_output(True)
            if builds_itself:
                graph.build([A])
        return graph, [x, y]

    jit, cache = cudnn.jit(heur_modes=[A, B]), cudnn.graph_cache(key_fn=lambda handle, size: size, maxsize=2)
    make, handle = cache(jit(declare)) if cache_outside else jit(cache(declare)), cudnn.create_handle()
    for size in (3, 3, 4, 3, 5, 3):  # 5 pushes 3 out
        (graph, uids), result = make(handle, size), blank(size)
        graph.execute(dict(zip(uids, [normal(size), result])), None, handle=handle)
        assert (result == -normal(size)).all()
    assert declared == [0] * 4


def test_every_plan_index_runs_in_a_stable_order(spy):
    made, again = built_linear(), built_linear()
    for index in range(made.graph.get_execution_plan_count()):
        workspace = workspace_of(made.graph.get_workspace_size_plan_at_index(index))
        made.check(functools.partial(made.graph.execute_plan_at_index, workspace=workspace, index=index))
        assert made.graph.get_plan_name_at_index(index) == again.graph.get_plan_name_at_index(index)
    made.check(lambda pack: made.graph.execute(pack, workspace_of(64)))
    assert [call["variant"] for call in spy] == [0, 1, 2, 0]


@pytest.mark.parametrize("target", [None, "gfx942", "sm_90"])
def test_filters_meant_for_nvidias_engines_are_harmless(target):
    graph = linear(device_property=target and cudnn.create_device_properties(target)).graph
    graph.deselect_engines(["eng0", "eng28"])
    graph.deselect_workspace_greater_than(1 << 30)
    graph.build_operation_graph()
    graph.create_execution_plans([A])
    graph.check_support()
    assert not any("eng0" in graph.get_plan_name_at_index(n) for n in range(graph.get_execution_plan_count()))


def test_a_refusal_has_its_own_type_and_comes_while_building():
    assert cudnn.cudnnGraphNotSupportedError.__bases__ == (Exception,)
    made = linear()
    made.a.set_data_type(cudnn.data_type.INT8x32)
    with pytest.raises(cudnn.cudnnGraphNotSupportedError, match=r"'a'.*INT8x32"):
        made.graph.build([A])
    assert "INT8x32" in cudnn.get_last_error_string()
    assert cudnn.get_last_error_string() == ""


@pytest.mark.parametrize(
    ("spoil", "message"),
    [(lambda made: made.a.set_stride([]), r"'a'.*stride"), (lambda made: made.b.set_dim([1, 7, 5]), "8 != 7")],
)
def test_an_invalid_graph_is_a_value_error(spoil, message):
    spoil(made := linear())
    with pytest.raises(ValueError, match=message):
        made.graph.validate()


@pytest.mark.parametrize("method", ["execute", "execute_plan_at_index"])
def test_override_shapes_are_honoured_by_both_executes(method):
    made = built_linear(rows=1 << 30, is_override_shape_enabled=True)
    for rows in (3, 17):
        overrides = [1, 3], [[1, rows, 8], [1, rows, 5]], [[rows * 8, 8, 1], [rows * 5, 5, 1]]
        assert made.graph.get_workspace_size(None, *overrides) == 0
        assert made.graph.get_workspace_size_plan_at_index(0, None, *overrides) == 0
        keywords = dict(zip(["override_uids", "override_shapes", "override_strides"], overrides))
        made.check(functools.partial(getattr(made.graph, method), **keywords), rows)


def test_serialize_converts_to_bytes():
    made, loaded = built_linear(), cudnn.pygraph()
    loaded.deserialize(bytes(made.graph.serialize()))
    made.check(loaded.execute)
