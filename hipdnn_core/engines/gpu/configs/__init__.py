"""From a problem and a target to a typed config for each kernel. All tuning lives here.

A module named after a kind of kernel has its problem, its config and its rules. `cdna`, `rdna`, `hopper` and `generic`
have the numbers that those rules take from each family of GPUs.
"""

from . import cdna, generic, hopper, rdna  # noqa: F401 (they register their tables)
