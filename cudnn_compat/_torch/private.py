"""Every private name of PyTorch that we lean on. Tested with torch 2.11 and 2.13."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, reduce
from operator import or_
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

# The operators of `aten` that the route replaces.
SDPA = "scaled_dot_product_attention"
CHOICE = "_fused_sdp_choice"
DENSE_FORWARD = "_scaled_dot_product_cudnn_attention"
DENSE_BACKWARD = "_scaled_dot_product_cudnn_attention_backward"
PACKED_FORWARD = "_cudnn_attention_forward"
PACKED_BACKWARD = "_cudnn_attention_backward"

TRANSFORMS_KEY = "FuncTorchDynamicLayerFrontMode"
"""The dispatch key at which `torch.vmap` and `torch.func.grad` first see a call."""

# The functions that it replaces.
CAN_USE_CUDNN = "torch._C:_can_use_cudnn_attention"
JAGGED_SDPA = "torch.nested._internal.ops:jagged_scaled_dot_product_attention"

_BACKEND_FLAGS = {
    "MATH": "torch._C:_get_math_sdp_enabled",
    "FLASH_ATTENTION": "torch._C:_get_flash_sdp_enabled",
    "EFFICIENT_ATTENTION": "torch._C:_get_mem_efficient_sdp_enabled",
    "CUDNN_ATTENTION": "torch._C:_get_cudnn_sdp_enabled",
    "OVERRIDEABLE": "torch._C:_get_overrideable_sdp_enabled",
}
_NEEDED = (
    *(f"torch:ops.aten.{op}" for op in (CHOICE, DENSE_FORWARD, DENSE_BACKWARD, PACKED_FORWARD, PACKED_BACKWARD)),
    f"torch:ops.aten.{SDPA}.default._dispatch_cache",
    CAN_USE_CUDNN,
    JAGGED_SDPA,
    *_BACKEND_FLAGS.values(),
    "torch._C:_get_sdp_priority_order",
    "torch._C:_set_sdp_priority_order",
    "torch._C:_are_functorch_transforms_active",
    "torch._C:_functorch.get_interpreter_stack",
    "torch._C:_dynamo.eval_frame.set_code_exec_strategy",
    "torch._C:_dynamo.eval_frame._FrameAction.SKIP",
    "torch._C:_dynamo.eval_frame._FrameExecStrategy",
    "torch.autograd.forward_ad:_current_level",
    "torch.autograd:_profiler_enabled",
    "torch:DispatchKeySet.raw_repr",
    "torch.library:get_kernel",
    "torch.library:Library._destroy",
    "torch.compiler.config:cache_key_tag",
    "torch.nested._internal.nested_tensor:nested_view_from_values_offsets_lengths",
    "torch.nested._internal.nested_tensor:NestedTensor._get_max_seqlen",
    "torch.nested._internal.nested_tensor:NestedTensor._maybe_max_seqlen",
    "torch.nested._internal.nested_tensor:NestedTensor._maybe_min_seqlen",
)


def missing_names() -> list[str]:
    """Those that the route needs and this torch lacks."""
    missing = []
    for name in _NEEDED:
        try:
            resolve_name(name)
        except (ImportError, AttributeError):
            missing.append(name.replace(":", "."))
    return missing


def current_stream(ordinal: int) -> int:
    """The address of torch's current stream on a GPU. The public way takes several microseconds."""
    return torch._C._cuda_getCurrentRawStream(ordinal)


def is_unwatched(keys: Any) -> bool:
    """Whether a call with these dispatch keys is of plain tensors, and no mode, tracer or profiler looks for it."""
    return not (keys.raw_repr() & ~_plain_keys() or torch.autograd._profiler_enabled())


@cache
def _plain_keys() -> int:
    names = "CPU", "CUDA", "AutogradCPU", "AutogradCUDA", "ADInplaceOrView", "BackendSelect"
    return reduce(or_, (torch.DispatchKeySet(getattr(torch.DispatchKey, name)).raw_repr() for name in names))


def is_transforming() -> bool:
    """Whether this runs inside `torch.vmap`, `torch.func.grad` or their kin."""
    return torch._C._are_functorch_transforms_active()


def is_functionalizing() -> bool:
    """Whether one of those is `torch.func.functionalize`, which takes no `autograd.Function`."""
    return any(layer.key().name == "Functionalize" for layer in torch._C._functorch.get_interpreter_stack() or ())


def is_in_forward_ad() -> bool:
    return forward_ad._current_level >= 0


def backend_flags() -> dict[int, Callable[[], bool]]:
    """For each attention backend's number, the function that says whether it is enabled."""
    return {int(getattr(torch.nn.attention.SDPBackend, name)): resolve_name(f) for name, f in _BACKEND_FLAGS.items()}


def priority_order() -> list[int]:
    return torch._C._get_sdp_priority_order()


def set_priority_order(order: list[int]) -> None:
    torch._C._set_sdp_priority_order(order)


def aten_op(name: str) -> Any:
    name, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, name), overload or "default")


def replace_kernel(undo: ExitStack, op: str, key: str, kernel: Callable[..., Any], with_keyset: bool = False) -> None:
    """Replace an `aten` operator's kernel for one dispatch key, until `undo` is closed."""
    _hide_from_dynamo(kernel)
    library = torch.library.Library("aten", "IMPL")
    forget = aten_op(op)._dispatch_cache.clear  # a stale entry loses gradients when compiling
    undo.callback(forget)
    undo.callback(library._destroy)
    with warnings.catch_warnings(action="ignore"):  # torch warns of an overridden kernel
        library.impl(op, kernel, key, with_keyset=with_keyset, allow_override=True)
    forget()


def replace_function(undo: ExitStack, name: str, function: Callable[..., Any]) -> None:
    _hide_from_dynamo(function)
    module, _, attribute = name.partition(":")
    undo.callback(setattr, resolve_name(module), attribute, resolve_name(name))
    setattr(resolve_name(module), attribute, function)


def _hide_from_dynamo(function: Callable[..., Any]) -> None:
    """Where `torch.compile` gives up on a frame, it goes on to trace what that calls, which would be all of our code.

    `torch.compiler.disable` would import dynamo, which takes seconds, and slow each call.
    """
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


def ragged_axis(jagged: Tensor) -> int:
    return jagged._ragged_idx


def longest_length(jagged: Tensor, may_wait: bool) -> int | None:
    """The longest sequence's length. Unless the tensor has it on the host, finding it waits for the GPU."""
    return jagged._get_max_seqlen() if may_wait else jagged._maybe_max_seqlen


def jagged_like(packed: Tensor, jagged: Tensor) -> Tensor:
    """Cut the rows of `packed` into the sequences of `jagged`. The public function refuses to be traced."""
    view = resolve_name("torch.nested._internal.nested_tensor:nested_view_from_values_offsets_lengths")
    known = {"min_seqlen": jagged._maybe_min_seqlen, "max_seqlen": jagged._maybe_max_seqlen}
    return view(packed, jagged.offsets(), jagged.lengths(), **known)
