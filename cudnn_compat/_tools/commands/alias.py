"""Make `import cudnn` give cudnn_compat, and route PyTorch's cuDNN backend, in all of this Python environment.

`on` adds one file to site-packages and `off` removes it. NVIDIA's wheel, if it is installed, is not touched.
Processes that are running already, such as a notebook's kernel, see the change when they restart.
"""

import argparse
import sysconfig
from pathlib import Path

from ..._alias import SEARCH_PATH

# Python runs this line at start-up. It imports nothing, and does no harm once the package is uninstalled.
_LINE = f"import sys; {SEARCH_PATH!a} in sys.path or sys.path.insert(0, {SEARCH_PATH!a})\n"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["on", "off", "status"], help="turn it on or off, or say which it is")


def run(args: argparse.Namespace) -> int:
    switch = Path(sysconfig.get_path("purelib"), "cudnn_compat_alias.pth")
    if args.action == "on":
        switch.write_text(_LINE, encoding="ascii")
    elif args.action == "off":
        switch.unlink(missing_ok=True)
    if not switch.exists():
        print(f"off: `import cudnn` is left alone in {switch.parent}")
    elif switch.read_bytes() == _LINE.encode():
        print(f"on: `import cudnn` gives cudnn_compat, through {switch}")
    else:
        print(f"stale: {switch} points to another copy of cudnn_compat; run `cudnn-compat alias on` again")
    return 0
