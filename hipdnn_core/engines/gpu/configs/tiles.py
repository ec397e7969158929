"""The untyped config of the kernels on the matrix units."""

from dataclasses import dataclass

from ..ir.launch import Config


@dataclass(frozen=True)
class Tiles(Config):
    tunable = ("m", "n", "k", "warps", "stages", "splits", "variant")

    m: int = 0
    n: int = 0
    k: int = 0
    splits: int = 1
    variant: str = ""

    def has(self, word: str) -> bool:
        return word in self.variant.split("+")
