"""One file for each family of ops. Importing the package declares them all in `OPS`."""

from .declaration import OPS, import_families

import_families(__name__)

__all__ = ["OPS"]
