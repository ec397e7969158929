"""Lists the public API of a release. `python -P tests/released_api.py`, with that release on the path, records it."""

import argparse
import importlib
import inspect
import json
from enum import Enum, EnumType

PACKAGES = "cudnn_compat", "hipdnn_core"
MODULES = """hipdnn_core hipdnn_core.testing cudnn_compat cudnn_compat.datatypes cudnn_compat.wrapper cudnn_compat.graph
    cudnn_compat.ops cudnn_compat.experimental.ops cudnn_compat.cudnn_frontend cudnn_compat.cudnn_frontend.detail
    cudnn_compat.cudnn_frontend.graph cudnn_compat.cudnn_frontend.graph.attn.score_modifiers"""


def parameters(function):
    """Each as `name`, `name=default`, `*name` or `**name`, with `/` and `*` as in a signature. None for no function."""
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        return None
    found = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty, default=shown(each.default)) for each in found]
    return str(inspect.Signature(bare))[1:-1].replace("'", "").replace(", ", " ")


def shown(default):
    if default is inspect.Parameter.empty:
        return default
    if isinstance(default, Enum):
        return default.name
    return repr(default).replace("'", "") if isinstance(default, int | float | str | None) else "..."


def describe(value):
    """An enum's numbers, a class's members by their parameters, or a function's parameters."""
    if isinstance(value, EnumType):
        return {"numbers": {name: member.value for name, member in value.__members__.items()}}
    if not isinstance(value, type) or not value.__module__.startswith(PACKAGES):
        return {"parameters": parameters(value)}
    members = {}
    for name in dir(value):
        if not name.startswith("_") or name in ("__init__", "__call__"):
            found = parameters(getattr(value, name))
            members.setdefault("-" if found is None else found, []).append(name)
    return {"members": {listed: " ".join(names) for listed, names in members.items()}}


def public_names(module):
    def is_ours(name, value):
        return name[0] != "_" and getattr(value, "__module__", "").startswith(PACKAGES)

    defined = [name for name, value in vars(module).items() if is_ours(name, value)]
    if module.__name__.endswith(".detail"):  # it only re-exports
        return defined
    return getattr(module, "__all__", [name for name in defined if vars(module)[name].__module__ == module.__name__])


def command_flags():
    from cudnn_compat._tools.cli import make_parser

    commands = next(action for action in make_parser()._actions if isinstance(action, argparse._SubParsersAction))
    return {name: sorted(parser._option_string_actions) for name, parser in commands.choices.items()}


def record():
    """One line of JSON for each name. A further name of a class refers to the first."""
    first_names = {}
    for module in map(importlib.import_module, MODULES.split()):
        for name in public_names(module):
            value, path = getattr(module, name), f"{module.__name__}:{name}"
            first = first_names.setdefault(id(value), path) if isinstance(value, type) else path
            print(json.dumps({"name": path, **(describe(value) if first == path else {"same_as": first})}))
    for command, flags in command_flags().items():
        print(json.dumps({"command": command, "flags": flags}))


if __name__ == "__main__":
    record()
