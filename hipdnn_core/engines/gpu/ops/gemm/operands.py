"""The form in which a GEMM's operands reach the matrix units: as they lie, staged, or computed in the main loop."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from .....graph.tensor import TensorAttributes
from .....graph.types import DataType
from .....runtime.targets import Target
from ...codegen.accessors import Space
from ...configs.mma import Arithmetic
from ...fusion.planner import Planner
from ...ir.expressions import Epilogue, Expr, Load, load
from ...ir.launch import Record
from ...ir.views import View, temporary
from .narrow import FNUZ_GAIN, MX_BLOCK, MX_FORMATS, as_fnuz_codes, as_mx, block_scales, decoded, packed_bytes
from .staging import WORTH_A_COPY, padded_strides

_RECORD = "gemm.kernels.operands.Operand"
_SMALLEST_STAGED = 2**16
"""In elements. A smaller operand is not worth a launch."""
_CACHE_LINE = 128


class Input(NamedTuple):
    tensor: TensorAttributes
    k_axis: int
    """-1 or -2."""
    uses: int
    """The multiplications that each element takes part in."""


@dataclass(frozen=True)
class Operand:
    value: Expr
    k_axis: int

    @property
    def view(self) -> View | None:
        """Its memory, if the matrix units take it as it lies there."""
        return self.value.view

    @property
    def is_computed(self) -> bool:
        return self.value.view is None

    @property
    def may_run_along_k(self) -> bool:
        """False if no load is contiguous along K, so that its factors do not matter to the code."""
        return self.view is None or len(self.view.dims) < 2 or self.view.strides[self.k_axis] == 1

    def left_record(self, space: Space, target: Target, in_whole_steps: bool = True) -> Record:
        """`record`, for the operand that reaches the matrix units through registers if it is computed."""
        record = self.record(space, in_whole_steps)
        waits = self.is_computed and target.miscompiles_mma_registers
        return replace(record, fields=record.fields | {"WAITS": True}) if waits else record

    def record(self, space: Space, in_whole_steps: bool = True) -> Record:
        """For a space of (matrix, row, k). Bulk loads need every step to start at a multiple of its length."""
        # A reader's mask keeps the FNUZ conversion ahead of the copy to shared memory, where each wave would repeat it.
        if not self.is_computed or self.value.dtype == DataType.UINT8:
            return Record(_RECORD, {"read": space.reader(self.value, native=True)})
        k, tiles = space.sizes[-1], Epilogue(())
        codes_tile, scales_tile = tiles.result(DataType.INT32), tiles.result(DataType.FLOAT)
        fields: dict[str, object] = {}
        in_bulk: dict[Expr, Expr] = {}
        for each in self.value.subexpressions if in_whole_steps else ():
            if "codes" not in fields and (codes := packed_bytes(each, self.k_axis, k)):
                fields["codes"] = space.reader(codes)
                in_bulk[each] = decoded(codes_tile, each.dtype)
            elif "scales" not in fields and (scales := block_scales(each, self.k_axis)):
                fields |= {"scales": space.reader(scales.values), "BLOCK": scales.block}
                in_bulk[each] = replace(scales_tile, dtype=each.dtype)
        return Record(_RECORD, {"compute": space.mapper(tiles, self.value.substituted(in_bulk)), **fields})


@dataclass(frozen=True)
class MxOperand(Operand):
    """`value` is its codes."""

    scales: Expr
    dtype: DataType

    @property
    def view(self) -> None:
        return None

    def record(self, space: Space, in_whole_steps: bool = True) -> Record:
        assert in_whole_steps
        formats = {"PACKING": 8 // self.dtype.bits, "BLOCK": MX_BLOCK, "MX_FORMAT": MX_FORMATS[self.dtype]}
        return Record(_RECORD, {"codes": space.reader(self.value), "scales": space.reader(self.scales), **formats})


class Operands(NamedTuple):
    a: Operand
    b: Operand
    arithmetic: Arithmetic
    gain: float = 1.0

    def product(self, accumulator: Expr) -> Expr:
        return accumulator if self.gain == 1 else accumulator * self.gain


def mma_operands(
    planner: Planner, inputs: Sequence[Input], accumulator: DataType, in_whole_steps: bool = True
) -> Operands:
    """A and B in the fastest form that changes no product."""
    values = [planner.read(each.tensor) for each in inputs]
    if accumulator == DataType.FLOAT:
        mx = _as_mx(planner, inputs, values) if in_whole_steps else None
        if narrow := mx or _as_fnuz(planner, inputs, values):
            return narrow
    arithmetic = Arithmetic.of(values[0], values[1], accumulator, planner.target, planner.tf32)
    return converted_operands(planner, inputs, arithmetic)


def converted_operands(planner: Planner, inputs: Sequence[Input], arithmetic: Arithmetic) -> Operands:
    a, b = (_converted(planner, each, dtype) for each, dtype in zip(inputs, (arithmetic.a, arithmetic.b)))
    return Operands(a, b, arithmetic)


def _as_mx(planner: Planner, inputs: Sequence[Input], values: Sequence[Expr]) -> Operands | None:
    if not planner.target.has_scaled_mma:
        return None
    operands = []
    for (tensor, k_axis, _), value in zip(inputs, values):
        if not (mx := as_mx(value, k_axis, tensor.dims[k_axis])):
            return None
        operands.append(MxOperand(mx.codes, k_axis, mx.scales, mx.dtype))
    a, b = operands
    return Operands(a, b, Arithmetic(a.dtype, b.dtype, DataType.FLOAT, "mx"))


def _as_fnuz(planner: Planner, inputs: Sequence[Input], values: Sequence[Expr]) -> Operands | None:
    """E4M3 for matrix units that have only the FNUZ types. E5M2 cannot follow, since it would lose its infinities."""
    loads = [value.narrowest for value in values]
    e4m3 = [each for each in loads if isinstance(each, Load) and each.view and each.dtype == DataType.FP8_E4M3]
    if planner.target.has_fp8 or not planner.target.has_fnuz_fp8 or len(e4m3) < len(loads):
        return None
    fnuz, operands = DataType.FP8_E4M3_FNUZ, []
    for each, value in zip(inputs, e4m3):
        codes, dims = as_fnuz_codes(value), each.tensor.dims
        if _is_worth_staging(planner, each):
            staged = temporary(dims, DataType.UINT8, padded_strides(dims, len(dims) + each.k_axis, fnuz, _CACHE_LINE))
            planner.store(codes, staged)
            codes = load(replace(staged, dtype=fnuz))
        operands.append(Operand(codes, each.k_axis))
    a, b = operands
    return Operands(a, b, Arithmetic(fnuz, fnuz, DataType.FLOAT), FNUZ_GAIN)


def _is_worth_staging(planner: Planner, of: Input) -> bool:
    return not planner.minimal_workspace and of.uses > WORTH_A_COPY and of.tensor.volume >= _SMALLEST_STAGED


def _converted(planner: Planner, of: Input, dtype: DataType) -> Operand:
    tensor, rank = of.tensor, len(of.tensor.dims)
    if not _is_worth_staging(planner, of):
        return Operand(planner.read(tensor).to(dtype), of.k_axis)
    k_axis = rank + of.k_axis
    may_be_contiguous = [rank - 1, rank - 2] if dtype.bits == 16 or planner.target.transposes_any_operand else [k_axis]
    contiguous = next((axis for axis in may_be_contiguous if tensor.strides[axis] == 1), k_axis)

    def fits(view: View) -> bool:
        return any(view.fits_descriptor(axis) for axis in may_be_contiguous)

    view = planner.view(tensor, dtype, fits, padded_strides(tensor.dims, contiguous, dtype, _CACHE_LINE))
    return Operand(load(view), of.k_axis)
