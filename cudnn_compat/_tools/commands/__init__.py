"""One module for each command of `cudnn-compat`."""
