"""The route: PyTorch's cuDNN attention backend and its `cudnn_convolution*` functions, run on the core."""
