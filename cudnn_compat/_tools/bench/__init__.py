"""The benchmark: `workloads` says what is run, `building` and `measuring` run it, `views` shows the record."""

from .workloads import LISTED, MODELS, OTHER, WORKLOADS, graph_of

__all__ = ["LISTED", "MODELS", "OTHER", "WORKLOADS", "graph_of"]
