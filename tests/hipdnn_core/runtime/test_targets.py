import warnings
from dataclasses import replace

import pytest

from hipdnn_core import TARGETS, GraphError, find_target


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("arch", "listed"), [("gfx1101", "gfx1100"), ("gfx1151", "gfx1100"), ("gfx1200", "gfx1201")])
def test_a_sibling_takes_its_familys_rules(arch, listed):
    assert find_target(arch) == replace(TARGETS[listed], arch=arch)


def test_features_after_the_name_are_dropped():
    assert find_target("gfx942:sramecc+:xnack-") is TARGETS["gfx942"]


@pytest.mark.parametrize(
    ("arch", "wave_size", "has_tf32", "has_fp8"),
    [
        ("gfx906", 64, False, False),
        ("gfx1035", 32, False, False),
        ("sm_87", 32, True, False),
        ("sm_121", 32, True, True),
    ],
)
def test_an_unlisted_target_gets_small_tiles_and_one_warning(arch, wave_size, has_tf32, has_fp8):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        target, _ = find_target(arch), find_target(arch)
    assert [arch in str(warning.message) for warning in caught] == [True]
    assert (target.family, target.wave_size, target.has_tf32, target.has_fp8) == (
        "generic",
        wave_size,
        has_tf32,
        has_fp8,
    )
    assert not target.has_copy_engine


@pytest.mark.parametrize("name", ["", "mi300", "gfx", "gfx94", "GFX942", "gfx942\n", "sm_9", "sm_90; ls"])
def test_what_is_no_target_is_refused(name):
    with pytest.raises(GraphError, match=r"is not a GPU target.*gfx942"):
        find_target(name)


@pytest.mark.parametrize(("arch", "units", "dies"), [("gfx942", 228, 6), ("gfx942", 38, 1), ("gfx90a", 208, 1)])
def test_dies_follow_the_size_of_the_card(arch, units, dies):
    assert TARGETS[arch].sized(units, 65536).dies == dies
