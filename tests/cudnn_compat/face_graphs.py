"""A small graph, and host arrays for it, for the tests of the Python API."""

from types import SimpleNamespace

import numpy as np

import cudnn_compat as cudnn

FLOAT = cudnn.data_type.FLOAT


def new_graph(**options):
    return cudnn.pygraph(io_data_type=FLOAT, intermediate_data_type=FLOAT, compute_data_type=FLOAT, **options)


def normal(*dims, seed=0):
    return np.random.default_rng([seed, *dims]).standard_normal(dims, np.float32)


def blank(*dims):
    return np.full(dims, np.nan, np.float32)


def linear(rows=4, **options):
    """relu(a @ b), with uids 1, 2 and 3. `check(run)` calls `run(pack)` on fresh buffers and compares."""
    graph = new_graph(**options)
    a = graph.tensor([1, rows, 8], name="a", uid=1)
    b = graph.tensor([1, 8, 5], name="b", uid=2)
    y = graph.relu(graph.matmul(a, b, name="product"), name="relu").set_output(True).set_uid(3).set_name("y")

    def check(run, rows=rows):
        pack = {1: normal(1, rows, 8), 2: normal(1, 8, 5), 3: blank(1, rows, 5)}
        run(pack)
        np.testing.assert_allclose(pack[3], np.maximum(pack[1] @ pack[2], 0), atol=1e-5, equal_nan=False)

    return SimpleNamespace(graph=graph, a=a, b=b, y=y, check=check)


def built_linear(**options):
    made = linear(**options)
    made.graph.build([cudnn.heur_mode.A])
    return made


def workspace_of(size):
    return np.empty(size, np.uint8)
