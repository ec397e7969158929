"""The compatibility matrix: recorded runs of the case table, and the ways to show them."""
