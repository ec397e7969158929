"""Every op, port and option is within reach of the native and the C++ API."""

import inspect
from enum import Enum
from fractions import Fraction

import pytest

import hipdnn_core as dnn
from cudnn_compat import cudnn_frontend as fe
from hipdnn_core import OPS, OpAttributes
from hipdnn_core.testing.cases import CASES
from tests.native_graphs import new_graph, ok, pointwise, refused, tensor

FACES = {"native": dnn, "c++": fe.graph}
USER_OPS = [name for name, op in OPS.items() if op.api]


def class_for(face, op):
    classes = [getattr(FACES[face], name) for name in FACES[face].__all__]
    found = [c for c in classes if isinstance(c, type) and issubclass(c, OpAttributes) and getattr(c, "op", 0) is op]
    assert found, f"no attributes class of the {face} API has the op {op.name}"
    return min(found, key=lambda kind: len(kind.__mro__))


@pytest.mark.parametrize("face", FACES)
@pytest.mark.parametrize("name", USER_OPS)
def test_each_port_and_option_has_a_setter_and_a_getter(face, name):
    op = OPS[name]
    kind = class_for(face, op)
    assert callable(getattr(FACES[face].Graph, name))
    for key in (*op.inputs, *op.outputs, *op.attrs):
        assert callable(getattr(kind(), f"set_{key}")) and callable(getattr(kind(), f"get_{key}"))
    for attr in op.attrs.values():
        if isinstance(attr.kind, type) and issubclass(attr.kind, Enum):
            assert attr.kind in vars(dnn if face == "native" else fe).values(), f"{attr.kind} is not exported"


def replay(face, graph, node):
    """Declare a node again through a face's setters and its op's method, and return the new node."""
    attributes = class_for(face, node.op)().set_name(node.name).set_compute_data_type(node.compute_type)
    for key in node.op.attrs:
        getattr(attributes, f"set_{key}")(node.options.get(key))
    values = {key: node.many(key) if port.variadic else node.get(key) for key, port in node.op.inputs.items()}
    values |= {key: node.get(key) for key in node.op.outputs}
    taken = list(inspect.signature(getattr(dnn.Graph, node.op.name)).parameters)[1:-1]
    taken = ["in" if port == "x" and "in" in values else port for port in taken]
    for key in values.keys() - taken:
        getattr(attributes, f"set_{key}")(values[key])
    getattr(graph, node.op.name)(*(values[port] for port in taken), attributes)
    graph.visit((nodes := []).append)
    return nodes[-1]


@pytest.mark.parametrize("face", FACES)
def test_each_row_of_the_case_table_can_be_declared(face):
    reached = set()
    for case in CASES.values():
        graph = FACES[face].Graph()
        for node in case.on(case.types[0], case.layouts[0]).lowered().nodes:
            if node.op.name in USER_OPS:
                twin = replay(face, graph, node)
                differing = {key for key in node.op.attrs if twin.attr(key) != node.attr(key)}
                assert differing <= {"mma_core_mode"}, case.name
                assert twin.inputs == node.inputs and twin.outputs.items() >= node.outputs.items(), case.name
                reached.add(node.op.name)
    assert reached == set(USER_OPS)


def test_optional_outputs_follow_the_attributes():
    def made(outputs):
        return [output is not None for output in outputs]

    graph, x, channel = new_graph(), tensor("x", [2, 4, 6, 6]), tensor("channel", [1, 4, 1, 1])
    norm = dnn.LayernormAttributes().set_epsilon(1e-5)
    assert made(graph.layernorm(x, channel, channel, norm.set_forward_phase(dnn.NormFwdPhase.INFERENCE))) == [1, 0, 0]
    assert made(graph.layernorm(x, channel, channel, norm.set_forward_phase(dnn.NormFwdPhase.TRAINING))) == [1, 1, 1]
    batch = dnn.BatchnormAttributes().set_epsilon(1e-5)
    assert made(graph.batchnorm(x, channel, channel, batch)) == [1, 1, 1, 0, 0]
    assert all(made(graph.batchnorm(x, channel, channel, batch.set_previous_running_stats(channel, channel, 0.1))))
    stats = tensor("stats", [2, 1, 1, 1])
    for kind, has_dbias in ((dnn.RMSNormBackwardAttributes, False), (fe.graph.Rmsnorm_backward_attributes, True)):
        assert made(graph.rmsnorm_backward(x, x, tensor("scale", [1, 4, 6, 6]), stats, kind())) == [1, 1, has_dbias]
    assert made(graph.sdpa(x, x, x, dnn.SdpaAttributes())) == [1, 0]
    assert made(graph.sdpa(x, x, x, dnn.SdpaAttributes().set_generate_stats(True))) == [1, 1]
    ok(graph.validate())


def test_a_resample_takes_fractions():
    graph, attributes = new_graph(), dnn.ResampleFwdAttributes().set_resample_mode(dnn.ResampleMode.NEAREST)
    attributes.set_window([1, 1]).set_stride([Fraction(1, 2), 1]).set_pre_padding([0, 0])
    y = graph.resample_fwd(tensor("x", [1, 2, 4, 4]), attributes.set_post_padding([Fraction(1, 2), 0]))
    ok(graph.validate())
    assert y.get_dim() == [1, 2, 8, 4]


def test_wrong_arguments_raise_and_missing_ones_fail_validation():
    graph, x = new_graph(), tensor("x", [4, 4])
    with pytest.raises(TypeError, match=r"matmul takes \(a, b, MatmulAttributes\)"):
        graph.matmul(x, x, pointwise("ADD"))
    with pytest.raises(TypeError, match="must be a tensor"):
        graph.matmul(x, "x", dnn.MatmulAttributes())
    with pytest.raises(TypeError, match="'RELU' is not a valid operation"):
        dnn.PointwiseAttributes().set_mode("RELU")
    with pytest.raises(ZeroDivisionError):
        graph.sdpa(x, x, x, dnn.SdpaAttributes().set_score_mod(lambda graph, score: 1 / 0))
    assert not graph.get_tensors_by_name()
    graph.matmul(x, None, dnn.MatmulAttributes())
    refused(graph.validate(), "ATTRIBUTE_NOT_SET", "input b")
