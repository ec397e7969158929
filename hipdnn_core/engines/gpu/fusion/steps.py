"""A step is one main op, or one stretch of pointwise work, with all that is fused into it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from ....graph.types import DataType
from ..ir.expressions import Epilogue
from ..ir.launch import Config, Launch

C = TypeVar("C", bound=Config)


class Step(ABC, Generic[C]):
    """Its methods are called once the whole graph is planned, so its epilogues' stores are complete by then."""

    mma_types: Sequence[DataType] = ()
    """The type of the operands that it gives the matrix units, if any."""

    @abstractmethod
    def choices(self) -> Sequence[C]:
        """From `configs`, best first. One that does not fit the device's shared memory is shrunk or passed over."""

    @abstractmethod
    def launches(self, config: C) -> Iterable[Launch]:
        """May be called again with another config. Raise an `unsupported` error for one that the kernel cannot use."""


@dataclass
class Planned:
    step: Step
    op: str
    nodes: list[str]
    epilogues: Sequence[Epilogue]
    writes: bool

    @property
    def is_needed(self) -> bool:
        return self.writes or not self.epilogues or any(epilogue.stores for epilogue in self.epilogues)
