"""Which unit an instruction occupies, and for how many cycles."""

import re
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from .chips import LOADED_BYTES_PER_CYCLE, Chip

_MATRIX = re.compile(r"v_(?:mfma|wmma)\w*?_(\d+)x(\d+)x(\d+)_?(\w+)")
_TRANSCENDENTAL = re.compile(r"v_(exp|log|rcp|rsq|sqrt|sin|cos)_")
_ACCESS = re.compile(r"(ds|buffer|global|flat|scratch)_(?!\w*(inv|wb))")
_UNDER_8_BITS = re.compile(r"(?:cbsz|blgp):[234]")  # the formats of A and B in an f8f6f4 instruction
_FLOAT32_RATE = 32
_WORD = 4


class Unit(StrEnum):
    MATRIX = "matrix"
    VECTOR = "vector"
    LDS = "lds"
    MEMORY = "memory"
    BARRIER = "barrier"
    WAIT = "wait"
    SCALAR = "scalar"


@dataclass(frozen=True)
class Instruction:
    text: str
    unit: Unit
    cycles: float
    multiply_adds: int = 0

    @cached_property
    def name(self) -> str:
        return re.sub(r"_e(32|64)$", "", self.text.split()[0])

    @cached_property
    def needs_matrix_unit(self) -> bool:
        """Packed float32 arithmetic does too."""
        return self.unit is Unit.MATRIX or bool(re.fullmatch(r"v_pk_\w+_f32", self.name))

    @cached_property
    def allowed_in_flight(self) -> dict[Unit, int]:
        """For a wait, how many of the wave's latest accesses may still be unfinished after it."""
        if self.name == "s_waitcnt":
            counts = re.findall(r"(vm|lgkm)cnt\((\d+)\)", self.text)
            return {Unit.MEMORY if counter == "vm" else Unit.LDS: int(count) for counter, count in counts}
        if self.name == "s_wait_loadcnt_dscnt":
            return {Unit.MEMORY: self._operand >> 8, Unit.LDS: self._operand & 0x3F}
        unit = {"s_wait_loadcnt": Unit.MEMORY, "s_wait_dscnt": Unit.LDS}.get(self.name)
        return {unit: self._operand} if unit else {}

    @property
    def _operand(self) -> int:
        return int(self.text.split()[1], 0)


def priced(text: str, chip: Chip, lanes: int) -> Instruction:
    name, *operands = text.split()
    if product := _MATRIX.match(name):
        rows, columns, depth = map(int, product.groups()[:3])
        work = rows * columns * depth
        cycles = work / _matrix_rate(product[4], text, chip)
        # An MFMA takes a cycle for each row at least, so gfx950 runs the older, shallower forms no faster.
        return Instruction(text, Unit.MATRIX, max(cycles, rows) if "mfma" in name else cycles, work)
    if name.startswith("v_"):
        is_slow = _TRANSCENDENTAL.match(name)
        return Instruction(text, Unit.VECTOR, chip.transcendental_cycles if is_slow else chip.issue_cycles)
    if _ACCESS.match(name):
        moved = lanes * _bytes_per_lane(name)
        if name.startswith("ds_"):
            return Instruction(text, Unit.LDS, moved / chip.lds_bytes_per_cycle)
        return Instruction(text, Unit.MEMORY, moved / (LOADED_BYTES_PER_CYCLE * 64 / lanes))
    if name in ("s_barrier", "s_barrier_wait"):
        return Instruction(text, Unit.BARRIER, chip.issue_cycles)
    if name.startswith("s_wait"):
        return Instruction(text, Unit.WAIT, chip.issue_cycles)
    slots = int(operands[0], 0) + 1 if name == "s_nop" else 0 if name == "s_delay_alu" else 1
    return Instruction(text, Unit.SCALAR, slots * chip.issue_cycles)


def _matrix_rate(operand_type: str, text: str, chip: Chip) -> float:
    if operand_type in ("f32", "f64"):
        return _FLOAT32_RATE
    if operand_type == "xf32":
        return chip.matrix_rate / 2
    if operand_type.startswith(("f16", "bf16")) or not chip.doubles_at_8_bits:
        return chip.matrix_rate
    return chip.matrix_rate * (4 if len(_UNDER_8_BITS.findall(text)) == 2 else 2)


def _bytes_per_lane(name: str) -> int:
    """A narrow access costs as much as a word."""
    size = _WORD
    if bits := re.search(r"_b(\d+)", name):
        size = max(int(bits[1]) // 8, _WORD)
    elif words := re.search(r"dwordx(\d)", name):
        size = int(words[1]) * _WORD
    return 2 * size if re.search(r"read2|write2|2addr", name) else size
