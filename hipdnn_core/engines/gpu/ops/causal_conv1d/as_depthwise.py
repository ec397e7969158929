"""Causal conv1d and its gradients, as depthwise convolutions with the bias and the activation in their epilogue."""

from .....graph.layout import packed_strides, stride_order
from .....graph.node import Node
from .....graph.tensor import TensorAttributes
from .....graph.types import DataType
from .....ops.causal_conv1d import CausalConv1dActivation
from .....ops.convolution import Geometry
from ...configs.mma import Arithmetic
from ...fusion.planner import Planner
from ...ir.expressions import Expr, apply, constant, load
from ...ir.primitives import Op
from ...ir.views import temporary
from ...ir.windows import Window
from ..conv.depthwise import Depthwise, DepthwiseWgrad


class _Causal:
    def __init__(self, node: Node, planner: Planner) -> None:
        self.node, self.planner, self.dims = node, planner, node["x"].dims
        is_double = any(tensor.dtype == DataType.DOUBLE for tensor in node.inputs.values())
        self.dtype = DataType.DOUBLE if is_double else DataType.FLOAT
        self.arithmetic = Arithmetic(self.dtype, self.dtype, self.dtype)
        self.has_silu = node.attr("activation") == CausalConv1dActivation.SILU
        # Everything is read before the first step is added, since an epilogue can only load what is ready by then.
        self.values = {port: planner.read(tensor).to(self.dtype) for port, tensor in node.inputs.items()}
        self.width = node["weight"].dims[1]

    def convolved(self, image: Expr, backward: bool = False) -> Expr:
        if 0 in (*self.dims, self.width):
            return constant(0, self.dtype)
        w_dims = self.dims[1], 1, 1, self.width
        window, dims = self._window(self.width, backward), (self.dims, w_dims, self.dims)
        step = Depthwise(window, image, self._reshaped("weight", w_dims), dims, self.arithmetic, self.planner.target)
        self.planner.add(step, step.epilogue)
        return step.epilogue.result(self.dtype)

    def before_activation(self) -> Expr:
        total = self.convolved(self.values["x"])
        if "bias" not in self.node:
            return total
        return total + self._reshaped("bias", (self.dims[1], 1))

    def define_sum(self, result: TensorAttributes, x: Expr, dz: Expr, width: int) -> None:
        """The sums over batch and time of dz times each of `width` delays of x."""
        if 0 in (*self.dims, width):
            self.planner.define(result, constant(0))
            return
        dims = self.dims, self.dims, (self.dims[1], 1, width)
        step = DepthwiseWgrad(self._window(width), x, dz, dims, self.arithmetic, self.planner.target)
        self.planner.add(step, step.epilogue)
        home = self.planner.destination(result)
        place = home.reshaped(dims[2])
        assert place is not None
        self.planner.store(step.epilogue.result(self.dtype), place)
        self.planner.define(result, load(home))

    def _window(self, width: int, backward: bool = False) -> Window:
        batch, channels, length = self.dims
        geometry = Geometry(batch, channels, 1, 1, (length,), (length,), (width,), (width - 1,), (1,), (1,), False)
        return Window.of(geometry, backward)

    def _reshaped(self, port: str, dims: tuple[int, ...]) -> Expr:
        value = self.values[port].reindexed(self.node[port].dims, lambda leaf: leaf.reshaped(dims))
        assert value is not None
        return value


def forward(node: Node, planner: Planner) -> None:
    causal = _Causal(node, planner)
    z = causal.before_activation()
    planner.define(node["y"], apply(Op.TIMES_SIGMOID, z, z) if causal.has_silu else z)


def backward(node: Node, planner: Planner) -> None:
    causal, x = _Causal(node, planner), node["x"]
    dz = causal.values["dy"]
    if causal.has_silu:
        kept = temporary(x.dims, dz.dtype, packed_strides(x.dims, stride_order(x.dims, x.strides)))
        planner.store(dz * apply(Op.SWISH_SLOPE, causal.before_activation()), kept)
        dz = load(kept)
    causal.define_sum(node["dweight"], causal.values["x"], dz, causal.width)
    if "dbias" in node:
        causal.define_sum(node["dbias"], constant(1, dz.dtype), dz, 1)
    planner.define(node["dx"], causal.convolved(dz, backward=True))
