"""The second half of a run: one plan at a time is checked and then timed, in a process that has the GPU to itself."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from hipdnn_core import DataType

from ..trials import Status
from . import libraries
from .building import CudnnPlan, OurPlan, PeerPlan
from .record import Cell
from .workloads import Workload

if TYPE_CHECKING:
    from .card import Card
    from .data import Data


class Measured(NamedTuple):
    cell: Cell
    spoils_worker: bool


@dataclass(frozen=True)
class Measurement:
    workload: Workload
    plan: OurPlan | CudnnPlan | PeerPlan | None
    """None stands for eager PyTorch."""
    cell: Cell
    """What building found."""
    ordinal: int
    profile: bool = False

    def run(self) -> Measured:
        cell = replace(self.cell)
        with libraries.reporting(cell):
            self._measure(cell, _card(self.ordinal), _data(self.workload, self.ordinal))
        if cell.status.is_good:
            return Measured(cell, spoils_worker=False)
        is_usable = False
        with libraries.reporting(Cell("")):
            is_usable = _card(self.ordinal).is_usable()
        if is_usable and isinstance(self.plan, CudnnPlan) and self.plan.is_stored:
            return replace(self, plan=self.plan.unstored()).run()  # cuDNN must not lose by our way of moving plans
        return Measured(cell, spoils_worker=not is_usable)

    def _measure(self, cell: Cell, card: "Card", data: "Data") -> None:
        launch = self._launcher(cell, card, data)
        replay = card.capture(launch)
        if isinstance(self.plan, PeerPlan):
            data.adopt(launch())
            cell.error = data.check()
        elif self.plan is not None:
            data.poison()
            replay()
            cell.error = data.check()
        elif self.workload.arithmetic is DataType.FLOAT:
            cell.error = data.error_of(self.workload.eager(data.tensors)())
        device_us = card.device_us(replay)
        cell.host_us, cell.device_us = card.host_us(launch, device_us), device_us
        cell.status = Status.RAN if self.plan is None else Status.MATCHED
        if self.profile:
            with libraries.reporting(trouble := Cell("")):
                cell.kernels = card.kernels_us(launch)
            cell.reason = trouble.reason and f"the profiler failed: {trouble.reason}"

    def _launcher(self, cell: Cell, card: "Card", data: "Data") -> Callable[[], Any]:
        if self.plan is None:
            return self.workload.eager(data.tensors)
        if isinstance(self.plan, PeerPlan):
            return self.workload.on_peer(data.tensors)
        declarations = self.plan.load(self.workload)
        cudnn = declarations[0].cudnn
        handle = libraries.handle_of(cudnn)
        cudnn.set_stream(handle=handle, stream=card.stream.cuda_stream)
        cell.workspace = size = max(each.graph.get_workspace_size() for each in declarations)
        workspace, calls = data.workspace(size), [(each.graph.execute, data.pack(each)) for each in declarations]

        def launch() -> None:
            for execute, pack in calls:
                execute(pack, workspace, handle=handle)

        return launch


@cache
def _card(ordinal: int) -> "Card":
    from .card import Card  # imports torch, which building does without

    return Card(ordinal)


@lru_cache(1)
def _data(workload: Workload, ordinal: int) -> "Data":
    """Kept, because the plans of a workload come one after another."""
    from .data import Data

    card = _card(ordinal)
    card.release_memory()
    return Data(workload, card.device)
