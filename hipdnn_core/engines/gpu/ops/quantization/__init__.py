"""Block scaling."""
