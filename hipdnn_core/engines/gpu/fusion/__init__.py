"""The planner, which cuts a graph into kernels by named rules, and the verifier of its plans."""
