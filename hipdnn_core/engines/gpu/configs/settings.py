"""How knobs change a config, how it shrinks to fit shared memory, and how `explain` shows it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import MISSING, Field, field, fields, replace
from typing import Any, TypeVar

from ....graph.errors import invalid
from ...knobs import KnobValue
from ..ir.launch import Config

C = TypeVar("C", bound=Config)

KNOB_FIELDS = {
    "tile_m": "m",
    "tile_n": "n",
    "tile_k": "k",
    "warps": "warps",
    "stages": "stages",
    "splits": "splits",
    "variant": "variant",
    "waves_per_eu": "waves_per_eu",
    "mfma_size": "mfma_size",
}
_ALWAYS_TUNABLE = ("waves_per_eu", "mfma_size")
_NO_FLAGS = "plain"
_SMALLEST_TILE = 16


def flag(default: bool | int = False, alias: str = "") -> Any:
    """A field of a config that is a word of its `variant`: its name, and for an int its value too, as in `strip4`.

    `alias` is an earlier name, which stored plans and programs may use.
    """
    return field(default=default, metadata={"alias": alias})


def configs_to_try(choices: Sequence[C], knobs: Mapping[str, KnobValue]) -> Iterator[C]:
    """The choice that the knobs ask for, then smaller forms of it, then the other choices. What knobs set stays.

    Settings are meant for the portable kernel and for tiles of m rows, unless the variant says `gluon` or `tall`.
    """
    if any(map(knobs.get, KNOB_FIELDS)):
        unasked = {"gluon", "tall"}.difference(str(knobs.get("variant")).split("+"))
        choices = [choice for choice in choices if not any(getattr(choice, word, False) for word in unasked)]
    first = min(int(knobs.get("kernel_cfg", 0)), len(choices) - 1)
    for choice in (*choices[first:], *choices[:first]):
        tunable = (*choice.tunable, *_ALWAYS_TUNABLE)
        pinned: dict[str, Any] = {
            name: knobs[knob] for knob, name in KNOB_FIELDS.items() if knobs.get(knob) and name in tunable
        }
        free = [name for name in tunable if name not in pinned]
        if "variant" in pinned:
            pinned |= _flag_values(choice, pinned.pop("variant"))
        config: C | None = replace(choice, **pinned)
        while config:
            yield config
            config = _smaller(config, free)


def check_variant(variant: str) -> None:
    """Each word must be one of some kernel's. It has no effect on the kernels that lack it."""
    flags = [each for kind in _kinds(Config) for each in _flags(kind)]
    for word in variant.split("+"):
        if word != _NO_FLAGS and all(_value_in(word, each) is None for each in flags):
            known = sorted({_NO_FLAGS, *(each.name + "N" * (each.type is int) for each in flags)})
            raise invalid(f"the knob 'variant' cannot have the word {word!r}: the words are {', '.join(known)}")


def shown_settings(config: Config) -> dict[str, int | str]:
    """Its warps, its variant, and the other fields that are not at their defaults."""
    flags, settings, words = _flags(type(config)), {}, []
    for each in fields(config):
        value = getattr(config, each.name)
        if each in flags:
            words += [each.name + ("" if value is True else str(value))] * (value != each.default)
        elif each.default is MISSING or value != each.default or each.name == "warps":
            settings[each.name] = value
    tiles_first = sorted(settings.items(), key=lambda setting: setting[0] not in "mnk")
    return {**dict(tiles_first), **({"variant": "+".join(words)} if words else {})}


def tile_legend(kind: type[Config]) -> str:
    """The first line of the docstring of the config and of each that it extends. Those say what m, n and k count."""
    lines = ((each, (each.__doc__ or "").partition("\n")[0]) for each in reversed(kind.__mro__[:-2]))
    return " ".join(line for each, line in lines if not line.startswith(f"{each.__name__}("))  # `dataclass` made it


def _kinds(base: type[Config]) -> list[type[Config]]:
    return [base, *(kind for child in base.__subclasses__() for kind in _kinds(child))]


def _flags(kind: type[Config]) -> list[Field]:
    return [each for each in fields(kind) if "alias" in each.metadata]


def _flag_values(config: Config, variant: str) -> dict[str, Any]:
    values = {}
    for each in _flags(type(config)):
        named = (value for word in variant.split("+") if (value := _value_in(word, each)) is not None)
        values[each.name] = next(named, each.default)
    return values


def _value_in(word: str, of: Field) -> bool | int | None:
    """What a word of a variant says of this flag, if anything."""
    for name in filter(None, (of.name, of.metadata["alias"])):
        if of.type is int and (found := re.fullmatch(rf"{name}([1-9][0-9]*)", word)):
            return int(found[1])
        if of.type is bool and word == name:
            return True
    return None


def _smaller(config: C, free: Sequence[str]) -> C | None:
    """Stages go first, down to two; then a long K; then the longest side; and last the second stage."""
    if "stages" in free and config.stages > 2:
        return replace(config, stages=config.stages - 1)
    sides = {name: getattr(config, name) for name in "knm" if name in free and getattr(config, name) > _SMALLEST_TILE}
    if sides:
        name = max(sides, key=lambda name: sides[name] * (4 if name == "k" and sides[name] > 32 else 1))
        return replace(config, **{name: sides[name] // 2})
    return replace(config, stages=1) if "stages" in free and config.stages > 1 else None
