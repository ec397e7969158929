"""What `importlib.metadata` says of NVIDIA's distribution under the alias: callers pick features by its version."""

from importlib.metadata import Distribution
from pathlib import Path
from typing import Any

from .._python.versions import FRONTEND_VERSION


class AliasDistribution(Distribution):
    def read_text(self, filename: str) -> str | None:
        metadata = f"Name: nvidia-cudnn-frontend\nVersion: {FRONTEND_VERSION}\nSummary: An alias of cudnn-compat\n"
        return metadata if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parents[2] / path
