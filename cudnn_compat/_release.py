"""Our own version. `cudnn_compat.__version__` is that of the cudnn-frontend API on offer."""

RELEASE = "0.1.0"
