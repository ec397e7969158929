"""What is installed on this machine, for `doctor` and for reports."""

import platform
import re
from importlib import metadata
from typing import Any

from hipdnn_core import GraphError
from hipdnn_core.testing import describe_driver

_RELATED = re.compile(r"cudnn-compat|numpy|torch|(amd-)?cupy.*|(pytorch-)?triton(-rocm)?|rocm(-sdk-.*)?|nvidia-cudnn.*")


def describe_machine() -> dict[str, Any]:
    """Versions and GPUs, as plain data. It holds no host name or environment variable, so it can be shared."""
    try:
        driver = describe_driver()
    except GraphError as error:
        driver = {"gpus": [], "error": str(error)}
    return {"python": platform.python_version(), "system": platform.platform(), **driver, "packages": packages()}


def packages() -> dict[str, str]:
    """The version of each installed distribution that bears on our results."""
    found = {(d.name or "").lower().replace("_", "-"): d.version for d in list(metadata.distributions())[::-1]}
    return {name: found[name] for name in sorted(found) if _RELATED.fullmatch(name)}
