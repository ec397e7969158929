"""Configs of attention's kernels. A tile of scores has `m` queries and `n` keys."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal, TypeVar

from ....graph.types import DataType
from ....runtime.targets import Target
from ..ir.launch import Config
from ..ir.scalars import cdiv, power_of_two
from .settings import flag
from .tables import Table

_CACHED_BYTES = 16 << 20
"""Of operands that programs which run together may share, so that they stay in the last-level cache."""
_WAVES_OF_PROGRAMS = 4
"""How many times over the programs of one group of heads should fill the card."""
_FEW_QUERIES = 128
"""Below it, the query heads of one KV head share a tile."""
_DECODE_ROWS = 32
"""Up to here, the forward pass is bound by memory."""
_UNEVEN_DECODE_PROGRAMS = 8
"""For each compute unit, where lengths differ: short programs fill the gaps that long ones leave."""
_LARGE_ROWS = 2048
"""Of queries for each compute unit. From here on, the last wave of large tiles wastes little."""
_UNPINNED: Mapping[str, Any] = {"max_registers": 0, "waves_per_eu": 0, "mfma_size": 0}
_FEW_KEYS = 128
_BLOCKS_WORTH_A_SPLIT = 16
_BIAS_BLOCKS_WORTH_A_SPLIT = 4
_READS_WORTH_A_COPY = 512
_READS_WORTH_A_GATHER = 2048
_MOST_UNPACKED_BYTES = 128 << 20
_MOST_MASK_BYTES = 256 << 20
_WIDEST_DK_AND_DV = 320
"""The most columns of dK and dV together that stay in one program's registers."""


@dataclass(frozen=True)
class AttentionConfig(Config):
    """A tile of scores is m queries by n keys."""

    m: int
    n: int
    _: KW_ONLY
    branchless: bool = flag()
    """No branch lies between a block's GEMMs. Triton's AMD backend gives chained GEMMs one layout only then; otherwise
    the weights cross LDS. The forward pass has a second loop for the masked blocks, and backward masks every block."""
    half_up: bool = flag()
    """Weights are rounded to bfloat16 by an integer addition, for chips that have no instruction for it."""


@dataclass(frozen=True)
class ForwardConfig(AttentionConfig):
    tunable = ("m", "n", "warps", "stages", "splits", "variant")

    splits: int = 1
    """The programs that share the keys of one block of queries, as in flash-decoding."""
    tma: bool = flag(alias="copy")
    pack_gqa: bool = flag(alias="pack")
    """The query heads of one KV head share a tile."""


@dataclass(frozen=True, kw_only=True)
class GradientConfig(AttentionConfig):
    tma: bool = flag(alias="copy")
    reload: bool = flag()
    """The operands of Q K^T and dO V^T are read again for each block, a few columns at a time, instead of kept."""


@dataclass(frozen=True)
class DqConfig(GradientConfig):
    tunable = ("m", "n", "warps", "stages", "variant")


@dataclass(frozen=True)
class DkDvConfig(GradientConfig):
    tunable = ("m", "n", "warps", "stages", "splits", "variant")

    splits: int = 1
    """The programs that share the queries of one block of keys."""
    early_dp: bool = flag(alias="early")
    """The GEMM for dP starts before the softmax."""


@dataclass(frozen=True)
class DbiasConfig(AttentionConfig):
    tunable = ("m", "n", "warps", "splits")

    splits: int = 1


@dataclass(frozen=True)
class StagingConfig(Config):
    n: int = 64


C = TypeVar("C", bound=AttentionConfig)
ByHeadDim = Mapping[int, Sequence[C]]
"""By the largest head_dim served, best first."""
Kind = Literal["plain", "large", "fp8", "score_mod", "dropout", "bias"]
"""What a problem's tiles depend on besides its sizes. `bias` is any tensor that is read for each block of scores."""


@dataclass(frozen=True, kw_only=True)
class AttentionTable(Table):
    forward: ByHeadDim[ForwardConfig]
    dq: ByHeadDim[DqConfig]
    dk_dv: ByHeadDim[DkDvConfig]
    forward_for: Mapping[Kind, ByHeadDim[ForwardConfig]] = field(default_factory=dict)
    """For a kind of problem, what replaces the entry of `forward` that has the same head_dim."""
    decode: Sequence[ForwardConfig] = (ForwardConfig(16, 64), ForwardConfig(16, 64, stages=2))
    """Best first, for up to 16 rows and a head_dim of up to 128."""
    fallback_stages: int = 1
    """Of the small tiles that serve FLOAT and the head_dims that are not listed."""
    decode_programs: int = 1
    """For each compute unit. Where a program has one stage, only other programs can hide its loads' latency."""
    common: Mapping[str, int] = field(default_factory=dict)
    """Settings of every config that does not name them, but for `decode`'s."""
    has_tile_for_few_keys: bool = False
    """Whether a narrow, deeply pipelined tile pays in cross-attention to a short prompt."""

    def completed(self, config: C) -> C:
        unnamed: dict[str, Any] = {name: value for name, value in self.common.items() if not getattr(config, name)}
        return replace(config, **unnamed)


@dataclass(frozen=True)
class AttentionProblem:
    batch: int
    heads: int
    queries: int
    keys: int
    head_dim: int
    head_dim_v: int
    dtype: DataType
    """Of the operands of the matrix units."""
    reads_tensors: bool
    has_dropout: bool
    has_score_mod: bool
    has_fp8_weights: bool
    has_window: bool
    has_lengths: bool
    is_causal: bool
    """Whether the band has a right bound, so that blocks of queries differ in their work."""

    @property
    def widest(self) -> int:
        return max(self.head_dim, self.head_dim_v)

    @property
    def is_plain(self) -> bool:
        """Whether a block of scores needs no registers beyond its own."""
        return not (self.reads_tensors or self.has_dropout or self.has_score_mod)

    def kind(self, target: Target) -> Kind:
        if not self.is_plain:
            return "bias" if self.reads_tensors else "dropout" if self.has_dropout else "score_mod"
        if self.has_fp8_weights:
            return "fp8"
        is_large = self.batch * self.heads * self.queries >= _LARGE_ROWS * target.compute_units
        return "large" if is_large and not self.has_window else "plain"


def forward_configs(problem: AttentionProblem, target: Target, group: int) -> list[ForwardConfig]:
    """`group` query heads share K and V."""
    table = AttentionTable.of(target)
    special = table.forward_for.get(problem.kind(target), {})
    usual = {
        most: [config if problem.is_plain else _within(config, 64, 64) for config in configs]
        for most, configs in table.forward.items()
    }
    listed = _listed({**usual, **special}, ForwardConfig, problem, table)
    pack = group if problem.queries < _FEW_QUERIES else 1
    rows = problem.queries * pack
    is_decode = rows <= _DECODE_ROWS and problem.dtype != DataType.FLOAT and problem.head_dim <= 256
    per_unit = max(table.decode_programs, _UNEVEN_DECODE_PROGRAMS if problem.has_lengths else 1)
    wanted = target.compute_units * (per_unit if is_decode else 1)

    def programs(config: ForwardConfig) -> int:
        return max(problem.batch * problem.heads // pack * cdiv(rows, config.m), 1)

    def splits(config: ForwardConfig) -> int:
        to_fill = (5 * wanted + 2 * programs(config)) // (5 * programs(config))  # rounds up from 0.6
        return max(min(to_fill, problem.keys // (_BLOCKS_WORTH_A_SPLIT * power_of_two(config.m, high=64))), 1)

    if is_decode:
        m = 16 if rows <= 16 else 32
        listed = [replace(config, m=m, n=config.n // (1 if problem.head_dim <= 128 else 2)) for config in table.decode]
    elif problem.keys <= _FEW_KEYS and table.has_tile_for_few_keys and listed[0].m >= 64:
        listed = [ForwardConfig(64, 32 if problem.dtype.bits == 8 else 16, stages=3), *listed]
    elif rows <= 64 or programs(listed[0]) < target.compute_units:
        listed = sorted(listed, key=lambda config: config.m)
    return [replace(config, splits=splits(config), pack_gqa=pack > 1) for config in dict.fromkeys(listed)]


def is_worth_staging(problem: AttentionProblem, group: int, is_packed: bool, is_fp8: bool) -> bool:
    """Whether to copy K or V, which `group` query heads read. A paged or ragged one `is_packed`: its copy has room for
    the longest sequences, and so may be far larger than the operand."""
    bits = problem.batch * problem.heads // group * problem.keys * problem.widest * problem.dtype.bits
    if bits == 0 or 0 in (problem.head_dim, problem.head_dim_v) or (is_packed and bits > 8 * _MOST_UNPACKED_BYTES):
        return False
    return problem.queries * group >= (_READS_WORTH_A_COPY if is_fp8 else _READS_WORTH_A_GATHER)


def saves_dropout_mask(problem: AttentionProblem) -> bool:
    """Whether dQ's kernel leaves the mask for dK and dV's, at a bit a score. A draw costs more than the GEMMs."""
    return 0 < problem.batch * problem.heads * problem.queries * problem.keys <= 8 * _MOST_MASK_BYTES


def dq_configs(problem: AttentionProblem, target: Target) -> list[DqConfig]:
    table = AttentionTable.of(target)
    listed = _listed(table.dq, DqConfig, problem, table)
    return listed if problem.is_plain else [table.completed(_within(listed[0], 64, 32))]


def dk_dv_configs(problem: AttentionProblem, target: Target, group: int) -> list[DkDvConfig]:
    """Each program sums over `group` query heads. With fewer programs than compute units, that sum is split."""
    table = AttentionTable.of(target)
    listed = _listed(table.dk_dv, DkDvConfig, problem, table)

    def splits(config: DkDvConfig) -> int:
        programs = max(problem.batch * problem.heads // group * cdiv(problem.keys, config.n), 1)
        worthwhile = group * problem.queries // (_BLOCKS_WORTH_A_SPLIT * config.m)
        return max(min(2 * target.compute_units // programs, worthwhile), 1)

    # A mask that is read, and not drawn, leaves small heads the registers for more queries.
    is_light = problem.kind(target) == "dropout" and problem.widest <= 64 and saves_dropout_mask(problem)
    listed = listed if problem.is_plain else [table.completed(_within(listed[0], 64 if is_light else 32, 64))]
    return [replace(config, splits=splits(config)) for config in listed]


def fits_dk_and_dv(problem: AttentionProblem) -> bool:
    """Whether one kernel can accumulate both."""
    return problem.head_dim + problem.head_dim_v <= _WIDEST_DK_AND_DV


def dbias_config(problem: AttentionProblem, target: Target) -> DbiasConfig:
    table = AttentionTable.of(target)
    like = table.completed(_within(_listed(table.dq, DqConfig, problem, table)[0], 64, 32))
    return DbiasConfig(like.m, like.n, warps=like.warps, mfma_size=like.mfma_size)


def dbias_splits(tiles: int, blocks: int, target: Target) -> int:
    """For this many tiles of dBias, to each of which this many blocks of scores add."""
    return max(min(2 * target.compute_units // max(tiles, 1), blocks // _BIAS_BLOCKS_WORTH_A_SPLIT), 1)


def heads_in_flight(problem: AttentionProblem, target: Target, heads: int, blocks: int, streamed_rows: int) -> int:
    """The size of the groups in which `heads`, counted over the batch, are scheduled. Each head has `blocks` programs,
    which stream this many rows of two operands.

    Under a causal mask the long blocks must start early, so a group goes block by block, longest first. It fills the
    card several times over, and beyond that it is as large as fits the cache.
    """
    if not problem.is_causal:
        return 1
    bits_per_head = streamed_rows * (problem.head_dim + problem.head_dim_v) * problem.dtype.bits
    to_fit = 8 * _CACHED_BYTES // max(bits_per_head, 1)
    to_fill = _WAVES_OF_PROGRAMS * target.compute_units // max(blocks, 1)
    groups = max(heads // max(max(to_fit, to_fill) // target.xcds, 1), 1)
    return max(cdiv(heads, groups), 1)


def safe_step(step: int, resident_rows: int, computed_widths: Collection[int], target: Target) -> int:
    """How many keys or queries a loop may take at a time, if it keeps computed operands of these widths.

    Such an operand stays in registers. Where the block of scores has its shape, a faulty assembler overwrites it.
    """
    if not target.miscompiles_mma_registers or resident_rows < 64:
        return step
    return next(other for other in (step, max(step // 2, 32), 32, 64, 16) if other not in computed_widths)


def _listed(by_head_dim: ByHeadDim[C], kind: type[C], problem: AttentionProblem, table: AttentionTable) -> list[C]:
    """FLOAT and the largest heads get the smallest tiles."""
    listed = next((configs for most, configs in by_head_dim.items() if problem.widest <= most), None)
    if problem.dtype == DataType.FLOAT or not listed:
        row_bytes = problem.widest * problem.dtype.bits // 8
        side = 32 if row_bytes <= 256 else 16
        listed = [kind(side, side, warps=4 if problem.widest <= 128 else 8, stages=table.fallback_stages)]
    return [table.completed(config) for config in listed]


def _within(config: C, m: int, n: int) -> C:
    warps = config.warps if config.m <= m and config.n <= n else min(config.warps, 4)
    return replace(config, m=min(config.m, m), n=min(config.n, n), warps=warps, **_UNPINNED)
