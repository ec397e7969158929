"""Convolution and its gradients: which step runs them."""

from dataclasses import replace

from .....graph.node import Node
from .....ops.convolution import Geometry, conv_dgrad, conv_fprop, conv_wgrad
from .....ops.matmul import accumulator_type
from ...configs.mma import Arithmetic
from ...fusion.planner import Planner, lowers
from ...ir.expressions import constant
from ...ir.windows import Window
from .addressing import is_nchw, pixel_axes
from .depthwise import Depthwise, DepthwiseWgrad
from .implicit_gemm import ImplicitGemm
from .staging import depthwise_filter, staged_filter, staged_image
from .step import ConvStep
from .wgrad import Wgrad

_WIDEST_MERGED = 64
"""In channels."""
_LARGEST_DEPTHWISE_GROUP = 4
"""In weights of one tap."""


def _arithmetic(node: Node, planner: Planner) -> Arithmetic:
    a, b = (node[port] for port in ("x", "dy", "w") if port in node.inputs)
    accumulator = accumulator_type(node, a.dtype, b.dtype)
    return Arithmetic.of(planner.read(a), planner.read(b), accumulator, planner.target, planner.tf32)


def _is_depthwise(window: Window) -> bool:
    is_tiny = window.c_in * window.c_out <= _LARGEST_DEPTHWISE_GROUP
    return window.groups > 1 and (is_tiny or 1 in (window.c_in, window.c_out))


def _merged(window: Window) -> Window:
    """Narrow groups fill a tile better, and load whole cache lines, if several count as one."""
    most = _WIDEST_MERGED // max(window.c_in, window.c_out)
    count = next((count for count in range(most, 1, -1) if window.groups % count == 0), 1)
    c_in, c_out = window.c_in * count, window.c_out * count
    return replace(window, groups=window.groups // count, c_in=c_in, c_out=c_out, merged=count)


def _is_empty(node: Node, planner: Planner) -> bool:
    """If so, the result is defined as zeros."""
    (result,) = node.outputs.values()
    if is_empty := any(0 in tensor.dims for tensor in (result, *node.inputs.values())):
        planner.define(result, constant(0))
    return is_empty


@lowers(conv_fprop, conv_dgrad)
def _fprop_or_dgrad(node: Node, planner: Planner) -> None:
    if _is_empty(node, planner):
        return
    is_dgrad = node.op is conv_dgrad
    source, target = (node["dy"], node["dx"]) if is_dgrad else (node["x"], node["y"])
    window, arithmetic = Window.of(Geometry.of(node), is_dgrad), _arithmetic(node, planner)
    step: ConvStep
    if _is_depthwise(window):
        x = planner.read(source).to(arithmetic.a)
        w, w_dims = depthwise_filter(planner, node["w"], arithmetic, window, is_nchw(x, source.dims))
        step = Depthwise(window, x, w, (source.dims, w_dims, target.dims), arithmetic, planner.target)
    else:
        window = _merged(window) if arithmetic.is_fast and not planner.minimal_workspace else window
        x, x_dims = staged_image(planner, source, arithmetic.a, window)
        window = replace(window, c_in=x_dims[1] // window.groups)
        w, w_dims = staged_filter(planner, node["w"], arithmetic.b, window)
        step = ImplicitGemm(window, x, w, (x_dims, w_dims, target.dims), arithmetic, planner.target)
        step.epilogue.tiled_axes = [pixel_axes(len(target.dims))]
    planner.add(step, step.epilogue)
    planner.define(target, step.epilogue.result(arithmetic.accumulator))


@lowers(conv_wgrad)
def _wgrad(node: Node, planner: Planner) -> None:
    if _is_empty(node, planner):
        return
    window, arithmetic = Window.of(Geometry.of(node)), _arithmetic(node, planner)
    step: ConvStep
    if _is_depthwise(window):
        x, dy = planner.read(node["x"]).to(arithmetic.a), planner.read(node["dy"]).to(arithmetic.b)
        dims = [node[port].dims for port in ("x", "dy", "dw")]
        step = DepthwiseWgrad(window, x, dy, dims, arithmetic, planner.target)
    else:
        window = _merged(window) if arithmetic.is_fast else window
        x, x_dims = staged_image(planner, node["x"], arithmetic.a, window)
        dy, dy_dims = staged_image(planner, node["dy"], arithmetic.b, window)
        window = replace(window, c_in=x_dims[1] // window.groups, c_out=dy_dims[1] // window.groups)
        step = Wgrad(window, x, dy, (x_dims, dy_dims, node["dw"].dims), arithmetic, planner.target)
    planner.add(step, step.epilogue)
    planner.define(node["dw"], step.epilogue.result(arithmetic.accumulator))
