"""Conversions between torch dtypes and `cudnn.data_type`. Callers use the names with an underscore too."""

import importlib.util
from contextlib import suppress
from functools import cache
from typing import Any

from ._python.enums import data_type
from ._python.tensors import core_type


@cache
def is_torch_available() -> bool:
    return importlib.util.find_spec("torch") is not None


def torch_to_cudnn_data_type(torch_data_type: Any) -> data_type | None:
    """The type for a torch dtype; None for anything else, and for a dtype that has none."""
    return _torch_types().get(torch_data_type) if type(torch_data_type).__module__ == "torch" else None


_torch_to_cudnn_data_type = torch_to_cudnn_data_type


def _cudnn_to_torch_data_type(cudnn_data_type: data_type) -> Any:
    """The torch dtype for a type, or None where there is none."""
    return next((dtype for dtype, ours in _torch_types().items() if ours is cudnn_data_type), None)


def _library_type(input_type: Any) -> data_type:
    """The type for a `cudnn.data_type`, a torch dtype or a NumPy dtype."""
    return data_type[core_type(input_type).name]


@cache
def _torch_types() -> dict[Any, data_type]:
    if not is_torch_available():
        return {}
    import torch

    types = {}
    for dtype in vars(torch).values():
        if isinstance(dtype, torch.dtype):
            with suppress(TypeError):
                types[dtype] = _library_type(dtype)
    return types
