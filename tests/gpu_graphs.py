"""Small helpers for tests that look at the GPU engine's plans."""

import re

from hipdnn_core import DataType
from hipdnn_core.testing import build_for, build_reference, run_plan
from hipdnn_core.testing.cases import Builder


def new_case(dtype=DataType.HALF, layout="packed"):
    return Builder(dtype, layout)


def checked_plan(case, device, knobs=None, skew=0):
    """The case's plan, once it has matched the reference."""
    graph = case.lowered()
    executable = build_for(graph, device, knobs)
    case.check(run_plan(executable, case.inputs, skew), run_plan(build_reference(graph), case.inputs))
    return executable.plan


def kernels(plan):
    """The names of the kernels that it launches, without their types, labels and hashes."""
    return [re.split(r"_(?:bf|fp|i|u)[0-9]", step.kernel)[0] for step in plan.explain()]
