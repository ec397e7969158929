"""Memory for all the tensors that a graph binds."""

import numpy as np
from numpy.typing import ArrayLike

from ..graph.tensor import TensorAttributes
from ..native.graph import Graph
from ..program.handle import Handle
from .inputs import uniform
from .memory import Arena, TensorArena
from .validators import sentinel


class GraphTensorBundle:
    """Given a built graph, it holds each of its real tensors, filled with `fill_value`.

    `bundle[uid]` reads a copy of a tensor's values, from the device if it was bound there, and can be assigned to. A
    ragged tensor's values are flat. A variant pack holds addresses, which are valid while the bundle lives.
    """

    def __init__(self, graph: Graph | None = None, fill_value: float = 1.0) -> None:
        self.tensors: dict[int, TensorAttributes] = {}
        self.output_tensor_ids: set[int] = set()
        self._arenas: dict[int, TensorArena] = {}
        if graph is not None:
            for tensor in graph.get_tensors_by_uid().values():
                if self.add_tensor(tensor):
                    self[tensor.get_uid()] = fill_value
            graph.visit(
                lambda node: self.output_tensor_ids.update(
                    tensor.uid for tensor in node.get_node_output_tensor_attributes() if tensor.uid in self.tensors
                )
            )

    def __getitem__(self, uid: int) -> np.ndarray:
        self._arenas[uid].fetch()
        return self._arenas[uid].read()

    def __setitem__(self, uid: int, values: ArrayLike) -> None:
        arena = self._arenas[uid]
        arena.place(-1)
        arena.write(np.broadcast_to(values, arena.dims))

    def add_tensor(self, tensor: TensorAttributes) -> bool:
        """False for a tensor that is here already, is virtual, or has a value of its own."""
        if tensor.uid is None:
            raise ValueError(f"{tensor} has no uid: build its graph first")
        if tensor.is_virtual or tensor.value is not None or tensor.uid in self.tensors:
            return False
        self.tensors[tensor.uid], self._arenas[tensor.uid] = tensor, TensorArena(tensor)
        return True

    def is_output(self, uid: int) -> bool:
        return uid in self.output_tensor_ids

    def randomize_tensor(self, uid: int, low: float, high: float, seed: int) -> None:
        self[uid] = uniform(self.tensors[uid], low, high, np.random.default_rng([seed, uid % 2**64]))

    def sentinel_fill_output_tensors(self) -> None:
        for uid in self.output_tensor_ids:
            self[uid] = sentinel(self.tensors[uid].dtype)

    def to_host_variant_pack(self) -> dict[int, int]:
        return self._placed(-1)

    def to_device_variant_pack(self, handle: Handle) -> dict[int, int]:
        """Copies the tensors to the handle's device. Runtime scalars stay on the host."""
        return self._placed(handle.device.ordinal)

    def allocate_workspace(self, handle: Handle, size: int) -> int:
        """The address of that many poisoned bytes on the handle's device. They replace the bundle's earlier ones."""
        self._workspace = Arena(size)
        return self._workspace.place(handle.device.ordinal)

    def _placed(self, ordinal: int) -> dict[int, int]:
        for arena in self._arenas.values():
            arena.fetch()
        return {uid: arena.place(ordinal) for uid, arena in self._arenas.items()}
