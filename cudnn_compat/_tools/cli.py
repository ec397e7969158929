"""`cudnn-compat`. A command is a module of `commands`: its docstring, `add_arguments(parser)` and `run(args)`."""

import argparse
import importlib
import io
import os
import pkgutil
import sys
from collections.abc import Sequence

from hipdnn_core import GraphError

from .._python.errors import InvalidValueError, cudnnGraphNotSupportedError
from .._release import RELEASE
from . import commands

_EXPECTED = (GraphError, InvalidValueError, cudnnGraphNotSupportedError, OSError)


def make_parser(only: str | None = None) -> argparse.ArgumentParser:
    """The parser of every command, or of the one called `only` if there is such a one, which imports less."""
    parser = argparse.ArgumentParser(
        prog="cudnn-compat", description="Run code written for NVIDIA's cuDNN frontend, unchanged, on AMD GPUs."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {RELEASE}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    names = [module.name for module in pkgutil.iter_modules(commands.__path__) if not module.name.startswith("_")]
    for name in [only] if only in names else names:
        module = importlib.import_module(f"{commands.__name__}.{name}")
        text = module.__doc__ or ""
        subparser = subparsers.add_parser(
            str(name),
            help=text.partition("\n")[0].replace("%", "%%"),
            description=text,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(subparser)
        subparser.set_defaults(run_command=module.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 2 if it could not do its work."""
    arguments = sys.argv[1:] if arguments is None else arguments
    args = make_parser(arguments[0] if arguments else None).parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # users' names may lie outside the terminal's encoding
    try:
        status: int = args.run_command(args)
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except MemoryError:
        print("cudnn-compat: there is not enough memory", file=sys.stderr)
        return 2
    except Exception as error:
        is_translated = isinstance(error.__context__, GraphError)  # by the Python API, into a built-in type
        if not (is_translated or isinstance(error, _EXPECTED)):
            raise
        print(f"cudnn-compat: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
