"""Computes ReLU on packed floats, with the fault that `fault` names. Its plans differ in speed and workspace."""

import ctypes
import time

import numpy as np

from hipdnn_core import Candidate, Engine, IntConstraint, Knob, NumericalNote, Plan

fault = None
ran = []
WORKSPACES = 512, 64, 0


def floats(address, count):
    return np.ctypeslib.as_array((ctypes.c_float * count).from_address(address))


class FaultyPlan(Plan):
    def __init__(self, graph, variant):
        (self.x,), (self.y,), self.variant = graph.inputs, graph.outputs, variant
        self.workspace_size = WORKSPACES[variant]

    def execute(self, addresses, workspace, device, stream):
        ran.append(self.variant)
        if fault == "crashes":
            raise ZeroDivisionError("in the plugin")
        if fault == "slow" and self.variant != 1:
            time.sleep(0.05)
        count = self.x.volume
        result = np.maximum(floats(addresses[self.x.uid], count), 0)
        result[count // 2] += 0.01 * (fault == "wrong")
        written = count - (fault == "unwritten")
        floats(addresses[self.y.uid], count)[:written] = result[:written]
        if fault == "overruns":
            floats(addresses[self.y.uid], count + 1)[count] = 0


class Faulty(Engine):
    name = "FAULTY"
    knobs = (Knob("variant", "", 0, IntConstraint(0, 2)),)

    def candidates(self, graph, device):
        notes = frozenset({NumericalNote.NONDETERMINISTIC}), frozenset(), frozenset()
        return [Candidate(f"v{variant}", {"variant": variant}, notes[variant]) for variant in range(3)]

    def build(self, graph, device, knobs):
        if fault == "cannot build":
            raise OSError("no compiler")
        return FaultyPlan(graph, knobs.get("variant", 0))


ENGINES = [Faulty()]
