"""Lets flash-linear-attention's models run on our linear attention. Importing this module imports torch."""

from ._torch.linear_attention.fla import accelerate_fla, is_accelerated, last_path, restore_fla

__all__ = ["accelerate_fla", "is_accelerated", "last_path", "restore_fla"]
