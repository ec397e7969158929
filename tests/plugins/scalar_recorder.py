"""Computes nothing: records each runtime scalar as an engine resolves it."""

from hipdnn_core import Candidate, Engine, Plan, resolve_scalar

received = []


class RecordingPlan(Plan):
    def __init__(self, graph):
        self.scalars = [tensor for tensor in graph.inputs if tensor.is_runtime]

    def execute(self, addresses, workspace, device, stream):
        received.extend([(tensor.uid, resolve_scalar(tensor, addresses)) for tensor in self.scalars])


class ScalarRecorder(Engine):
    name = "SCALAR_RECORDER"
    api_version = (1, 2, 0)

    def candidates(self, graph, device):
        return [Candidate()]

    def build(self, graph, device, knobs):
        return RecordingPlan(graph)


ENGINES = [ScalarRecorder()]
