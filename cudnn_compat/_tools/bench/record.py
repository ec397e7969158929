"""What a run found, and the scores that follow from it."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

from hipdnn_core import ErrorCode, GraphError

from ..trials import Status

RATIO_CAP = 1.5
"""So that a case on which cuDNN is very slow cannot hide the rest."""
BANDWIDTH = "bytes"
GROUPS = {
    "models": "model layers",
    "listed": "listed workloads",
    "other": "other shapes",
    "linear": "linear attention, beside fla-core",
    "drawn": "drawn shapes",
}
"""Each group's name on the command line, and its title."""
_OUTSIDE_FAMILY_SCORE = ("conv/stem", "conv/depthwise")


@dataclass
class Cell:
    """One plan of one library on one workload. It has a device time only if its results were right."""

    plan: str
    status: Status = Status.NOT_TRIED
    reason: str = ""
    device_us: float | None = None
    host_us: float | None = None
    build_ms: float | None = None
    workspace: int | None = None
    error: float | None = None
    """The largest relative error among the outputs."""
    steps: list[str] = field(default_factory=list)
    """Our kernel launches, with their tiles."""
    kernels: list[tuple[str, float]] = field(default_factory=list)
    """Each launch's name and microseconds, by the profiler."""


@dataclass
class Row:
    name: str
    shape: str
    family: str
    is_listed: bool
    flops: int
    bytes: int
    arithmetic: str
    ours: list[Cell] = field(default_factory=list)
    """The first alone is scored. It is the default plan, or for FLOAT the TF32 one, since cuDNN uses TF32."""
    cudnn: list[Cell] = field(default_factory=list)
    torch: list[Cell] = field(default_factory=list)
    group: str = ""
    """A key of GROUPS. Records of release 0.1.0 have only `is_listed`."""
    peer_name: str = "cuDNN"
    """Whose plans are in `cudnn`."""

    def __post_init__(self) -> None:
        self.group = self.group or ("listed" if self.is_listed else "other")

    @property
    def exact(self) -> Cell | None:
        """For FLOAT, our default plan, which is as accurate as float32. Its peer is PyTorch."""
        return next((cell for cell in self.ours if cell.plan == "default" and self.arithmetic == "FLOAT"), None)

    @property
    def default(self) -> Cell | None:
        return self.ours[0] if self.ours else None

    @property
    def peer(self) -> Cell | None:
        """cuDNN's fastest plan, or else the one that tells why there is none."""
        return min(self.cudnn, key=lambda cell: cell.device_us or float("inf"), default=None)

    @property
    def eager(self) -> Cell | None:
        return self.torch[0] if self.torch else None

    def ratio(self, cell: Cell | None) -> float | None:
        """cuDNN's time over that of a plan of ours."""
        theirs = self.peer and self.peer.device_us
        return theirs / cell.device_us if theirs and cell and cell.device_us else None


class Score(NamedTuple):
    value: float | None
    """The geometric mean of the capped ratios."""
    compared: int
    """How many cases both libraries ran."""
    cases: int
    lowest: float | None
    lowest_case: str | None


@dataclass
class Record:
    machine: dict[str, Any]
    card: str
    ceilings: dict[str, float] = field(default_factory=dict)
    """Operations a second by the name of the type, and bytes a second."""
    rows: list[Row] = field(default_factory=list)
    host: dict[str, Any] = field(default_factory=dict)

    def share(self, row: Row) -> tuple[float, str] | None:
        """The least time that the card's ceilings allow over our time, and which of them sets it."""
        if not (row.default and row.default.device_us and {BANDWIDTH, row.arithmetic} <= self.ceilings.keys()):
            return None
        seconds, bound = max(
            (row.flops / self.ceilings[row.arithmetic], "arithmetic"),
            (row.bytes / self.ceilings[BANDWIDTH], "bandwidth"),
        )
        return seconds * 1e6 / row.default.device_us, bound

    def scores(self) -> dict[str, Score]:
        groups: dict[str, list[Row]] = {}
        for group, title in GROUPS.items():
            groups[title] = [row for row in self.rows if row.group == group]
            for row in groups[title]:
                if row.is_listed and row.name not in _OUTSIDE_FAMILY_SCORE:
                    groups.setdefault(row.family, []).append(row)
        return {name: _score(rows) for name, rows in groups.items() if rows}

    def to_json(self) -> str:
        scores = {name: score._asdict() for name, score in self.scores().items()}
        return json.dumps(asdict(self) | {"scores": scores}, indent=1) + "\n"

    @classmethod
    def load(cls, path: Path) -> "Record":
        try:
            fields = json.loads(path.read_text(encoding="utf-8"))
            rows = [
                Row(**row | {side: [_cell(each) for each in row[side]] for side in ("ours", "cudnn", "torch")})
                for row in fields["rows"]
            ]
            return cls(fields["machine"], fields["card"], fields["ceilings"], rows, fields["host"])
        except (ValueError, KeyError, TypeError) as error:
            raise GraphError(ErrorCode.INVALID_VALUE, f"{path} is not from `bench --json`: {error!r}") from None


def _cell(fields: dict[str, Any]) -> Cell:
    return replace(Cell(**fields), status=Status(fields["status"]))


def _score(rows: list[Row]) -> Score:
    ratios = {row.name: ratio for row in rows if (ratio := row.ratio(row.default))}
    if not ratios:
        return Score(None, 0, len(rows), None, None)
    lowest = min(ratios, key=ratios.__getitem__)
    value = geometric_mean(min(ratio, RATIO_CAP) for ratio in ratios.values())
    return Score(value, len(ratios), len(rows), ratios[lowest], lowest)
