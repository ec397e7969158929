"""Putting the route into torch, and taking it out again."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from threading import Lock

import torch

from ..._alias import TORCH_MODES
from .. import private
from ..attention import declare_backward, declare_forward
from ..graphs import plan_names
from . import convolutions, kernels
from .choice import Chooser

_ATTENTION_KERNELS: dict[str, Callable[..., object]] = {
    private.DENSE_FORWARD: kernels.dense_forward,
    private.DENSE_BACKWARD: kernels.backward,
    private.PACKED_FORWARD: kernels.packed_forward,
    private.PACKED_BACKWARD: kernels.backward,
}
_CONVOLUTION_KERNELS: dict[str, Callable[..., object]] = {
    "cudnn_convolution": convolutions.convolution,
    "cudnn_convolution.out": convolutions.convolution_out,
    "cudnn_convolution_transpose": convolutions.convolution_transpose,
    "cudnn_convolution_relu": convolutions.convolution_relu,
    "cudnn_convolution_add_relu": convolutions.convolution_add_relu,
}
_BEHIND_CONV2D = ("cudnn_convolution", "cudnn_convolution.out", "cudnn_convolution_transpose")
"""Where torch has cuDNN, `conv2d` calls these, and that stays torch's."""


class SdpaOverrides:
    """A hold on the route, which stays in place until every hold is removed."""

    def remove(self) -> None:
        """Let go of the route. A second call does nothing."""
        _route.release(self)


class _Route:
    def __init__(self) -> None:
        self.holders: set[SdpaOverrides] = set()
        self.is_preferred = False
        self._chooser: Chooser | None = None
        self._undo = ExitStack()
        self._torch_cache_tag = ""
        self._lock = Lock()
        self._has_warned = False

    def hold(self, holder: SdpaOverrides, prefer: bool | None) -> SdpaOverrides:
        with self._lock:
            if self._chooser is None:
                if missing := private.missing_names():
                    self._warn_of(missing)
                    return holder
                self._chooser = self._install()
                self._set_preference(self._chooser, bool(prefer))
            elif prefer is not None:
                self._set_preference(self._chooser, prefer)
            self.holders.add(holder)
        return holder

    def release(self, holder: SdpaOverrides) -> None:
        with self._lock:
            self.holders.discard(holder)
            if not self.holders:
                self._undo.close()
                self._chooser = None

    def _install(self) -> Chooser:
        # ROCm's device type is "cuda" too. Whether CPU tensors are taken is decided at the first call: asking for GPUs
        # now would start the driver before the program has chosen its devices or forked.
        device_keys = ("CPU", "CUDA") if torch.backends.cuda.is_built() else ("CPU",)
        chooser = Chooser(device_keys)
        with ExitStack() as undo:
            private.replace_kernel(undo, private.SDPA, "CompositeImplicitAutograd", chooser.sdpa, with_keyset=True)
            private.replace_kernel(undo, private.SDPA, private.TRANSFORMS_KEY, chooser.func_sdpa, with_keyset=True)
            for key in device_keys:
                private.replace_kernel(undo, private.CHOICE, key, chooser.choice, with_keyset=True)
                for op, kernel in _ATTENTION_KERNELS.items():
                    private.replace_kernel(undo, op, key, kernel)
            for key in (*device_keys, "Meta"):
                for op, convolve in _CONVOLUTION_KERNELS.items():
                    if not (key == "CUDA" and op in _BEHIND_CONV2D and _is_built_with_cudnn()):
                        private.replace_kernel(undo, op, key, convolve)
            private.replace_function(undo, private.CAN_USE_CUDNN, chooser.can_use)
            private.replace_function(undo, private.JAGGED_SDPA, chooser.jagged_sdpa)
            self._torch_cache_tag = torch.compiler.config.cache_key_tag
            undo.callback(setattr, torch.compiler.config, "cache_key_tag", self._torch_cache_tag)
            undo.callback(chooser.restore_rank)
            self._undo = undo.pop_all()
        return chooser

    def _set_preference(self, chooser: Chooser, prefer: bool) -> None:
        self.is_preferred = prefer
        chooser.rank(first=prefer)
        # The backend is chosen while torch compiles, and its caches on disk would not know that the choice differs.
        torch.compiler.config.cache_key_tag = f"{self._torch_cache_tag}+cudnn-compat{'-preferred' * prefer}"

    def _warn_of(self, missing: list[str]) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"cudnn-compat leaves PyTorch's cuDNN backend as it is, because torch {torch.__version__} lacks "
                f"{', '.join(missing)}. Torch 2.11 and 2.13 are known to work.",
                RuntimeWarning,
                stacklevel=4,
            )


_route = _Route()
_installed = SdpaOverrides()


def install(prefer: bool | None = None) -> SdpaOverrides:
    """Run PyTorch's cuDNN attention backend, and `torch.cudnn_convolution*`, on cudnn-compat from now on.

    `prefer=True` also puts the backend first for calls outside `sdpa_kernel`, as it is on an H100; None keeps the last
    choice. Every call returns the same handle, which need not be kept.
    """
    return _route.hold(_installed, prefer)


def install_sdpa_overrides() -> SdpaOverrides:
    """As `install`, with a handle of its own whose `remove()` undoes it."""
    return _route.hold(SdpaOverrides(), None)


def install_in_mode(mode: str) -> None:
    """What the alias does once torch is imported. The mode is the value of CUDNN_COMPAT_TORCH."""
    if mode not in TORCH_MODES:
        raise ValueError(f"CUDNN_COMPAT_TORCH is {mode!r}, which is none of {', '.join(TORCH_MODES)}")
    if mode in ("on", "prefer") or (mode == "auto" and not has_real_cudnn()):
        install(prefer=mode == "prefer")


def served_plan_names() -> list[str]:
    """The name of the plan of each attention graph in the cache. One graph serves all sizes."""
    return plan_names(declare_forward, declare_backward)


def offer_provider() -> None:
    if register := getattr(torch.nn.attention, "register_flash_attention_impl", None):
        register("CUDNN", register_fn=install_sdpa_overrides)


def has_real_cudnn() -> bool:
    """Counting GPUs does not start the driver."""
    return _is_built_with_cudnn() and torch.cuda.device_count() > 0


def describe() -> str:
    """Whether torch is routed, for `doctor`."""
    if _route.holders:
        return "preferred" if _route.is_preferred else "routed"
    if missing := private.missing_names():
        return f"torch lacks {', '.join(missing)}"
    return "has cuDNN" if has_real_cudnn() else "not routed"


def _is_built_with_cudnn() -> bool:
    """On ROCm, `torch.backends.cudnn` stands for MIOpen, and is available."""
    return torch.version.hip is None and torch.backends.cudnn.is_available()
