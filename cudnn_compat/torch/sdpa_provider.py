"""Importing this offers the provider "CUDNN" to `torch.nn.attention.activate_flash_attention_impl`."""

from .._torch.attention import calls
from .._torch.route.installation import (
    SdpaOverrides,
    install,
    install_sdpa_overrides,
    offer_provider,
    served_plan_names,
)

__all__ = ["SdpaOverrides", "calls", "install", "install_sdpa_overrides", "served_plan_names"]

offer_provider()
