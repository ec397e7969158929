"""Every public name, argument order, default, enum number and flag of release 0.1.0 is still there."""

import json
import pkgutil
from pathlib import Path

import pytest

from tests.released_api import command_flags, parameters

LINES = [json.loads(line) for line in Path(__file__).with_name("released_api_0_1_0.jsonl").read_text().splitlines()]
NAMES = {line["name"]: line for line in LINES if "name" in line}
NEW_DEFAULTS = {("causal_conv1d", "activation")}
"""cudnn-frontend 1.35 spells "no activation" as None. It means what the released default meant."""


def split(listed):
    """The names by which a call may give each position (None: by no name), and the default of each name."""
    words = listed.split()
    unnamed = words.index("/") if "/" in words else 0
    words = [word for word in words if word != "/"]
    end = next((place for place, word in enumerate(words) if word.startswith("*")), len(words))
    names = [word.partition("=")[0] for word in words]
    defaults = {name: word.partition("=")[2] if "=" in word else None for name, word in zip(names, words)}
    return [None] * unnamed + names[unnamed:end], defaults


def breaks(name, released, now):
    """The ways in which a call that suited the released parameters would not suit those of now."""
    (old_order, old), (new_order, new) = split(released), split(now or "")
    took_any_count = any(word.startswith("*") and word[1:2].isalpha() for word in old)
    if len(new_order) < len(old_order) or any(
        was not in (None, "self", then) for was, then in zip(old_order, new_order)
    ):
        yield f"{name}: the order was ({released}), and is ({now})"
    for keyword, default in old.items():
        if default is not None and new.get(keyword) != default and (name, keyword) not in NEW_DEFAULTS:
            yield f"{name}: {keyword} had the default {default}, and has {new.get(keyword)}"
    added = [keyword for keyword in list(new)[len(old_order) :] if keyword not in old and keyword[0] != "*"]
    if not took_any_count and (required := [keyword for keyword in added if new[keyword] is None]):
        yield f"{name}: {required} are now required"


@pytest.mark.parametrize("module", sorted({name.partition(":")[0] for name in NAMES}))
def test_a_released_module_keeps_its_names_and_their_parameters(module):
    found = []
    for path in (path for path in NAMES if path.startswith(f"{module}:")):
        released, value = NAMES[NAMES[path].get("same_as", path)], pkgutil.resolve_name(path)
        if "numbers" in released:
            assert {name: value[name].value for name in released["numbers"]} == released["numbers"], path
        if released.get("parameters"):
            found += breaks(path.partition(":")[2], released["parameters"], parameters(value))
        for listed, names in released.get("members", {}).items():
            for name in names.split():
                member = getattr(value, name)
                found += [] if listed == "-" else breaks(f"{path}.{name}", listed, parameters(member))
    assert found == []


def test_the_commands_keep_their_flags():
    flags = command_flags()
    lost = [
        (line["command"], flag)
        for line in LINES
        for flag in line.get("flags", ())
        if flag not in flags[line["command"]]
    ]
    assert lost == []


@pytest.mark.parametrize("now", ["b a c=1", "a b c=2", "a b c", "a b * c=1", "a b c=1 d", "a b"])
def test_the_comparison_notices_a_break(now):
    assert list(breaks("f", "a b c=1", now))
    assert not list(breaks("f", "a b c=1", "a b c=1 d=2 * e=3"))
