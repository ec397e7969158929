"""A workload's buffers, and the check of its results against PyTorch's."""

from typing import Any

import torch

from hipdnn_core import DataType
from hipdnn_core.testing import Mismatch

from .workloads import Declaration, Workload
from .workloads.base import Operand

# Both sides round to bf16 on the way. The second bound finds one bad tile, which the first would average away.
_NORM_TOLERANCE = {DataType.BFLOAT16: 1.5e-2, DataType.FLOAT: 1e-3}
_PEAK_TOLERANCE = {DataType.BFLOAT16: 5e-2, DataType.FLOAT: 5e-3}


class Data:
    def __init__(self, workload: Workload, device: Any) -> None:
        declaration = workload.declared()
        self._device, self._outputs = device, declaration.outputs
        torch.manual_seed(0)
        self.tensors = {name: self._input(operand) for name, operand in declaration.inputs.items()}
        self.tensors |= {name: self._empty(operand) for name, operand in self._outputs.items()}
        workload.complete(self.tensors)
        self._expected = workload.expected(self.tensors)

    def pack(self, declaration: Declaration) -> dict[int, Any]:
        """The variant pack. A form of several graphs gets buffers for what passes between them."""
        for name, operand in declaration.operands.items():
            if name not in self.tensors:
                self.tensors[name] = self._empty(operand)
        return {operand.uid: self.tensors[name] for name, operand in declaration.operands.items()}

    def workspace(self, size: int) -> Any:
        return torch.full((max(size, 1),), 0xFF, dtype=torch.uint8, device=self._device)

    def poison(self) -> None:
        for name in self._outputs:
            self.tensors[name].fill_(torch.nan)

    def check(self) -> float:
        """The largest relative error among the outputs. Raises Mismatch if one is wrong or not written in full."""
        return max(self._error(name, operand.dtype) for name, operand in self._outputs.items())

    def _error(self, name: str, dtype: DataType) -> float:
        got = self.tensors[name]
        want = self._expected[name].detach().reshape(got.shape).float()
        difference = got.float() - want
        error, peak = (
            float(torch.linalg.vector_norm(difference, order) / torch.linalg.vector_norm(want, order))
            for order in (2, torch.inf)
        )
        if not (error <= _NORM_TOLERANCE[dtype] and peak <= _PEAK_TOLERANCE[dtype]):
            raise Mismatch(
                f"{name} differs from PyTorch's by {error:.2g} of its norm and {peak:.2g} of its largest value; "
                f"{int(got.isnan().sum())} of {got.numel()} values are NaN or were not written"
            )
        return error

    def _empty(self, operand: Operand) -> Any:
        dtype = getattr(torch, operand.dtype.numpy.name)
        return torch.empty_strided(operand.dims, operand.strides, dtype=dtype, device=self._device)

    def _input(self, operand: Operand) -> Any:
        if operand.value is not None:
            return torch.full(operand.dims, operand.value, dtype=torch.float32, device="cpu")
        tensor = self._empty(operand)
        if operand.dtype.is_integer:
            return tensor.zero_()
        return tensor.copy_(torch.empty_like(tensor, dtype=torch.float32).normal_(std=operand.spread))
