"""GDN, KDA, GDN-2, GDP and Mamba-2 for PyTorch. Importing this package imports torch."""

from .ops import *  # noqa: F403
from .ops import __all__ as __all__
