"""Found ahead of NVIDIA's `cudnn` while the alias is on. It puts cudnn_compat in its own place."""

import sys

import cudnn_compat

del sys.modules[__name__]
cudnn_compat.install()
