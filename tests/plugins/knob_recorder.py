"""Two engines with knobs of every kind, which record the configs and the graphs that reach them."""

from hipdnn_core import Candidate, Engine, FloatConstraint, IntConstraint, Knob, Plan, StringConstraint

configs, asked, built = [], [], []
SHARED = Knob("test.shared.deterministic", "On both engines.", 0, IntConstraint(0, 1))


class IdlePlan(Plan):
    def execute(self, addresses, workspace, device, stream):
        pass


class Recorder(Engine):
    def __init__(self, name, *knobs):
        self.name, self.knobs = name, [*knobs, SHARED]

    def candidates(self, graph, device):
        asked.append(graph)
        return [Candidate()]

    def configure(self, graph, device, config):
        configs.append(config)

    def build(self, graph, device, knobs):
        built.append(dict(knobs))
        return IdlePlan()


ENGINES = [
    Recorder(
        "KNOBS_A",
        Knob("test.int_knob", "", 50, IntConstraint(0, 100, 10)),
        Knob("test.float_knob", "", 0.5, FloatConstraint(0, 1)),
        Knob("test.string_knob", "", "fast", StringConstraint(valid_values=("fast", "accurate", "balanced"))),
        Knob("test.deprecated_knob", "", 0, IntConstraint(0, 10), is_deprecated=True),
    ),
    Recorder(
        "KNOBS_B",
        Knob("test.engine_b.block_size", "", 16, IntConstraint(valid_values=(8, 16, 32, 64))),
        Knob("test.engine_b.label", "", "", StringConstraint(max_length=4)),
        Knob("test.engine_b.free", "", 0),
        Knob("test.engine_b.free", "A repeated id.", 1),
        Knob("test.engine_b.unsound", "A default that breaks its constraint.", 3, IntConstraint(0, 2)),
    ),
]
