"""What the compiler and the tile rules need to know of a GPU. No device is needed to have one of these."""

import re
import warnings
from dataclasses import dataclass, replace
from functools import cache

from ..graph.errors import unsupported

KIB = 1024


@dataclass(frozen=True)
class Target:
    arch: str
    family: str
    """Whose tile rules apply: cdna, rdna, hopper, or generic for small tiles that fit anywhere."""
    wave_size: int
    shared_memory: int
    """Bytes of LDS or shared memory that one program may use."""
    compute_units: int
    """As the driver counts them: on RDNA, a pair of compute units is one."""
    dies: int = 1
    """XCDs: programs are dealt out to them in turn, and each has an L2 cache of its own."""
    has_tf32: bool = False
    has_fp8: bool = False
    """Whether the matrix units multiply the OCP fp8 types."""
    has_copy_engine: bool = False
    """TMA: whether tensor descriptors are served by hardware."""
    has_fnuz_fp8: bool = False
    """Whether the matrix units multiply the FNUZ fp8 types."""

    @property
    def is_amd(self) -> bool:
        return self.arch.startswith("gfx")

    # Capabilities. Outside `gpu/configs` and `gpu/backend`, code asks for these and never for a vendor.

    @property
    def xcds(self) -> int:
        return self.dies

    @property
    def has_tma(self) -> bool:
        return self.has_copy_engine

    @property
    def has_buffer_ops(self) -> bool:
        """Whether loads and stores are cheaper with a base and a 32-bit offset."""
        return self.is_amd

    @property
    def has_float32_mma(self) -> bool:
        """Whether float32 operands need no detour through TF32 halves to be fast."""
        return self.is_amd or not self.has_tf32

    @property
    def transposes_any_operand(self) -> bool:
        """False where the matrix units need K to be contiguous in operands that are not 16 bits wide."""
        return self.is_amd

    @property
    def has_scaled_mma(self) -> bool:
        """Whether the matrix units take MXFP4 and MXFP8 with their scales."""
        return self.arch == "gfx950"

    @property
    def mixes_fp8_types(self) -> bool:
        """Whether one matrix instruction takes an E4M3 and an E5M2 operand."""
        return self.family != "rdna"

    @property
    def truncates_fp8_sums(self) -> bool:
        """Whether the matrix units accumulate fp8 in fewer than 32 bits."""
        return not self.is_amd

    @property
    def converts_fp8(self) -> bool:
        """Whether Triton converts the OCP fp8 types with one instruction that rounds and saturates as we do."""
        return self.has_fp8 and not self.is_amd

    @property
    def has_tanh_instruction(self) -> bool:
        return not self.is_amd and self.has_tf32

    @property
    def has_fp8_attention(self) -> bool:
        """Whether attention's forward pass is worth running on the fp8 matrix units."""
        return self.family == "hopper"

    @property
    def miscompiles_mma_registers(self) -> bool:
        """Whether the assembler has the faults of ptxas 12.8 around wgmma's registers: see docs/kernels.md."""
        return self.family == "hopper"

    def sized(self, compute_units: int, shared_memory: int) -> "Target":
        """A particular card, or a partition of one, which may have fewer dies than the largest of its kind."""
        dies = max(round(self.dies * compute_units / self.compute_units), 1) if self.dies > 1 else 1
        return replace(self, compute_units=compute_units, shared_memory=shared_memory, dies=dies)


# The AMD rows are borrowed from published specifications; only sm_90 was read from a card.
TARGETS = {
    target.arch: target
    for target in (
        Target("gfx90a", "cdna", 64, 64 * KIB, 104),
        Target("gfx942", "cdna", 64, 64 * KIB, 304, dies=8, has_tf32=True, has_fnuz_fp8=True),
        Target("gfx950", "cdna", 64, 160 * KIB, 256, dies=8, has_fp8=True),
        Target("gfx1100", "rdna", 32, 64 * KIB, 48),
        Target("gfx1201", "rdna", 32, 64 * KIB, 32, has_fp8=True),
        Target("sm_90", "hopper", 32, 227 * KIB, 132, has_tf32=True, has_fp8=True, has_copy_engine=True),
    )
}

_SIBLINGS = {r"gfx11[05][0-3]": "gfx1100", r"gfx120[01]": "gfx1201"}
"""Chips with the instruction set of a listed target."""


def find_target(arch: str) -> Target:
    """A listed target, a sibling with its family's rules, or any other GPU with small tiles and one warning."""
    arch = arch.partition(":")[0]  # ROCm's tools print features after the name, as in gfx942:sramecc+:xnack-
    arch = re.sub(r"^sm(?=[0-9])", "sm_", arch)  # as Triton spells it
    if arch in TARGETS:
        return TARGETS[arch]
    for pattern, listed in _SIBLINGS.items():
        if re.fullmatch(pattern, arch):
            return replace(TARGETS[listed], arch=arch)
    return _unlisted(arch)


@cache
def _unlisted(arch: str) -> Target:
    if re.fullmatch(r"gfx(9|1[0-9])[0-9][0-9a-f]", arch):
        target = Target(arch, "generic", 64 if arch.startswith("gfx9") else 32, 64 * KIB, 32)
    elif re.fullmatch(r"sm_([7-9]|1[0-9])[0-9]", arch):
        capability = int(arch.removeprefix("sm_"))
        target = Target(arch, "generic", 32, 64 * KIB, 32, has_tf32=capability >= 80, has_fp8=capability >= 89)
    else:
        raise unsupported(f"{arch!r} is not a GPU target; those with tile rules are {', '.join(TARGETS)}")
    warnings.warn(
        f"there are no tile rules for {arch}, so its kernels use small tiles and may be slow. "
        "Check the results with `cudnn-compat verify`",
        RuntimeWarning,
        stacklevel=3,
    )
    return target
