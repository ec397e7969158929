"""The convolution methods of `pygraph`."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from .. import enums
from ..tensors import NOT_SET, TypeLike, tensor
from .base import OpFamily

_CROSS_CORRELATION = enums.convolution_mode.CROSS_CORRELATION


def _or_one_padding(method: Callable[..., tensor]) -> Callable[..., tensor]:
    """Add NVIDIA's other overload, in which one `padding` stands where `pre_padding` and `post_padding` do."""

    @wraps(method)
    def call(self: OpFamily, *args: Any, **keywords: Any) -> tensor:
        if "padding" in keywords:
            padding = keywords.pop("padding")
            return method(self, *args, pre_padding=padding, post_padding=padding, **keywords)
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
    ) -> tensor:
        """Convolve an image (N, C, ...) with filters (K, C / groups, ...). One `padding` may replace the two."""
        window = _window(pre_padding, post_padding, stride, dilation, convolution_mode)
        return self._add("conv_fprop", name, compute_data_type, x=image, w=weight, **window)["y"]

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
    ) -> tensor:
        """The gradient of a convolution's image; set its dims. One `padding` may replace the two."""
        window = _window(pre_padding, post_padding, stride, dilation, convolution_mode)
        return self._add("conv_dgrad", name, compute_data_type, dy=loss, w=filter, **window)["dx"]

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
    ) -> tensor:
        """The gradient of a convolution's filters; set its dims. One `padding` may replace the two."""
        window = _window(pre_padding, post_padding, stride, dilation, convolution_mode)
        return self._add("conv_wgrad", name, compute_data_type, x=image, dy=loss, **window)["dw"]


def _window(*values: Any) -> dict[str, Any]:
    return dict(zip(("pre_padding", "post_padding", "stride", "dilation", "conv_mode"), values))
