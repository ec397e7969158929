"""Run a command so that `import cudnn` gives cudnn_compat, and PyTorch's cuDNN backend runs on it.

The alias reaches every Python process that the command starts, and wins over NVIDIA's wheel.
The exit status is the command's; 127 if it was not found, and 126 if it could not be started.
"""

import argparse
import os
import signal
import sys

from ..._alias import TORCH_MODES, with_alias


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] [--prefer | --torch MODE] -- COMMAND..."
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument(
        "--torch",
        choices=TORCH_MODES,
        help="whether to route PyTorch's cuDNN backend; auto, the default, does so unless torch has real cuDNN",
    )
    modes.add_argument(
        "--prefer",
        action="store_const",
        const="prefer",
        dest="torch",
        help="also take PyTorch's attention calls that name no backend, as cuDNN does on an H100",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND", help="a program and its arguments")
    parser.set_defaults(usage_error=parser.error)


def run(args: argparse.Namespace) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command or not command[0]:
        args.usage_error("a command is needed, as in: cudnn-compat run -- python train.py")
    if args.torch:
        os.environ["CUDNN_COMPAT_TORCH"] = args.torch
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the command would inherit that
    try:
        os.execvpe(command[0], command, with_alias(os.environ))  # signals and the exit status are then its own
    except OSError as error:
        print(f"cudnn-compat: cannot run {command[0]!r}: {error.strerror}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126
