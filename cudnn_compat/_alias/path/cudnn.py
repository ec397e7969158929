"""Found ahead of NVIDIA's `cudnn` while the alias is on. It puts cudnn_compat in its own place."""

import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

if not find_spec("cudnn_compat"):  # the alias was started from a checkout, or from another environment
    sys.path.append(str(Path(__file__).parents[3]))

del sys.modules[__name__]
import_module("cudnn_compat").install()
