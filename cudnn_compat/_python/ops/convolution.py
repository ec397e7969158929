"""The convolution methods of `pygraph`."""

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any

from .. import enums
from ..tensors import NOT_SET, TypeLike, tensor
from .base import OpFamily, OutDims

_CROSS_CORRELATION = enums.convolution_mode.CROSS_CORRELATION
_ORDER_1_35 = "padding", "pre_padding", "post_padding", "stride", "dilation", "convolution_mode"


def _lists_all_paddings(args: Sequence[Any]) -> bool:
    """1.35 has positions for the one padding and for the two, so its callers pass None for either."""
    return any(padding is None for padding in args[2:5])


def _or_one_padding(method: Callable[..., tensor]) -> Callable[..., tensor]:
    """Add NVIDIA's other overload, in which one `padding` stands where `pre_padding` and `post_padding` do."""

    @wraps(method)
    def call(self: OpFamily, *args: Any, **keywords: Any) -> tensor:
        if _lists_all_paddings(args):
            keywords = {key: value for key, value in zip(_ORDER_1_35, args[2:]) if value is not None} | keywords
            args = args[:2]
        if "padding" in keywords:
            padding = keywords.pop("padding")
            both = {} if padding is None else {"pre_padding": padding, "post_padding": padding}
            return method(self, *args, **both, **keywords)
        lists = [arg for arg in args[2:6] if not isinstance(arg, enums.convolution_mode)]
        if lists and len(lists) + len(keywords.keys() & {"stride", "dilation"}) < 4 and "post_padding" not in keywords:
            args = (*args[:3], *args[2:])
        return method(self, *args, **keywords)

    return call


class ConvolutionOps(OpFamily):
    @_or_one_padding
    def conv_fprop(
        self,
        image: tensor,
        weight: tensor,
        pre_padding: Sequence[int] = (),
        post_padding: Sequence[int] = (),
        stride: Sequence[int] = (),
        dilation: Sequence[int] = (),
        convolution_mode: enums.convolution_mode = _CROSS_CORRELATION,
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
        *,
        out_dims: OutDims = None,
    ) -> tensor:
        """Convolve an image (N, C, ...) with filters (K, C / groups, ...). One `padding` may replace the two."""
        window = _window(pre_padding, post_padding, stride, dilation, convolution_mode)
        return self._add("conv_fprop", name, compute_data_type, out_dims=out_dims, x=image, w=weight, **window)["y"]

    @_or_one_padding
    def conv_dgrad(
        self,
        loss: tensor,
        filter: tensor,
        pre_padding: Sequence[int] = (),
        post_padding: Sequence[int] = (),
        stride: Sequence[int] = (),
        dilation: Sequence[int] = (),
        convolution_mode: enums.convolution_mode = _CROSS_CORRELATION,
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
        *,
        out_dims: OutDims = None,
    ) -> tensor:
        """The gradient of a convolution's image. One `padding` may replace the two.

        Unless they are set, its dims are those of the smallest image of one group that gives the loss's.
        """
        window = _window(pre_padding, post_padding, stride, dilation, convolution_mode)
        dx = self._add("conv_dgrad", name, compute_data_type, out_dims=out_dims, dy=loss, w=filter, **window)["dx"]
        node = self._program.model.nodes[-1]
        return dx.set_dim(dx.dims or _smallest_image(node["dy"].get_dim(), node["w"].get_dim(), node.options))

    @_or_one_padding
    def conv_wgrad(
        self,
        image: tensor,
        loss: tensor,
        pre_padding: Sequence[int] = (),
        post_padding: Sequence[int] = (),
        stride: Sequence[int] = (),
        dilation: Sequence[int] = (),
        convolution_mode: enums.convolution_mode = _CROSS_CORRELATION,
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
        *,
        out_dims: OutDims = None,
    ) -> tensor:
        """The gradient of a convolution's filters; set its dims. One `padding` may replace the two."""
        window = _window(pre_padding, post_padding, stride, dilation, convolution_mode)
        return self._add("conv_wgrad", name, compute_data_type, out_dims=out_dims, x=image, dy=loss, **window)["dw"]


def _window(*values: Any) -> dict[str, Any]:
    return dict(zip(("pre_padding", "post_padding", "stride", "dilation", "conv_mode"), values))


def _smallest_image(loss: Sequence[int], filters: Sequence[int], window: Mapping[str, Any]) -> list[int]:
    """No dims if the ranks disagree, which validation then reports."""
    steps = [window[key] for key in ("pre_padding", "post_padding", "stride", "dilation") if key in window]
    if len(loss) < 3 or [len(each) for each in (*steps, filters[2:])] != [len(loss) - 2] * 5:
        return []
    sizes = [
        (size - 1) * stride + (taps - 1) * dilation + 1 - before - after
        for size, taps, before, after, stride, dilation in zip(loss[2:], filters[2:], *steps)
    ]
    return [loss[0], filters[1], *sizes]
