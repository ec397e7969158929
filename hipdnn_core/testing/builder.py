"""Declares a graph on the core in few words. The case table, the tests and the benchmark share it."""

import builtins
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from ..graph.layout import packed_strides
from ..graph.model import GraphModel, OpGraph
from ..graph.tensor import TensorAttributes
from ..graph.types import DataType
from ..graph.validation import validate
from ..ops import OPS
from ..ops.pointwise import PointwiseMode
from ..ops.score_mod import ScoreMod, traced_score_mods

POINTWISE_METHODS = {
    mode.name.lower().removesuffix("_fwd").replace("_bwd", "_backward"): mode for mode in PointwiseMode if mode
}
"""`relu` for RELU_FWD and `relu_backward` for RELU_BWD, as in NVIDIA's Python API."""
FIRST_UID = 1
_TO_THE_END = 2**63 - 1


class Nodes:
    """A method for each op and each pointwise mode, derived from the ops' declarations.

    Positional tensors fill the op's inputs in order, a positional type is the compute type, and other positional values
    fill its options in order. Keywords are those of `node`. An op with one output returns it; any other returns the
    list of the outputs that were made.
    """

    def __init__(self, io_type: DataType, wide_type: DataType = DataType.FLOAT) -> None:
        self.model = GraphModel("test_graph", io_type, wide_type, wide_type)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name in POINTWISE_METHODS:
            return partial(self._call, "pointwise", operation=POINTWISE_METHODS[name])
        if name in OPS:
            return partial(self._call, name)
        raise AttributeError(f"{name} is neither an op nor a pointwise mode")

    def tensor(
        self, dim: Sequence[int], stride: Sequence[int] | None = None, data_type: DataType = DataType.NOT_SET
    ) -> TensorAttributes:
        return TensorAttributes().set_dim(dim).set_stride(stride or packed_strides(dim)).set_data_type(data_type)

    def node(
        self,
        op: str,
        outputs: Iterable[str] | Mapping[str, TensorAttributes | None] = (),
        name: str = "",
        compute_type: DataType = DataType.NOT_SET,
        score_mod: ScoreMod | None = None,
        score_mod_bprop: ScoreMod | None = None,
        **arguments: Any,
    ) -> dict[str, TensorAttributes]:
        """Add a node and return its outputs by port. `outputs` asks for optional ones, as in `GraphModel.add`."""
        with traced_score_mods(self.model, self, arguments, score_mod, score_mod_bprop) as ports:
            return self.model.add(OPS[op], arguments | ports, outputs, name, compute_type).outputs

    def slice(self, x: TensorAttributes, parts: Sequence[builtins.slice]) -> TensorAttributes:
        starts = [part.start or 0 for part in parts]
        stops = [_TO_THE_END if part.stop is None else part.stop for part in parts]
        return self.node("slice", x=x, starts=starts, stops=stops, steps=[part.step or 1 for part in parts])["y"]

    def _call(self, op: str, *values: Any, **keywords: Any) -> Any:
        ports, options = iter(OPS[op].inputs), iter(OPS[op].attrs)
        for value in values:
            if isinstance(value, DataType):
                keywords["compute_type"] = value
            else:
                keywords[next(ports if _is_operand(value) else options)] = value
        made = list(self.node(op, **keywords).values())
        return made[0] if len(OPS[op].outputs) == 1 else made


def _is_operand(value: Any) -> bool:
    return isinstance(value[0] if isinstance(value, list) and value else value, TensorAttributes)


class GraphBuilder:
    """Numbers the inputs and outputs of a graph in the order of their declaration.

    `graph` is a `Nodes`, or a `pygraph` of NVIDIA's API, whose tensors have the same setters. For that, a subclass
    overrides `type`.
    """

    def __init__(self, graph: Any) -> None:
        self.graph = graph
        self._last_uid = FIRST_UID - 1

    def type(self, dtype: DataType) -> Any:
        """What `graph` calls the type."""
        return dtype

    def new_input(self, dims: Sequence[int], strides: Sequence[int], dtype: DataType, name: str = "") -> Any:
        uid = self._next_uid()
        tensor = self.graph.tensor(dim=list(dims), stride=list(strides), data_type=self.type(dtype))
        tensor.set_name(name or f"input_{uid}")
        tensor.set_uid(uid)
        return tensor

    def mark_output(self, tensor: Any, dtype: DataType) -> int:
        """Returns the output's uid."""
        uid = self._next_uid()
        tensor.set_output(True).set_data_type(self.type(dtype))
        tensor.set_uid(uid)
        return uid

    def lowered(self) -> OpGraph:
        """The validated graph, which can be built for any device."""
        return validate(self._model(), FIRST_UID)

    def _model(self) -> GraphModel:
        model: GraphModel = self.graph.model
        return model

    def _next_uid(self) -> int:
        self._last_uid += 1
        return self._last_uid
