"""The porting guide and the API reference. `python -m tests.regenerate` rewrites their generated parts."""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import cudnn_compat as cudnn
from cudnn_compat._python.ops import OP_METHODS
from cudnn_compat._tools.cli import make_parser
from cudnn_compat._tools.divergences import markdown_table

ROOT = Path(__file__).parents[2]
GUIDES = ROOT / "porting_guide.md", ROOT / "docs" / "api.md"


def command_reference():
    commands = next(action for action in make_parser()._actions if isinstance(action, argparse._SubParsersAction))
    sections = []
    for name, parser in commands.choices.items():
        parser.set_defaults(jobs="by the cores")  # the real default differs between machines
        formatter = parser._get_formatter()
        actions = [action for action in parser._actions if action.help != argparse.SUPPRESS and action.dest != "help"]
        options = [f"| `{spelling(action)}` | {meaning(formatter, action)} |" for action in actions]
        table = "\n".join(["| Argument | Meaning |", "|---|---|", *options]) if options else ""
        sections += [f"### `cudnn-compat {name}`", parser.description.strip(), table]
    return "\n\n".join(filter(None, sections))


def meaning(formatter, action):
    if action.help:
        return formatter._expand_help(action)
    if action.required and action.nargs != "*":
        return "required"
    return f"default: {action.default}" if action.default else "optional"


def spelling(action):
    value = "" if action.nargs == 0 else action.metavar or "/".join(map(str, action.choices or [action.dest.upper()]))
    return f"{', '.join(action.option_strings)} {value}".strip()


def op_families():
    families = {}
    for name in sorted(OP_METHODS):
        module = getattr(cudnn.pygraph, name).__module__.rpartition(".")[2].partition("_")[0]
        families.setdefault(module, []).append(f"`{name}`")
    rows = [f"| {family} | {', '.join(names)} |" for family, names in sorted(families.items())]
    return "\n".join(["| Family | Methods |", "|---|---|", *rows])


def regenerated(text):
    parts = {"divergences": markdown_table, "commands": command_reference, "ops": op_families}
    return re.sub(
        r"(?s)(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", lambda m: f"{m[1]}{parts[m[2]]()}\n{m[3]}", text
    )


@pytest.mark.parametrize("guide", GUIDES, ids=lambda path: path.name)
def test_the_generated_parts_are_current(guide):
    assert guide.read_text() == regenerated(guide.read_text()), "run: python -m tests.regenerate"


def test_the_snippets_run_under_the_alias(tmp_path):
    snippets = [code for guide in GUIDES for code in re.findall(r"(?s)```python\n(.*?)```", guide.read_text())]
    assert len(snippets) >= 8
    (tmp_path / "snippets.py").write_text("\n".join(snippets))
    command = [sys.executable, "-m", "cudnn_compat", "run", "--", sys.executable, tmp_path / "snippets.py"]
    environment = {name: value for name, value in os.environ.items() if name != "HIPDNN_DEVICE"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr


def test_the_reference_names_everything_public():
    words = set(re.findall(r"\w+", GUIDES[1].read_text()))
    assert [name for name in (*cudnn.__all__, *dir(cudnn.pygraph)) if name[0] != "_" and name not in words] == []
