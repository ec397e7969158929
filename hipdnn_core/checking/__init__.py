"""Judges results against the reference engine's: tolerances, and the check of live calls (HIPDNN_CHECK)."""
