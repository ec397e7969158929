"""Runs PyTorch's cuDNN backend on cudnn-compat: call `install()`. Importing this package imports torch."""

from .sdpa_provider import SdpaOverrides, calls, install, install_sdpa_overrides, served_plan_names

__all__ = ["SdpaOverrides", "calls", "install", "install_sdpa_overrides", "served_plan_names"]
