"""Checks the reference engine against PyTorch in float64, on rows of the case table."""

import numpy as np
import torch

from hipdnn_core import find_device
from hipdnn_core.testing import build_for, run_plan
from hipdnn_core.testing.cases import CASES


def as_float64(array):
    return torch.from_numpy(np.asarray(array).astype(np.float64))


def check_against_torch(name, oracle):
    """`oracle` takes the row's inputs in order, as float64 tensors, and returns its output or outputs in order."""
    case = CASES[name]
    for turn, dtype in enumerate(case.types):
        built = case.on(dtype, case.layouts[turn % len(case.layouts)])
        got = run_plan(build_for(built.lowered(), find_device("cpu")), built.inputs)
        want = oracle(*map(as_float64, built.inputs.values()))
        want = [want] if isinstance(want, torch.Tensor) else list(want)
        built.check(got, {uid: value.detach().numpy() for uid, value in zip(built.precisions, want, strict=True)})
