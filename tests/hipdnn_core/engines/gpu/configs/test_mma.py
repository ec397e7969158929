import pytest

from hipdnn_core import DataType, find_target
from hipdnn_core.engines.gpu.configs.gemm import GemmTraits, gemm_configs
from hipdnn_core.engines.gpu.configs.mma import Arithmetic, GemmProblem
from hipdnn_core.graph.traced import Trace

BF16 = GemmTraits(
    Arithmetic(DataType.BFLOAT16, DataType.BFLOAT16, DataType.FLOAT),
    promotes=False,
    computes_a=False,
    computes_b=False,
    fits_tma=True,
)

# (M, N, K), and for each (tile m, tile n, splits) the microseconds on an H100, timed as `cudnn-compat bench` does.
H100_TIMES = {
    (128, 6144, 4096): {(64, 128, 1): 30.5, (128, 64, 1): 30.7, (128, 128, 2): 34.7, (128, 256, 3): 37.1},
    (96, 4096, 4096): {(64, 64, 1): 22.0, (64, 128, 2): 24.9, (128, 64, 2): 25.2, (128, 128, 3): 26.5},
    (192, 8192, 3072): {(128, 128, 1): 32.8, (128, 256, 2): 38.0, (256, 64, 1): 44.5, (256, 128, 2): 38.9},
    (256, 4096, 11008): {(128, 128, 2): 52.8, (128, 256, 4): 56.9, (256, 64, 2): 61.7, (128, 128, 1): 64.8},
    (320, 5120, 5120): {(128, 128, 1): 41.4, (128, 256, 2): 44.9, (64, 128, 1): 45.9, (128, 64, 1): 69.8},
    (384, 3072, 2048): {(128, 128, 1): 17.2, (256, 64, 1): 23.7, (128, 256, 3): 22.6, (128, 128, 2): 24.9},
    (704, 4608, 4096): {(128, 256, 1): 47.0, (256, 128, 1): 49.6, (64, 128, 1): 62.2, (128, 128, 1): 50.8},
    (48, 8192, 8192): {(64, 64, 1): 58.4, (64, 128, 2): 63.3, (64, 32, 1): 61.2, (32, 64, 1): 61.6},
    (64, 4096, 14336): {(64, 32, 1): 54.8, (32, 64, 1): 71.6, (64, 64, 2): 55.9, (64, 128, 4): 57.0},
    (256, 256, 65536): {(64, 128, 16): 41.0, (128, 128, 33): 43.9, (64, 64, 8): 41.2},
    (1024, 1024, 16384): {(128, 256, 4): 55.9, (128, 128, 2): 55.9, (256, 64, 2): 70.5, (128, 256, 3): 65.2},
    (512, 2560, 20480): {(128, 256, 3): 84.6, (256, 128, 3): 88.7, (128, 256, 2): 108.8, (128, 128, 3): 88.7},
    (4352, 4096, 8192): {(128, 256, 8): 379.6, (128, 256, 1): 420.8, (128, 256, 2): 392.1, (256, 128, 8): 431.1},
    (1280, 3584, 4096): {(128, 128, 6): 65.3, (128, 256, 6): 66.8, (256, 128, 6): 68.6, (192, 256, 1): 66.0},
    (480, 5248, 4352): {(192, 128, 1): 43.1, (128, 192, 1): 44.7, (128, 256, 1): 50.6, (128, 128, 4): 50.6},
    (448, 5888, 2176): {(128, 192, 1): 28.9, (128, 256, 1): 30.8, (128, 128, 1): 31.8, (256, 128, 1): 31.4},
    (3104, 1792, 1664): {(192, 256, 1): 34.6, (128, 128, 1): 42.7, (192, 128, 1): 37.3, (128, 192, 1): 37.9},
    (976, 1792, 10880): {(128, 128, 1): 62.0, (128, 256, 2): 72.7, (256, 128, 2): 77.2, (192, 256, 3): 77.8},
    (3568, 2688, 3328): {(128, 192, 1): 93.2, (128, 128, 1): 105.1, (128, 256, 3): 107.2, (192, 128, 13): 105.9},
    (768, 3072, 16384): {(128, 128, 11): 121.3, (128, 256, 3): 137.8, (192, 128, 4): 131.0, (128, 192, 4): 142.2},
    (2304, 2304, 2048): {(128, 128, 1): 43.5, (128, 256, 1): 49.3, (128, 256, 4): 47.4},
}


def best(sizes, arch):
    return gemm_configs(GemmProblem(1, *sizes), BF16, find_target(arch))[0]


@pytest.mark.parametrize("sizes", H100_TIMES, ids=str)
def test_the_cost_model_picks_a_config_that_was_among_the_fastest(sizes):
    config, times = best(sizes, "sm_90"), H100_TIMES[sizes]
    tile = (config.n, config.rows) if config.swap_ab else (config.rows, config.n)
    assert times[(*tile, config.splits)] <= 1.03 * min(times.values())


@pytest.mark.parametrize("arch", ["gfx90a", "gfx942", "gfx950"])
def test_cdna_gets_its_largest_tile_for_a_large_gemm_and_fills_the_card_with_few_rows(arch):
    large, skinny = best((16384, 8192, 4096), arch), best((16, 14336, 4096), arch)
    assert (large.m, large.n) == (256, 256)
    assert GemmProblem(1, 16, 14336, 4096).tile_count(skinny) * skinny.splits > find_target(arch).compute_units


@pytest.mark.parametrize("arch", ["gfx942", "sm_90"])
def test_a_replay_for_other_rows_gives_the_config_that_they_would_get(arch):
    replays = []
    for rows in range(1, 20000, 37):
        found = next(filter(None, (replay(rows) for replay in replays)), None)
        if found is None:
            trace = Trace(1)
            config = best((trace.variable(0, rows), 4096, 4096), arch)
            replays.append(trace.replayer((config.rows, config.n, config.splits, config.split_tail, config.pairs)))
            found = replays[-1](rows)
        config = best((rows, 4096, 4096), arch)
        assert found == (config.rows, config.n, config.splits, config.split_tail, config.pairs)
    assert len(replays) <= 20
