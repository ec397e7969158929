"""`python -m cudnn_compat` is `cudnn-compat`."""

import sys

from ._tools.cli import main

if __name__ == "__main__":
    sys.exit(main())
