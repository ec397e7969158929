"""Convolution and its gradients: which step runs them, and which operands are first laid out for it."""

from dataclasses import replace

from .....graph.layout import Shape, packed_strides
from .....graph.node import Node
from .....graph.tensor import TensorAttributes
from .....graph.types import DataType
from .....ops.convolution import Geometry, conv_dgrad, conv_fprop, conv_wgrad
from .....ops.matmul import accumulator_type
from ...configs.mma import Arithmetic
from ...fusion.planner import Planner, lowers
from ...ir.expressions import Expr, apply, constant, index_along, load, where
from ...ir.primitives import Op
from ...ir.views import View, temporary
from ...ir.windows import Window
from ..gemm.staging import WORTH_A_COPY, padded_strides
from .addressing import is_nchw, tma_image, tma_view
from .depthwise import Depthwise, DepthwiseWgrad
from .implicit_gemm import ImplicitGemm
from .step import ConvStep
from .wgrad import Wgrad

_LEAST_WORK = 2**24
"""In products. Below it, a copy's launch costs more than slow loads."""
_WIDEST_MERGED = 64
_FEWEST_CHANNELS = 8
"""Fewer do not fill a wide load in any layout."""


def _arithmetic(node: Node, planner: Planner) -> Arithmetic:
    a, b = (node[port] for port in ("x", "dy", "w") if port in node.inputs)
    accumulator = accumulator_type(node, a.dtype, b.dtype)
    return Arithmetic.of(planner.read(a), planner.read(b), accumulator, planner.target, planner.tf32)


def _is_worth_a_copy(planner: Planner, volume: int, window: Window) -> bool:
    work = window.places * window.groups * window.taps * window.c_in * window.c_out
    return not planner.minimal_workspace and work >= max(_LEAST_WORK, volume * WORTH_A_COPY)


def _image(planner: Planner, tensor: TensorAttributes, dtype: DataType, window: Window) -> Expr:
    value, dims = planner.read(tensor).to(dtype), tensor.dims
    if dims[1] < _FEWEST_CHANNELS or not _is_worth_a_copy(planner, tensor.volume, window):
        return value
    if window.flattened and dtype.bits == 16 and tma_view(value.view, dims, [[0], [1], [*range(2, len(dims))]]):
        return value  # no tap shifts the pixels, so the loads are wide along them
    return load(
        planner.view(
            tensor, dtype, lambda view: bool(tma_image(window, view, dims)), padded_strides(dims, 1, dtype, 16)
        )
    )


def _is_depthwise(window: Window) -> bool:
    return window.groups > 1 and (min(window.c_in, window.c_out) == 1 or window.c_in * window.c_out <= 4)


def _merged(window: Window) -> Window:
    """Narrow groups fill a tile better, and load whole cache lines, if several count as one."""
    most = _WIDEST_MERGED // max(window.c_in, window.c_out)
    count = next((count for count in range(most, 1, -1) if window.groups % count == 0), 1)
    return replace(window, groups=window.groups // count, c_in=window.c_in * count, c_out=window.c_out * count)


def _grouped_filter(w: Expr, dims: Shape, groups: int, is_dgrad: bool) -> tuple[Expr, Shape]:
    """With the dims (group, c_out, c_in, taps...)."""
    split = groups, dims[0] // groups, *dims[1:]
    order = 0, *((2, 1) if is_dgrad else (1, 2)), *range(3, len(split))
    grouped = w.reindexed(dims, lambda leaf: (found := leaf.reshaped(split)) and found.transposed(order))
    assert grouped is not None
    return grouped, tuple(split[axis] for axis in order)


def _laid_out_filter(planner: Planner, w: Expr, dims: Shape, merged: int) -> View:
    """A copy with the channels innermost, in which each run of `merged` groups is one block-diagonal group."""
    groups, c_out, c_in, *taps = dims
    whole = groups // merged, merged * c_out, merged * c_in, *taps
    copy = temporary(whole, w.dtype, padded_strides(whole, 2, w.dtype, 16))
    blocks = groups // merged, merged, c_out, merged, c_in, *taps
    value, place = w.reindexed(dims, lambda leaf: leaf.reshaped((*blocks[:3], 1, *blocks[4:]))), copy.reshaped(blocks)
    assert value is not None and place is not None
    if merged > 1:
        sides = index_along(1, blocks), index_along(3, blocks)
        value = where(sides[0].equals(sides[1]), value, apply(Op.ZEROS_LIKE, value))
    planner.store(value, place)
    return copy


def _loads_fast(planner: Planner, w: Expr) -> bool:
    axes = (2, 1) if w.dtype.bits == 16 or planner.target.transposes_any_operand else (2,)
    return w.view is not None and any(w.view.fits_descriptor(axis) for axis in axes)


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
    w, w_dims = _grouped_filter(planner.read(node["w"]).to(arithmetic.b), node["w"].dims, window.groups, is_dgrad)
    step: ConvStep
    if _is_depthwise(window):
        x = planner.read(source).to(arithmetic.a)
        if not is_nchw(x, source.dims) and _is_worth_a_copy(planner, node["w"].volume, window):
            copy = temporary(w_dims, arithmetic.accumulator, packed_strides(w_dims, (*range(2, len(w_dims)), 0, 1)))
            planner.store(w, copy)
            w = load(copy)
        step = Depthwise(window, x, w, (source.dims, w_dims, target.dims), arithmetic, planner.target)
    else:
        window = _merged(window) if arithmetic.is_fast and not planner.minimal_workspace else window
        x, merged = _image(planner, source, arithmetic.a, window), w_dims[0] // window.groups
        is_slow = window.c_in >= _FEWEST_CHANNELS and not _loads_fast(planner, w)
        if merged > 1 or (is_slow and _is_worth_a_copy(planner, node["w"].volume, window)):
            copy = _laid_out_filter(planner, w, w_dims, merged)
            w, w_dims = load(copy), copy.dims
        step = ImplicitGemm(window, x, w, (source.dims, w_dims, target.dims), arithmetic, planner.target)
    planner.add(step, step.epilogue)
    planner.define(target, step.epilogue.result(arithmetic.accumulator))


@lowers(conv_wgrad)
def _wgrad(node: Node, planner: Planner) -> None:
    if _is_empty(node, planner):
        return
    window, arithmetic = Window.of(Geometry.of(node)), _arithmetic(node, planner)
    operands = (node["x"], arithmetic.a), (node["dy"], arithmetic.b)
    kind: type[ConvStep]
    if _is_depthwise(window):
        kind, (x, dy) = DepthwiseWgrad, (planner.read(tensor).to(dtype) for tensor, dtype in operands)
    else:
        kind, window = Wgrad, _merged(window) if arithmetic.is_fast else window
        x, dy = (_image(planner, tensor, dtype, window) for tensor, dtype in operands)
    dims = [node[port].dims for port in ("x", "dy", "dw")]
    step = kind(window, x, dy, dims, arithmetic, planner.target)
    planner.add(step, step.epilogue)
    planner.define(node["dw"], step.epilogue.result(arithmetic.accumulator))
