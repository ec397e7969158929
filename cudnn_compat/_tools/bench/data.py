"""A workload's buffers, and the check of its results against PyTorch's."""

from typing import Any

import torch

from hipdnn_core import DataType
from hipdnn_core.testing import Mismatch

from .workloads import Declaration, Workload
from .workloads.base import Operand, Tensors

# Both sides round to bf16 on the way. The second bound finds one bad tile, which the first would average away.
_TOLERANCES = {DataType.FP8_E4M3: (6e-2, 0.15), DataType.BFLOAT16: (1.5e-2, 5e-2), DataType.FLOAT: (1e-3, 5e-3)}
_TF32_TOLERANCES = 2e-3, 5e-3
_NOISE_RANGE = 0.5, 1.5
"""Of a result's random part, over the size that it should have."""
_NOISY_BIAS = 0.03


class Data:
    def __init__(self, workload: Workload, device: Any) -> None:
        declaration = workload.declared()
        self._workload, self._device, self._outputs = workload, device, declaration.outputs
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

    def adopt(self, results: Tensors) -> None:
        """Take results that lie elsewhere as the outputs."""
        for name in self._outputs:
            self.tensors[name].copy_(results[name])

    def check(self) -> float:
        """The largest relative error among the outputs. Raises Mismatch if one is wrong or not written in full."""
        self._workload.clear_undefined(self.tensors)
        return max(self._error(name, each.precision or each.dtype) for name, each in self._outputs.items())

    def error_of(self, results: Tensors) -> float:
        """The same for results that lie elsewhere, unchecked."""
        return max(self._errors(name, got)[0] for name, got in results.items())

    def _errors(self, name: str, got: Any) -> tuple[float, float]:
        """Relative to the expected result's norm, and to its largest value."""
        want = self._wanted(name, got)
        difference = got.to(want.dtype) - want
        norm = torch.linalg.vector_norm
        return float(norm(difference) / norm(want)), float(norm(difference, torch.inf) / norm(want, torch.inf))

    def _wanted(self, name: str, got: Any) -> Any:
        want = self._expected[name].detach().reshape(got.shape)
        return want if want.dtype is torch.float64 else want.float()

    def _error(self, name: str, precision: DataType) -> float:
        got, noise = self.tensors[name], self._workload.noise
        error, peak = self._errors(name, got)
        if noise:  # each library has its own dropout mask, so only the mean and the spread can be checked
            want = self._wanted(name, got)
            bias = float((got * want).sum() / want.square().sum()) - 1
            is_right = _NOISE_RANGE[0] < error / noise < _NOISE_RANGE[1] and abs(bias) < _NOISY_BIAS
        else:
            bounds = _TF32_TOLERANCES if self._workload.arithmetic is DataType.FLOAT else _TOLERANCES[precision]
            is_right = error <= bounds[0] and peak <= bounds[1]
        if not is_right:
            raise Mismatch(
                f"{name} differs from PyTorch's by {error:.2g} of its norm and {peak:.2g} of its largest value; "
                f"{int(got.float().isnan().sum())} of {got.numel()} values are NaN or were not written"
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
