import ctypes
import mmap
import warnings

import ml_dtypes
import numpy as np
import pytest
import torch

import cudnn_compat as cudnn
from tests.cudnn_compat.face_graphs import new_graph


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__


def runner(dtype):
    graph = new_graph()
    x = graph.tensor([4], data_type=getattr(cudnn.data_type, dtype), name="x")
    y = graph.identity(x).set_output(True)
    graph.build()
    return lambda array: graph.execute({x: array, y: np.empty(4, np.float32)}, None)


@pytest.mark.parametrize(
    ("array", "name"),
    [
        (np.ones(4), "float64"),
        (np.ones(4, np.int32), "int32"),
        (np.ones(4, ">f4"), "big-endian float32"),
        (torch.ones(4, dtype=torch.int32), "int32"),
        (torch.ones(8, dtype=torch.bfloat16), "bfloat16"),
        (OnlyDlpack(np.ones(4)), "float64"),
    ],
)
def test_another_type_gets_one_warning(on_cpu, array, name):
    run = runner("FLOAT")
    run(torch.ones(4))
    with pytest.warns(RuntimeWarning, match=f"'x'.* holds {name}, but the tensor is declared FLOAT") as caught:
        run(array)
        run(array)
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("dtype", "array"),
    [
        ("FLOAT", np.zeros(16, np.uint8)),
        ("FLOAT", np.zeros(4, "V4")),
        ("FLOAT", torch.zeros(16, dtype=torch.int8)),
        ("FLOAT", OnlyDlpack(np.ones(4, np.float32))),
        ("BFLOAT16", np.zeros(4, np.uint16)),
        ("BFLOAT16", np.zeros(4, ml_dtypes.bfloat16)),
        ("INT32", np.zeros(4, np.uint32)),
        ("FP8_E4M3", torch.zeros(4, dtype=torch.uint8)),
        ("FP8_E4M3_FNUZ", torch.zeros(4, dtype=torch.float8_e4m3fnuz)),
    ],
)
def test_bytes_and_the_usual_carriers_are_quiet(on_cpu, dtype, array):
    with warnings.catch_warnings(action="error"):
        runner(dtype)(array)


@pytest.mark.parametrize(
    ("dtype", "found"),
    [
        ("FP8_E4M3", "float8_e4m3fnuz"),
        ("FP8_E4M3_FNUZ", "float8_e4m3fn"),
        ("FP8_E5M2", "float8_e5m2fnuz"),
        ("FP8_E5M2_FNUZ", "float8_e5m2"),
    ],
)
def test_fnuz_and_ocp_are_not_taken_for_each_other(on_cpu, dtype, found):
    run = runner(dtype)
    for array in [torch.zeros(4, dtype=getattr(torch, found)), np.zeros(4, getattr(ml_dtypes, found))] * 2:
        with pytest.raises(ValueError, match=f"holds {found}, but the tensor is declared {dtype} "):
            run(array)


def test_an_address_that_the_host_cannot_read_is_refused(on_cpu):
    """A GPU's memory is mapped in this way."""
    page = mmap.mmap(-1, mmap.PAGESIZE)
    address = ctypes.addressof(ctypes.c_char.from_buffer(page)) + 48
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(address - 48), mmap.PAGESIZE, 0) == 0
    with pytest.raises(ValueError, match=f"'x'.* is at {address:#x}, which is not memory of the host"):
        runner("FLOAT")(address)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_bare_addresses_must_be_on_the_plans_side(monkeypatch):
    graph, on_gpu, on_host = new_graph(), torch.ones(4, device="cuda"), torch.ones(4)
    x = graph.tensor([4], name="x")
    y = graph.add(x, x).set_output(True)
    graph.build()
    with pytest.raises(ValueError, match=r"'x'.* is not memory of GPU 0"):
        graph.execute({x: on_host.data_ptr(), y: on_gpu.data_ptr()}, None)
    pinned = on_host.pin_memory()
    graph.execute({x: pinned.data_ptr(), y: on_gpu.data_ptr()}, None)
    assert on_gpu.tolist() == [2] * 4
    monkeypatch.setenv("HIPDNN_DEVICE", "cpu")
    with pytest.raises(ValueError, match=r"'x'.* is not memory of the host"):
        runner("FLOAT")(on_gpu.data_ptr())
