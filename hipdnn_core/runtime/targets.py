"""What the compiler and the tile rules need to know of a GPU. No device is needed to have one of these."""

from dataclasses import dataclass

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
    dies: int = 1
    """Programs are dealt out to this many dies in turn, each with an L2 cache of its own."""
    has_tf32: bool = False
    has_fp8: bool = False
    """Whether the matrix units multiply the OCP fp8 types."""
    has_copy_engine: bool = False
    """Whether tensor descriptors are served by hardware."""

    @property
    def is_amd(self) -> bool:
        return self.arch.startswith("gfx")


TARGETS = {
    target.arch: target
    for target in (
        Target("gfx90a", "cdna", 64, 64 * KIB, 104),
        Target("gfx942", "cdna", 64, 64 * KIB, 304, dies=8, has_tf32=True),
        Target("gfx950", "cdna", 64, 160 * KIB, 256, dies=8, has_fp8=True),
        Target("gfx1100", "rdna", 32, 64 * KIB, 96),
        Target("gfx1201", "rdna", 32, 64 * KIB, 64, has_fp8=True),
        Target("sm_90", "hopper", 32, 227 * KIB, 132, has_tf32=True, has_fp8=True, has_copy_engine=True),
    )
}


def find_target(arch: str) -> Target:
    if arch not in TARGETS:
        raise unsupported(f"unknown GPU target {arch!r}; the known ones are {', '.join(TARGETS)}")
    return TARGETS[arch]
