"""All that needs PyTorch, built on the core."""

# Under the alias, importing torch installs the route, which needs this package's modules: none may be half imported.
import torch  # noqa: F401
