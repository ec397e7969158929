"""A plugin with three plans that differ in notes and workspace. It computes with the reference and logs each call."""

from hipdnn_core import BehaviorNote, Candidate, Engine, IntConstraint, Knob, NumericalNote, Plan
from hipdnn_core.engines.reference.engine import ReferencePlan

WORKSPACES = 64, 4096, 0
NOTES = {NumericalNote.TENSOR_CORE, NumericalNote.NONDETERMINISTIC}, {NumericalNote.TENSOR_CORE}, set()


class SpyPlan(Plan):
    def __init__(self, engine, graph, variant):
        self.engine, self.inner, self.variant = engine, ReferencePlan(graph), variant
        self.workspace_size = WORKSPACES[variant]

    def execute(self, addresses, workspace, device, stream):
        self.engine.calls.append({"variant": self.variant, "stream": stream, "workspace": workspace})
        self.inner.execute(addresses, workspace, device, stream)


class SpyEngine(Engine):
    name = "SPY"
    knobs = (Knob("variant", "Which plan.", 0, IntConstraint(0, 2)),)
    behavior_notes = frozenset({BehaviorNote.RUNTIME_COMPILATION})

    def __init__(self):
        self.calls = []

    def candidates(self, graph, device):
        return [Candidate(f"v{n}", {"variant": n}, frozenset(notes)) for n, notes in enumerate(NOTES)]

    def build(self, graph, device, knobs):
        return SpyPlan(self, graph, knobs["variant"])


ENGINES = [SpyEngine()]
