"""Small graphs and handles for the tests of the native and C++ APIs."""

from contextlib import contextmanager
from pathlib import Path

import hipdnn_core as dnn
from hipdnn_core import DataType, Graph, PluginLoadingMode, TensorAttributes, packed_strides

PLUGINS = Path(__file__).with_name("plugins")


def tensor(name, dims, dtype=DataType.FLOAT, uid=None):
    made = TensorAttributes().set_name(name).set_dim(dims).set_stride(packed_strides(dims)).set_data_type(dtype)
    return made if uid is None else made.set_uid(uid)


def new_graph(kind=Graph):
    graph = kind().set_io_data_type(DataType.FLOAT).set_intermediate_data_type(DataType.FLOAT)
    return graph.set_compute_data_type(DataType.FLOAT)


def pointwise(mode):
    return dnn.PointwiseAttributes().set_mode(dnn.PointwiseMode[mode])


def relu_graph(kind=Graph, dims=(2, 3, 4, 4)):
    """y (uid 2) = relu(x (uid 1))."""
    graph, x = new_graph(kind), tensor("x", dims, uid=1)
    return graph, x, graph.pointwise(x, pointwise("RELU_FWD")).set_name("y").set_uid(2).set_output(True)


def ok(error):
    assert error.is_good(), error


def refused(error, code, *words):
    assert error.code.name == code, error
    assert all(word in error.get_message() for word in words), error


def filled(call, *arguments, into=list):
    """What a call puts in its last argument."""
    out = into()
    ok(call(*arguments, out))
    return out.value if isinstance(out, dnn.Out) else out


@contextmanager
def plugin_handle(*paths, mode=PluginLoadingMode.ABSOLUTE):
    """A CPU handle with these plugins, which are files of PLUGINS unless their paths are absolute."""
    ok(dnn.set_engine_plugin_paths([PLUGINS / path for path in paths], mode))
    try:
        with dnn.create_handle(device="cpu") as handle:
            yield handle
    finally:
        ok(dnn.set_engine_plugin_paths([], PluginLoadingMode.ABSOLUTE))
        ok(dnn.set_engine_plugin_paths([], PluginLoadingMode.ADDITIVE))
