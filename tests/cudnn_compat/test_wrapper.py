import pytest
import torch

import cudnn_compat as cudnn

pytestmark = pytest.mark.usefixtures("on_cpu")

TYPES = {"io_data_type": torch.float32, "compute_data_type": torch.float32}
A, B, BIAS = (torch.randn(dims, generator=torch.manual_seed(1)) for dims in ([1, 4, 8], [1, 8, 5], [1, 1, 5]))
EXPECTED = A @ B + BIAS


def declared(**options):
    with cudnn.Graph(**TYPES, **options) as graph:
        y = graph.bias(graph.matmul(A, B=B, name="mm"), bias=BIAS).set_output(True).set_name("y")
    return graph, y


@pytest.mark.parametrize("handle", [None, "auto", cudnn.create_handle])
@pytest.mark.parametrize(
    ("inputs", "outputs"), [(["mm::0", "mm::B", "bias.0::bias"], ["bias.0::OUT_0"]), ([A, B, BIAS], ["y"])]
)
def test_a_call_takes_the_inputs_in_order(handle, inputs, outputs):
    graph, _ = declared(handle=handle() if callable(handle) else handle, inputs=inputs, outputs=outputs)
    torch.testing.assert_close(graph(2 * A, B, 2 * BIAS), 2 * EXPECTED)


def test_a_call_with_a_dict_fills_the_outputs_given_and_adds_the_others():
    graph, y = declared()
    inputs = {"mm::0": A, "mm::B": B, "bias.0::bias": BIAS}
    torch.testing.assert_close(graph(dict(inputs))["bias.0::OUT_0"], EXPECTED)
    for key in (y, "y", y.get_uid()):
        result = torch.full_like(EXPECTED, torch.nan)
        assert len(graph(inputs | {key: result})) == 4
        torch.testing.assert_close(result, EXPECTED)
    with pytest.raises(RuntimeError, match="mm::B"):
        graph({"mm::0": A, "bias.0::bias": BIAS})


def test_temporary_arrays_are_different_tensors_and_a_repeated_one_is_the_same():
    with cudnn.Graph(**TYPES) as graph:
        first, second = graph.neg(A.clone()), graph.neg(A.clone())
        outputs = [graph.sub(first, second).set_output(True), graph.mul(A, A).set_output(True)]
    graph.set_io_tuples(["neg.0::0", "neg.1::0", A], outputs)
    torch.testing.assert_close(graph(A, 3 * A, A), [2 * A, A * A])


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        ([A, B], ["y"], "bias.0::bias is not virtual"),
        ([A, B, BIAS], [], "OUT_0 is not virtual"),
        ([A, B, BIAS, A], ["y"], "listed twice"),
        ([A, B, BIAS], ["y", "mm::C"], "is virtual"),
        ([A, B, "mm::bias"], ["y"], "'mm::bias' is no input"),
        ("mm::0", ["y"], "must be a list"),
    ],
)
def test_a_wrong_order_is_refused(inputs, outputs, message):
    with pytest.raises(ValueError, match=message):
        declared()[0].set_io_tuples(inputs, outputs)


def test_the_workspace_is_allocated_unless_the_caller_owns_it(spy):
    torch.testing.assert_close(declared(inputs=[A, B, BIAS], outputs=["y"])[0](A, B, BIAS), EXPECTED)
    graph, workspace = declared(inputs=[A, B, BIAS], outputs=["y"], workspace_alloc=False)[0], torch.empty(16)
    with pytest.raises(RuntimeError, match="workspace="):
        graph(A, B, BIAS)
    graph(A, B, BIAS, workspace=workspace)
    assert spy[0]["workspace"] and spy[1]["workspace"] == workspace.data_ptr()


def test_calls_out_of_order_are_refused():
    with pytest.raises(KeyError), cudnn.Graph(**TYPES) as graph:
        graph.neg(A, name="n")
        with pytest.raises(ValueError, match="'n' is taken"):
            graph.neg(A, name="n")
        raise KeyError
    with pytest.raises(RuntimeError, match="before its `with` block has ended"):
        graph(A)
    with pytest.raises(ValueError, match="set_io_tuples"):
        declared()[0](A, B, BIAS)
